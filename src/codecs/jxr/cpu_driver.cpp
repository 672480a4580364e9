// Decodes JPEG XR on the CPU, in bands of macroblock rows that stay in the cache.
#include <algorithm>
#include <bit>
#include <memory>
#include <mutex>
#include <new>

#include "base/arena.h"
#include "base/thread_pool.h"
#include "codecs/jxr/decode.h"
#include "codecs/jxr/plan.h"

namespace subband::jxr {
namespace {

// A row band has this many samples per thread, which amortizes the barriers between its stages.
constexpr uint64_t kThreadSamples = 128 << 10;
constexpr uint64_t kMaxRowBandSamples = 16 << 20;

// Returns the height in macroblocks. A single thread runs one row through all stages. With several threads, each needs
// a tile of its own in every row band, because a tile's entropy decoding is sequential.
uint32_t compute_row_band_height(const DecodeJob& job, size_t thread_count) {
  if (thread_count == 1) return 1;
  const uint64_t row_samples = job.count_samples_in({job.x.macroblocks, {0, 1}});
  const uint64_t tile_height = job.tiles.front().macroblocks.y.size();
  uint64_t rows = ceil_div(thread_count * kThreadSamples, row_samples);
  if (job.x.tiles.size() < thread_count && job.y.tiles.size() > 1) {
    rows = std::max(rows, ceil_div<uint64_t>(thread_count, job.x.tiles.size()) * tile_height);
  }
  return static_cast<uint32_t>(
      std::clamp<uint64_t>(std::min(rows, kMaxRowBandSamples / row_samples), 1, job.y.macroblocks.size()));
}

// Decodes a job from the top down in bands of macroblock rows. Its planes are ring buffers of such rows.
class JxrDecoder {
 public:
  JxrDecoder(const WorkItem& item, size_t thread_count, std::mutex& mutex)
      : task_(*item.task),
        job_(*item.job),
        mutex_(mutex),
        threads_(thread_count),
        height_(job_.y.macroblocks.size()),
        row_band_height_(compute_row_band_height(job_, thread_count)) {
    // The stages lag two macroblock rows behind the row band. A pixel depends on one more row, or on three if only the
    // lowpass bands are decoded.
    const uint32_t ring = std::bit_ceil(row_band_height_ + (job_.coding.is_lowpass_only() ? 5 : 3));
    const PlaneLayout memory{std::min(ring, height_), false};
    const auto components = arena_.allocate<ComponentView>(job_.coding.component_count);
    memory.assign_planes(job_, arena_.allocate<int32_t>(memory.assign_planes(job_, nullptr, nullptr)).data(),
                         components.data());
    view_ = {job_.coding,
             {job_.x.macroblocks, job_.y.macroblocks},
             job_.x.edges.data(),
             job_.y.edges.data(),
             components.data()};
    tile_states_ =
        arena_.allocate<TileDecodeState>(size_t{std::min(row_band_height_, job_.y.tiles.size())} * job_.x.tiles.size());
    for (size_t i = 0; i < tile_states_.size(); ++i) {
      const size_t bytes = get_scratch_bytes(job_.coding, job_.tiles[i].macroblocks.x.size());
      tile_states_[i].scratch = arena_.allocate<std::byte>(bytes).data();
    }
    descriptors_ = arena_.allocate<pixels::OutputDescriptor>(job_.formats.size());
    for (size_t i = 0; i < descriptors_.size(); ++i) descriptors_[i] = make_store(job_.formats[i], task_.outputs);
  }

  void run() {
    for (uint32_t begin = 0; begin < height_; begin += row_band_height_) {
      const Range row_band{begin, std::min(begin + row_band_height_, height_)};
      const auto get_lagging_rows = [&](uint32_t lag) {
        return Range{row_band.begin - std::min(row_band.begin, lag),
                     row_band.end == height_ ? height_ : row_band.end - std::min(row_band.end, lag)};
      };
      decode_tiles(row_band);
      for (const Stage stage : kStages) reconstruct(stage, get_lagging_rows(stage == Stage::first_overlap ? 0 : 1));
      const Range finished = get_lagging_rows(2);
      parallel_for(finished.size(), threads_, [&](size_t row) { write_pixels(finished.begin + row); });
    }
  }

 private:
  // The entropy decoder's state for a tile that intersects the current row band.
  struct TileDecodeState {
    TileState state;
    std::byte* scratch;
  };

  void decode_tiles(Range row_band) {
    const uint32_t top = job_.y.macroblocks.begin;
    const size_t tile_columns = job_.x.tiles.size();
    while (job_.tiles[first_tile_].macroblocks.y.end <= top + row_band.begin) first_tile_ += tile_columns;
    size_t end = first_tile_;
    while (end < job_.tiles.size() && job_.tiles[end].macroblocks.y.begin < top + row_band.end) end += tile_columns;
    parallel_for(end - first_tile_, threads_, [&](size_t offset) {
      const size_t index = first_tile_ + offset;
      const Tile& tile = job_.tiles[index];
      TileDecodeState& tile_state = tile_states_[index % tile_states_.size()];
      decode_tile(view_, tile, tile_state.state, tile_state.scratch, index >= started_tiles_, top + row_band.end);
      if (tile_state.state.status == TileError::none) return;
      const std::lock_guard lock(mutex_);
      task_.record_error(tile_state.state.status, tile.offset);
    });
    started_tiles_ = end;
  }

  void reconstruct(Stage stage, Range rows) const {
    parallel_for(rows.size(), threads_, [&](size_t row) { reconstruct_row(view_, stage, rows.begin + row); });
  }

  // Writes the pixel rows whose last source row lies in macroblock row `row`.
  void write_pixels(uint32_t row) const {
    for (size_t i = 0; i < descriptors_.size(); ++i) {
      const OutputFormatJob& format = job_.formats[i];
      const auto get_row_end = [&](uint32_t macroblock) {
        const uint32_t y = 16 * (job_.y.macroblocks.begin + macroblock);
        return (y - std::min(y, job_.coding.window.y.begin)) >> (job_.coding.reduce + format.log2_subsampling_y);
      };
      const Range rows = intersect(format.output_job.box.y,
                                   {get_row_end(row), row + 1 == height_ ? UINT32_MAX : get_row_end(row + 1)});
      if (!rows.empty()) store_rows(view_, format, descriptors_[i], rows);
    }
  }

  ArenaScope arena_;
  DecodeTask& task_;
  const DecodeJob& job_;
  std::mutex& mutex_;
  size_t threads_;
  uint32_t height_;
  uint32_t row_band_height_;
  JobView view_{};
  std::span<TileDecodeState> tile_states_;
  std::span<pixels::OutputDescriptor> descriptors_;
  size_t first_tile_ = 0;
  size_t started_tiles_ = 0;
};

}  // namespace

void decode_on_cpu(DecodeTasks tasks, size_t thread_count) {
  const std::vector<WorkItem> items = make_work_items(tasks);
  uint64_t samples = 1;
  for (const WorkItem& item : items) samples += item.job->count_samples();
  std::mutex mutex;
  parallel_for(
      items.size(), std::min<uint64_t>(thread_count, ceil_div(samples, kThreadSamples / 8)), [&](size_t index) {
        const DecodeJob& job = *items[index].job;
        const uint64_t thread_quota = std::min<uint64_t>(
            ((thread_count * job.count_samples()) + (samples / 2)) / samples, job.count_samples() / kThreadSamples);
        try {
          JxrDecoder(items[index], job.tiles.size() == 1 ? 1 : std::max<uint64_t>(thread_quota, 1), mutex).run();
        } catch (const std::bad_alloc&) {
          const std::lock_guard lock(mutex);
          items[index].task->exception = std::current_exception();
        }
      });
}

}  // namespace subband::jxr
