#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "codecs/jpeg/cpu/idct_queue.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/jpeg/cpu/idct_cpu.cpp"
#include <hwy/foreach_target.h>

#include "codecs/jpeg/cpu/idct_packed-inl.h"
#include "codecs/jpeg/dct-inl.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using jpeg::IdctParameters;
using jpeg::IdctQueue;
using jpeg::kBlockCoefficients;
using jpeg::QueuedBlock;
using jpeg::Scale;

#if SUBBAND_VECTORS
constexpr size_t kGroupSize = packed::kGroupSize;
#else
constexpr size_t kGroupSize = 1;
#endif

// Indexed by raster index and then by block.
using GroupCoefficients = int16_t[kBlockCoefficients][kGroupSize];

HWY_NOINLINE void transpose_group(const QueuedBlock* blocks, GroupCoefficients& coefficients) {
  SUBBAND_UNROLL
  for (uint32_t first = 0; first < kBlockCoefficients; first += 8) {
#if SUBBAND_VECTORS
    packed::I16 loaded[8];
    packed::load_coefficients(blocks, first, loaded);
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < 8; ++i)
      packed::hn::StoreU(loaded[i], packed::Tag<int16_t>(), coefficients[jpeg::get_raster_index(first + i)]);
#else
    SUBBAND_UNROLL
    for (uint32_t i = first; i < first + 8; ++i) coefficients[jpeg::get_raster_index(i)][0] = blocks->coefficients[i];
#endif
  }
}

struct LaneReader {
  const GroupCoefficients& coefficients;
  size_t first_block;

  HWY_INLINE Lanes<int32_t> operator()(int index) const {
    return load<Lanes<int32_t>>(coefficients[index] + first_block);
  }
};

template <size_t kRowBytes>
struct LaneWriter {
  const QueuedBlock* blocks;
  size_t stride;

  template <class Int, size_t kWords>
  HWY_INLINE void operator()(size_t y, Int (&words)[kWords]) const {
    int32_t lanes[kWords][kLaneCount<Int>];
    SUBBAND_UNROLL
    for (size_t i = 0; i < kWords; ++i) store(words[i], lanes[i]);
    for (int lane = 0; lane < kLaneCount<Int>; ++lane) {
      std::byte* const row = blocks[lane].samples + (y * stride);
      SUBBAND_UNROLL
      for (size_t i = 0; i < kWords; ++i) std::memcpy(row + (4 * i), &lanes[i][lane], kRowBytes / kWords);
    }
  }
};

// The shared IDCT in 32-bit lanes, for what `packed::compute_group` does not cover.
template <Scale kScale, int kPrecision>
HWY_NOINLINE void compute_wide_group(const QueuedBlock* blocks, const IdctParameters& parameters) {
  using Int = Lanes<int32_t>;
  constexpr size_t kRowBytes = size_t{get_block_size(kScale)} * (kPrecision > 8 ? 2 : 1);
  GroupCoefficients coefficients;
  if constexpr (kScale == Scale::eighth) {
    for (size_t i = 0; i < kGroupSize; ++i) coefficients[0][i] = *blocks[i].coefficients;
  } else {
    transpose_group(blocks, coefficients);
  }
  for (size_t first = 0; first < kGroupSize; first += kLaneCount<Int>) {
    compute_idct_block<kScale, kPrecision, Int>(LaneReader{coefficients, first}, parameters.steps,
                                                LaneWriter<kRowBytes>{blocks + first, parameters.stride});
  }
}

template <int kPrecision>
HWY_INLINE void compute_scaled_group(const QueuedBlock* blocks, const IdctParameters& parameters) {
  switch (parameters.scale) {
    case Scale::full: return compute_wide_group<Scale::full, kPrecision>(blocks, parameters);
    case Scale::half: return compute_wide_group<Scale::half, kPrecision>(blocks, parameters);
    case Scale::quarter: return compute_wide_group<Scale::quarter, kPrecision>(blocks, parameters);
    case Scale::eighth: return compute_wide_group<Scale::eighth, kPrecision>(blocks, parameters);
  }
}

HWY_INLINE bool has_packed_kernel(const IdctParameters& parameters) {
  return SUBBAND_VECTORS && parameters.scale == Scale::full && parameters.precision == 8;
}

HWY_NOINLINE void compute_group(const QueuedBlock* blocks, const IdctParameters& parameters,
                                [[maybe_unused]] bool is_sparse) {
#if SUBBAND_VECTORS
  if (has_packed_kernel(parameters) && (is_sparse ? packed::compute_group<true>(blocks, parameters)
                                                  : packed::compute_group<false>(blocks, parameters))) {
    return;
  }
#endif
  parameters.precision == 8 ? compute_scaled_group<8>(blocks, parameters)
                            : compute_scaled_group<12>(blocks, parameters);
}

// Takes complete groups from the end of `blocks`, so that the remainder stays in place.
HWY_INLINE void compute_groups(const QueuedBlock* blocks, size_t& count, const IdctParameters& parameters,
                               bool is_sparse) {
  for (; count >= kGroupSize; count -= kGroupSize) compute_group(blocks + count - kGroupSize, parameters, is_sparse);
}

#if SUBBAND_VECTORS
// The result of `compute_idct_block` for a block without AC coefficients.
HWY_INLINE void fill_flat_block(const QueuedBlock& block, int32_t dc_step, size_t stride) {
  const int32_t sample = min(max(((sign_extend<14>(*block.coefficients * dc_step) + 4) >> 3) + 128, 0), 255);
  const uint64_t row = static_cast<uint64_t>(sample) * 0x0101010101010101;
  SUBBAND_UNROLL
  for (size_t y = 0; y < 8; ++y) std::memcpy(block.samples + (y * stride), &row, sizeof row);
}

// Sorts blocks into flat, sparse and dense ones without a branch, and fills the flat ones.
HWY_INLINE void sort_blocks(IdctQueue& queue, const jpeg::BlockSequence& blocks, size_t first, size_t count) {
  namespace hn = packed::hn;
  const packed::Tag<int16_t> tag;
  alignas(64) static constexpr auto kMasks = [] {
    std::array<std::array<int16_t, kBlockCoefficients>, 2> masks{};
    for (uint32_t i = 1; i < kBlockCoefficients; ++i) {
      masks[0][i] = -1;
      masks[1][i] = i < 16 && (jpeg::kSparseCoefficients >> i & 1) != 0 ? 0 : -1;
    }
    return masks;
  }();
  QueuedBlock flat_blocks[IdctQueue::kBatchSize];
  QueuedBlock* flat_end = flat_blocks;
  QueuedBlock* sparse_end = queue.sparse_blocks + queue.sparse_count;
  QueuedBlock* dense_end = queue.dense_blocks + queue.dense_count;
  const size_t coefficient_step = blocks.coefficient_step;
  const size_t sample_step = blocks.sample_step;
  QueuedBlock block{blocks.first.coefficients + (first * coefficient_step),
                    blocks.first.samples + (first * sample_step)};
  for (; count != 0; --count, block.coefficients += coefficient_step, block.samples += sample_step) {
    packed::I16 ac_bits = hn::Zero(tag);
    packed::I16 dense_bits = hn::Zero(tag);
    packed::I16 high_bits = hn::Zero(tag);
    SUBBAND_UNROLL
    for (size_t i = 0; i < kBlockCoefficients; i += kGroupSize) {
      const packed::I16 values = hn::LoadU(tag, block.coefficients + i);
      if (i >= 16) {
        high_bits = high_bits | values;
      } else {
        ac_bits = ac_bits | (values & hn::Load(tag, &kMasks[0][i]));
        dense_bits = dense_bits | (values & hn::Load(tag, &kMasks[1][i]));
      }
    }
    const size_t is_flat = hn::AllTrue(tag, (ac_bits | high_bits) == hn::Zero(tag));
    const size_t is_sparse_or_flat = hn::AllTrue(tag, (dense_bits | high_bits) == hn::Zero(tag));
    *flat_end = *sparse_end = *dense_end = block;
    flat_end += is_flat;
    sparse_end += is_sparse_or_flat - is_flat;
    dense_end += 1 - is_sparse_or_flat;
  }
  queue.sparse_count = static_cast<size_t>(sparse_end - queue.sparse_blocks);
  queue.dense_count = static_cast<size_t>(dense_end - queue.dense_blocks);
  const int32_t dc_step = queue.parameters->steps[0];
  const size_t stride = queue.parameters->stride;
  for (const QueuedBlock* flat = flat_blocks; flat != flat_end; ++flat) fill_flat_block(*flat, dc_step, stride);
}
#endif

}  // namespace

void add_idct_blocks(IdctQueue& queue, const jpeg::BlockSequence& blocks) {
  const IdctParameters& parameters = *queue.parameters;
  for (size_t first = 0; first < blocks.count; first += IdctQueue::kBatchSize) {
    const size_t count = std::min(blocks.count - first, IdctQueue::kBatchSize);
    if (has_packed_kernel(parameters)) {
#if SUBBAND_VECTORS
      sort_blocks(queue, blocks, first, count);
#endif
    } else {
      for (size_t i = first; i < first + count; ++i) {
        queue.dense_blocks[queue.dense_count++] = {blocks.first.coefficients + (i * blocks.coefficient_step),
                                                   blocks.first.samples + (i * blocks.sample_step)};
      }
    }
    compute_groups(queue.sparse_blocks, queue.sparse_count, parameters, true);
    compute_groups(queue.dense_blocks, queue.dense_count, parameters, false);
  }
}

void flush_idct_queue(IdctQueue& queue) {
  if (queue.dense_count != 0 && queue.dense_count + queue.sparse_count <= kGroupSize) {
    std::copy_n(queue.sparse_blocks, queue.sparse_count, queue.dense_blocks + queue.dense_count);
    queue.dense_count += std::exchange(queue.sparse_count, 0);
  }
  for (const bool is_sparse : {false, true}) {
    QueuedBlock* const blocks = is_sparse ? queue.sparse_blocks : queue.dense_blocks;
    const size_t count = std::exchange(is_sparse ? queue.sparse_count : queue.dense_count, 0);
    if (count == 0) continue;
    // The spare lanes repeat a block.
    std::fill(blocks + count, blocks + kGroupSize, blocks[0]);
    compute_group(blocks, *queue.parameters, is_sparse);
  }
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(add_idct_blocks);
HWY_EXPORT(flush_idct_queue);

// This file is compiled without auto-vectorization, which makes this permutation several times slower.
void jpeg::convert_to_zigzag(const int16_t* __restrict raster, size_t block_count, int16_t* __restrict zigzag) {
  for (; block_count != 0; --block_count, raster += kBlockCoefficients, zigzag += kBlockCoefficients) {
    [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
      ((zigzag[kIndices] = raster[kRasterIndices[kIndices]]), ...);
    }(std::make_index_sequence<kBlockCoefficients>());
  }
}

void jpeg::IdctQueue::add_blocks(const BlockSequence& blocks) { HWY_DYNAMIC_DISPATCH(add_idct_blocks)(*this, blocks); }

void jpeg::IdctQueue::flush() { HWY_DYNAMIC_DISPATCH(flush_idct_queue)(*this); }

}  // namespace subband
#endif
