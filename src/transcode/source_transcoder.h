// The state machine that transcodes one source.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "codecs/jpeg/reader.h"
#include "encoder/encode_item.h"
#include "runtime/context.h"
#include "transcode/options.h"
#include "transcode/output_metadata.h"

namespace subband {

// The state that the sources of one call share.
class TranscodeContext {
 public:
  TranscodeContext(const TranscodeOptions& transcode_options, Decoder::Context& decoder_context)
      : encode_options(make_encode_options(transcode_options)),
        options(resolve_options(transcode_options, encode_options)),
        decoder_context(decoder_context) {}

  // Returns the cached single-tile plan for this shape, whose DWT reads the output of JPEG's inverse DCT. It is
  // thread-safe.
  std::shared_ptr<const CodestreamPlan> get_jpeg_plan(const Picture& picture);

  static std::shared_ptr<CodestreamPlan> make_codestream_plan(const Picture& picture,
                                                              const EncodeOptions& encode_options, int range_bits);

  const EncodeOptions encode_options;
  const TranscodeOptions options;
  Decoder::Context& decoder_context;

 private:
  std::mutex mutex_;
  std::map<std::vector<int64_t>, std::shared_ptr<const CodestreamPlan>> jpeg_plans_;
};

// Transcodes one source, and enters the encoder at the latest possible stage. `start` sets `item.output` if the source
// is only rewrapped, `item.plan` if its code-blocks or coefficients can be reused, and otherwise `decode_plan`. The
// caller then decodes `decode_plan` and calls `resume`, encodes `item`, and calls `finish`.
class SourceTranscoder {
 public:
  void start(const Item& source_item, TranscodeContext& context);

  // Sets `item.plan` from `image`, which is the result of `decode_plan`.
  void resume(Image image);

  [[nodiscard]] bool has_entropy_on_host() const { return decoded_.info && decoded_.route.entropy == Backend::cpu; }

  void finish();

  EncodeItem item;
  TranscodeReport report;
  // It is set between `start` and `resume` if the source must be decoded to samples.
  std::shared_ptr<const DecodePlan> decode_plan;

 private:
  [[nodiscard]] const TranscodeOptions& get_options() const { return context_->options; }

  OutputKind select_output_kind(const Info& info);

  void plan_decoding();

  OutputMetadata& make_metadata(const Info& info);

  [[nodiscard]] std::span<const uint8_t> get_bytes(ByteInterval interval) const;

  void start_from_coefficients();

  std::shared_ptr<CodestreamPlan> plan_from_samples(Image image);

  // A box that would exceed `metadata_bytes` is omitted, and `report_losses` then reports its data as lost.
  void add_jxr_source_bytes();

  [[nodiscard]] int find_range_bits(const Picture& picture) const;

  void start_from_jpeg2000();

  void rewrap(ByteInterval codestream, const j2k::ReferenceGrid& grid);

  TranscodeContext* context_ = nullptr;
  Request request_;
  Bytes source_;
  std::optional<OutputMetadata> metadata_;
  std::shared_ptr<const jpeg::JpegDecodePlan> jpeg_;
  Image decoded_;
  bool stores_decoded_pixels_ = false;
  bool must_verify_ = false;
};

}  // namespace subband
