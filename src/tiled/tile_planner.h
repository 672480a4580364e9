// Reads the stream of a TileRequest, and plans its decoding.
#pragma once

#include <span>

#include "base/prefetcher.h"
#include "tiled/tile_request.h"

namespace subband {

class TilePlanner {
 public:
  // Starts to fetch the bytes of the unfinished `requests`, whose inputs must outlive this object.
  TilePlanner(std::span<const TileRequest> requests, const Limits& limits);

  // Returns the size of the `buffer` for `make_plan`.
  [[nodiscard]] size_t get_buffer_size(const TileRequest& request) const;
  // Returns an upper bound on the bytes of the source that the plan holds in memory.
  [[nodiscard]] size_t estimate_read_bytes(const TileRequest& request) const;

  // The plan refers to `buffer`. It may widen `request.box`. Throws Error. It is thread-safe.
  [[nodiscard]] DecodePlanPtr make_plan(TileRequest& request, std::span<uint8_t> buffer, DecodePlanPtr recycled);

  // Reads or decompresses the samples of `request.box` straight into `destination`, which has their size, and returns
  // true. Returns false if they need a plan. Requires `request.layout`.
  [[nodiscard]] bool try_read_samples(const TileRequest& request, std::span<uint8_t> destination);

 private:
  [[nodiscard]] Source open_stream(const TileRequest& request, std::span<uint8_t> buffer);
  // Returns the number of bytes written.
  [[nodiscard]] size_t decompress(const TileRequest& request, std::span<uint8_t> destination);
  [[nodiscard]] DecodePlanPtr make_codec_plan(TileRequest& request, std::span<uint8_t> buffer, DecodePlanPtr recycled);

  const Limits& limits_;
  Prefetcher prefetcher_;
};

// Returns whether CUDA should decode the whole tile from a compact plan, instead of the region of `request`.
bool prefers_compact_plan(const TileRequest& request);

// Describes the output of `plan`, which is that of `request`. The result has no `samples`.
DecodedTile describe_decoded_tile(const TileRequest& request, const DecodePlan& plan);

}  // namespace subband
