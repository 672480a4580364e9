// Schedules the coding passes of many code-blocks on the vector decoder and the serial decoder.
//
// Each type of pass has its own lanes. A lane whose pass ends takes the next code-block that is ready for that type. If
// there is none, those lanes are suspended while the other types run, and new code-blocks replace the finished ones.
// When no new ones are left, the lanes are drained instead, and the serial decoder completes the last few passes.
#if defined(SUBBAND_J2K_CLASSIC_PASS_SCHEDULER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_PASS_SCHEDULER_INL_H
#undef SUBBAND_J2K_CLASSIC_PASS_SCHEDULER_INL_H
#else
#define SUBBAND_J2K_CLASSIC_PASS_SCHEDULER_INL_H
#endif

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "base/arena.h"
#include "codecs/j2k/classic/serial_passes-inl.h"
#include "codecs/j2k/classic/vector_passes-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

#if SUBBAND_VECTORS

// The serial decoder is faster for fewer passes at a time than this.
inline constexpr uint32_t kMinVectorPasses = kBlockLanes == 8 ? 5 : 7;

class PassScheduler {
 public:
  HWY_INLINE PassScheduler(std::span<BlockTask> tasks, ArenaScope& arena)
      : tasks_(tasks),
        words_(allocate_words(tasks, arena)),
        significance_(words_),
        refinement_(words_),
        cleanup_(words_),
        active_blocks_(arena.allocate<BlockState*>(std::min<size_t>(tasks.size(), kMaxActiveBlocks))) {
    size_t memory_bytes = 0;
    for (const BlockTask& task : tasks) memory_bytes = std::max(memory_bytes, BlockState::get_memory_bytes(*task.job));
    // With an odd number of cache lines, the same mask of different code-blocks maps to different cache sets.
    for (BlockState*& block : active_blocks_)
      block = &BlockState::allocate(memory_bytes | ArenaScope::kAlignment, arena);
    start_blocks(0);
  }

  HWY_INLINE void run() {
    while (!active_blocks_.empty()) {
      // While draining, code-blocks are aligned at their last bit-plane, so that their longest passes run together.
      min_planes_ = 0;
      for (const BlockState* block : active_blocks_.first(tasks_.empty() ? active_blocks_.size() : 0))
        min_planes_ = std::max(min_planes_, block->get_remaining_planes());
      run_passes(significance_);
      run_passes(refinement_);
      run_passes(cleanup_);
      replace_finished_blocks();
    }
  }

 private:
  // With more than three times the lanes, some type of pass can always fill its lanes.
  static constexpr uint32_t kMaxActiveBlocks = 4 * kBlockLanes;
  // A smaller code-block, or a pass that visits fewer cells, does not pay for moving its state into a lane.
  static constexpr uint32_t kMinVectorSamples = 65;
  static constexpr uint32_t kMinVectorCells = 3;

  static HWY_INLINE uint32_t* allocate_words(std::span<const BlockTask> tasks, ArenaScope& arena) {
    size_t word_count = 0;
    for (const BlockTask& task : tasks) word_count += get_codeword_capacity(*task.job);
    return arena.allocate<uint32_t>(word_count).data();
  }

  static HWY_INLINE void prefetch_codeword(const BlockJob& job) {
    for (size_t offset = 0; offset < min(job.length, 1024U); offset += ArenaScope::kAlignment)
      __builtin_prefetch(job.data + offset);
  }

  // Starts the next code-block that is large enough for the vector decoder in `block`, and returns whether there is
  // one.
  HWY_NOINLINE bool start_next_block(BlockState& block) {
    while (!tasks_.empty()) {
      BlockTask& task = tasks_.front();
      tasks_ = tasks_.subspan(1);
      if (!tasks_.empty()) prefetch_codeword(*tasks_.front().job);
      block.initialize(task, words_, used_words_);
      if (task.job->width * task.job->height >= kMinVectorSamples) {
        used_words_ += get_codeword_capacity(*task.job);
        return true;
      }
      decode_block_serially(block);
    }
    return false;
  }

  // The code-blocks stay in the order of their tasks, so that the longest passes tend to start first.
  HWY_INLINE void replace_finished_blocks() {
    size_t count = 0;
    for (BlockState*& block : active_blocks_) {
      if (!block->is_finished()) std::swap(block, active_blocks_[count++]);
    }
    start_blocks(count);
  }

  // Reuses the states of `active_blocks_` from `index` on, and drops those that are left over.
  HWY_INLINE void start_blocks(size_t index) {
    while (index < active_blocks_.size() && start_next_block(*active_blocks_[index])) ++index;
    active_blocks_ = active_blocks_.first(index);
  }

  template <Pass kPass>
  HWY_NOINLINE void run_passes(VectorPassDecoder<kPass>& lanes) {
    BlockState* ready_blocks[kMaxActiveBlocks];
    size_t ready_count = 0;
    for (BlockState* block : active_blocks_) {
      ready_blocks[ready_count] = block;
      ready_count += block->is_ready_for(kPass) && block->get_remaining_planes() >= min_planes_ ? 1 : 0;
    }
    const bool is_draining = tasks_.empty();
    for (size_t next = 0;;) {
      while (next < ready_count && lanes.count_blocks() < kBlockLanes) {
        const bool has_few_passes = lanes.count_blocks() + (ready_count - next) < kMinVectorPasses;
        start_pass(*ready_blocks[next++], lanes, is_draining && has_few_passes);
      }
      if (lanes.count_blocks() < (is_draining ? kMinVectorPasses : kBlockLanes)) break;
      for (uint32_t ended = lanes.decode_until_pass_ends(); ended != 0; ended &= ended - 1)
        lanes.remove_block(std::countr_zero(ended)).template end_pass<kPass>();
    }
    if (!is_draining || lanes.count_blocks() == 0) return;
    lanes.finish_cells();
    while (lanes.count_blocks() != 0)
      complete_pass_serially<kPass>(lanes.remove_block(std::countr_zero(lanes.get_occupied_lanes())));
  }

  template <Pass kPass>
  static HWY_INLINE void start_pass(BlockState& block, VectorPassDecoder<kPass>& lanes, bool is_serial) {
    block.begin_pass();
    if (block.cells.find_pass_cells<kPass>() < kMinVectorCells || is_serial)
      return complete_pass_serially<kPass>(block);
    SerialPassDecoder<false> decoder(block);
    const bool has_cell = decoder.find_next_cell<kPass>();
    decoder.save_state();
    has_cell ? lanes.add_block(block) : block.end_pass<kPass>();
  }

  // The code-blocks that have not started.
  std::span<BlockTask> tasks_;
  uint32_t* words_;
  size_t used_words_ = 0;
  VectorPassDecoder<Pass::significance> significance_;
  VectorPassDecoder<Pass::refinement> refinement_;
  VectorPassDecoder<Pass::cleanup> cleanup_;
  std::span<BlockState*> active_blocks_;
  // A code-block with fewer remaining bit-planes waits.
  uint32_t min_planes_ = 0;
};

#endif  // SUBBAND_VECTORS

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
