// The code-blocks that the CPU's HT decoder assigns to the lanes of a vector, and the lists that those lanes produce.
#if defined(SUBBAND_J2K_HT_BLOCK_GROUP_CPU_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_HT_BLOCK_GROUP_CPU_INL_H
#undef SUBBAND_J2K_HT_BLOCK_GROUP_CPU_INL_H
#else
#define SUBBAND_J2K_HT_BLOCK_GROUP_CPU_INL_H
#endif

#include <cstddef>
#include <cstdint>

#include "base/arena.h"
#include "codecs/j2k/ht/decode.h"
#include "simd/transpose-inl.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

inline constexpr uint32_t kLanes = kLaneCount<Lanes<uint32_t>>;
// The maximum number of quad pairs in a code-block, and in the bounding rectangle of a BlockGroup.
inline constexpr uint32_t kMaxPairs = 512;

// Estimates the time of SparseQuadDecoder, in coded quad pairs. Those take about a byte of the suffix each.
HWY_INLINE uint32_t estimate_scalar_cost(const BlockJob& job, uint32_t suffix_length) {
  const uint32_t pair_count = ht::get_pair_columns(job) * ht::get_quad_rows(job);
  return min(pair_count, 8 + ht::get_quad_rows(job) + suffix_length);
}

// Vector VLC decoding of `pair_count` quad pairs in each lane takes as long as 2.5 scalar code-blocks without zero
// runs. The portable target always takes QuadDecoder, because it is the reference for the others.
HWY_INLINE bool is_vector_faster(uint32_t scalar_cost, uint32_t pair_count) {
  return 2 * scalar_cost > (kLanes == 1 ? 0 : 5 * pair_count);
}

// The code-blocks that share a vector, at most one per lane.
struct BlockGroup {
  HWY_INLINE void add_block(BlockTask& block, uint32_t suffix_length, uint64_t* skipped_row_mask) {
    pair_columns = max(pair_columns, ht::get_pair_columns(*block.job));
    quad_rows = max(quad_rows, ht::get_quad_rows(*block.job));
    scalar_cost += estimate_scalar_cost(*block.job, suffix_length);
    suffix_lengths[count] = suffix_length;
    skipped_rows[count] = skipped_row_mask;
    blocks[count++] = &block;
  }

  [[nodiscard]] HWY_INLINE const BlockJob& get_job(uint32_t lane) const { return *blocks[lane]->job; }

  BlockTask* blocks[kLanes] = {};
  uint32_t suffix_lengths[kLanes] = {};
  uint64_t* skipped_rows[kLanes] = {};
  uint32_t count = 0;
  uint32_t pair_columns = 0;
  uint32_t quad_rows = 0;
  uint32_t scalar_cost = 0;
};

// A list of up to kMaxPairs words for each lane. The lists are written one vector at a time, and read one lane at a
// time.
template <class Word>
class LaneLists {
  static constexpr size_t kCount = kLaneCount<Word>;
  static constexpr size_t kStride = kMaxPairs + kLanes;

 public:
  HWY_INLINE explicit LaneLists(ArenaScope& arena)
      : vectors_(arena.allocate<uint32_t>(2 * kStride * kCount).data()), next_(vectors_) {}

  HWY_INLINE void append(Word words) {
    store(words, next_);
    next_ += kCount;
  }
  HWY_INLINE void set(size_t index, Word words) { store(words, vectors_ + (index * kCount)); }
  [[nodiscard]] HWY_INLINE Word get(size_t index) const { return load<Word>(vectors_ + (index * kCount)); }

  HWY_INLINE void transpose(size_t count) {
    if constexpr (kCount > 1) {
      for (size_t i = 0; i < count; i += kCount)
        transpose_square<Word>(vectors_ + (i * kCount), kCount, get_lane_list(0) + i, kStride);
    }
  }

  // Requires a preceding call to `transpose`.
  [[nodiscard]] HWY_INLINE uint32_t* get_lane_list(size_t lane) const {
    return kCount > 1 ? vectors_ + ((kCount + lane) * kStride) : vectors_;
  }

 private:
  uint32_t* vectors_;
  uint32_t* next_;
};

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
