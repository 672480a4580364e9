// Every kind of API call on every format, for the fault injection and concurrency tests.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "subband/encoder.h"
#include "subband/image_file.h"
#include "subband/tiled_image.h"

namespace subband::test {

// The objects that the calls use. A call creates those that it needs on first use.
struct Fixture {
  Backend backend;
  int threads;
  Device device = {};
  std::optional<Decoder> decoder = {};
  std::optional<Encoder> encoder = {};
  std::optional<ImageFile> file = {};
  std::optional<TiledImage> cached_slide = {};
  size_t scratch_bytes = 0;
};

using ReturnValue = std::variant<Batch, Image, EncodedBatch, TranscodedBatch, Bytes, Error>;

// For each item, its decoded samples, its encoded file or its error code.
using ItemResults = std::vector<std::variant<std::vector<uint8_t>, ErrorCode>>;

struct ApiCall {
  std::string name;
  size_t item_count;
  // `body` allocates only inside the library. `source_copies` is a copy of `sources` that it may move from.
  std::function<ReturnValue(Fixture& fixture, std::vector<Item>& source_copies)> body;
  std::vector<Item> sources = {};
  // Whether the call reaches code of the CUDA backend that no earlier call does.
  bool adds_cuda_coverage = false;

  [[nodiscard]] ItemResults run(Fixture& fixture) const;
  [[nodiscard]] ReturnValue invoke(Fixture& fixture, std::vector<Item>& source_copies) const;
  [[nodiscard]] ItemResults get_results(const ReturnValue& return_value) const;
};

// Returns an HTJ2K, a classic JPEG 2000 (with tiles and layers), a JPEG and a JPEG XR file of about `side` x `side`
// pixels.
std::vector<Bytes> make_files(int64_t side);

std::vector<ApiCall> make_calls(int64_t side);

// Returns a call that reads a slide through its tile cache, which is in `Fixture::cached_slide`.
ApiCall make_tile_cache_call();

// Returns a call that reads three tiles. With this `Fixture::scratch_bytes`, several threads and results on the device,
// each tile is a batch, and all but the last run on threads of their own.
inline constexpr size_t kOneTileScratchBytes = 128 << 10;
ApiCall make_tile_batches_call();

}  // namespace subband::test
