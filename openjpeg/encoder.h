// The codec that opj_create_compress returns. Each public method implements the opj_ function of that name.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "codec.h"
#include "encode_parameters.h"
#include "encoder/tile_stream_encoder.h"
#include "image.h"
#include "stream.h"

namespace subband::openjpeg {

class OpjEncoder final : public OpjCodec {
 public:
  using OpjCodec::OpjCodec;

  void setup_encoder(const opj_cparameters_t& parameters, const opj_image_t& image);
  void set_extra_option(std::string_view option);
  // Takes the samples of `image`, as OpenJPEG does.
  void start_compress(opj_image_t& image);
  void encode(Stream& stream);
  // Tiles are encoded in batches, so an error may be that of an earlier tile. The last tile completes the file.
  void write_tile(Stream& stream, uint32_t tile_index, std::span<const uint8_t> data);
  void end_compress();

 private:
  // Each throws unless the call that precedes it has succeeded.
  EncodeSettings& get_settings();
  const j2k::ReferenceGrid& get_grid();

  // Queues the next tile, and encodes the queue if it is full or the tile is the last.
  void add_tile(Stream& stream, std::vector<Samples> planes);
  [[nodiscard]] uint32_t get_next_tile_index() const;

  std::optional<EncodeSettings> settings_;
  // These override `settings_`, since a client may set them before or after opj_setup_encoder.
  std::optional<bool> writes_plt_;
  std::optional<bool> writes_tlm_;
  std::optional<TileStreamEncoder> encoder_;
  std::vector<OwnedComponent> components_;

  std::vector<std::vector<Samples>> queued_tiles_;
  std::vector<MallocPtr<OPJ_INT32>> queued_buffers_;
  uint64_t queued_sample_count_ = 0;
  uint64_t file_size_ = 0;
};

}  // namespace subband::openjpeg
