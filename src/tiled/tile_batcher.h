// Plans and decodes tiles in batches of bounded size, and blits them into their patches.
#pragma once

#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <vector>

#include "device/cuda/device.h"
#include "runtime/context.h"
#include "tiled/patch_writer.h"
#include "tiled/tile_planner.h"

namespace subband {

class TileBatcher {
 public:
  // Receives each request with its tile, or with null if it has failed. Several threads may call it at once.
  using Completion = std::function<void(TileRequest&, const DecodedTile*)>;
  // Receives the route of each batch on the calling thread, and whether a device decoded it.
  using RouteRecorder = std::function<void(Route, bool)>;

  // `context` has a device if the patches are in device memory.
  TileBatcher(const ExecutionContext& context, const PatchWriter& writer, TilePlanner& planner, Completion complete,
              RouteRecorder record_route);

  void add(TileRequest& request);
  // Returns after all tiles have been written.
  void finish();

 private:
  // A tile with its position in the batch's stream buffer.
  struct BatchedTile {
    TileRequest* request;
    size_t buffer_offset;
    size_t buffer_size;
  };

  struct TileBatch {
    std::vector<BatchedTile> tiles;
    size_t read_bytes = 0;
    size_t buffer_bytes = 0;
    size_t sample_bytes = 0;
    std::shared_ptr<void> pinned_buffer;
    Entries entries;
  };

  struct BatchRoute {
    Route route;
    bool uses_device;
  };

  [[nodiscard]] bool fits_in_batch(size_t stream_bytes, size_t sample_bytes) const;
  void run_batch(bool is_last);
  // `host` is the scratch memory if the patches are on the host.
  BatchRoute decode_batch(TileBatch batch, std::byte* host) const;
  void wait_for_batches(size_t max_running_count);

  const ExecutionContext& context_;
  const PatchWriter& writer_;
  TilePlanner& planner_;
  Completion complete_;
  RouteRecorder record_route_;
  TileBatch pending_;
  // It is declared last, since destroying a future waits for a batch that uses the other members.
  std::deque<std::future<BatchRoute>> running_;
};

}  // namespace subband
