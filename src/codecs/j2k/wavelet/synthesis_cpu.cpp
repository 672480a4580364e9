// The inverse DWT (synthesis, T.800 F.3) on the CPU.
#include "codecs/j2k/wavelet/synthesis_cpu.h"

#include <type_traits>

#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/j2k/wavelet/synthesis_cpu.cpp"
#include <hwy/foreach_target.h>

#include "codecs/j2k/wavelet/lifting-inl.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using wavelet::BandRow;
using wavelet::CodedCells;
using wavelet::kBatchPairs;
using wavelet::SynthesisState;

template <class V>
constexpr size_t kScratchStride = wavelet::get_scratch_stride(sizeof(LaneType<V>));
// Rows are prefetched and copied in chunks of this size, which no cell is narrower than.
constexpr size_t kRowChunkBytes = 64;

// Returns a row of zeros that is long enough for any strip, with margins.
HWY_INLINE const std::byte* get_zero_row() {
  constexpr size_t kMargin = wavelet::kScratchMargin;
  alignas(kRowChunkBytes) static constexpr std::byte kZeros[kScratchStride<int64_t> + kMargin] = {};
  return kZeros + kMargin;
}

template <class V, class Stored>
HWY_INLINE V load_band(const std::byte* row, int64_t column, const uint32_t* permutation, float scale) {
  using Loaded = std::conditional_t<Lifting<V>::kIrreversible && std::is_integral_v<Stored>, Lanes<int32_t>, V>;
  auto samples = load<Loaded>(reinterpret_cast<const Stored*>(row) + column);
  if constexpr (!Scalar<V>) {
    if (permutation != nullptr) samples = permute(samples, load<Lanes<uint32_t>>(permutation));
  }
  return dequantize<V>(samples, scale);
}

// Calls `visit(offset, source)` for each chunk of the columns of `row` in `state.support[high]`.
// `source` has those bytes, and `offset` is relative to the first pair that is read.
template <class Stored, class Visit>
HWY_INLINE void for_each_chunk(const SynthesisState& state, BandRow row, size_t high, const Visit& visit) {
  constexpr size_t kChunkColumns = kRowChunkBytes / sizeof(Stored);
  const std::byte* const zeros = get_zero_row();
  const int64_t start = state.cell_starts[high];
  const Range columns = state.support[high];
  for (size_t column = columns.begin / kChunkColumns * kChunkColumns; column < columns.end; column += kChunkColumns) {
    const int64_t offset = (start + static_cast<int64_t>(column)) * int64_t{sizeof(Stored)};
    const uint64_t word = CodedCells::load_word(row.cell_words + (column / CodedCells::kCellWidth));
    // An array keeps the compiler from using a branch, which would be unpredictable.
    const std::byte* const sources[2] = {zeros, row.samples + offset};
    visit(offset, sources[(word & row.cell_bit) != 0 ? 1 : 0]);
  }
}

// The hardware prefetcher does not follow the rows of a strip of a wide subband.
template <class Stored>
HWY_INLINE void prefetch_band_row(const SynthesisState& state, const BandRow& row, size_t high) {
  if (row.samples == nullptr) return;
  if (row.cell_words != nullptr) {
    return for_each_chunk<Stored>(state, row, high,
                                  [](int64_t, const std::byte* source) SUBBAND_LAMBDA { __builtin_prefetch(source); });
  }
  const auto get_address = [&](int64_t column) SUBBAND_LAMBDA {
    return row.samples + ((state.cell_starts[high] + column) * int64_t{sizeof(Stored)});
  };
  const std::byte* const last = get_address(state.support[high].end - 1);
  for (const std::byte* next = get_address(state.support[high].begin); next < last; next += kRowChunkBytes)
    __builtin_prefetch(next);
  __builtin_prefetch(last);
}

// Returns the samples of a row. If only some of its cells are in memory, it copies them to `buffer`, between zeros.
template <class Stored>
HWY_INLINE const std::byte* gather_cells(const SynthesisState& state, const BandRow& row, size_t high,
                                         std::byte* buffer) {
  using Words = Lanes<uint32_t>;
  if (row.samples == nullptr) return get_zero_row();
  if (row.cell_words == nullptr) return row.samples;
  // The chunks are aligned, and the first one can start before the first pair.
  std::byte* const copy =
      buffer + (2 * kRowChunkBytes) - (static_cast<size_t>(state.cell_starts[high]) * sizeof(Stored) % kRowChunkBytes);
  for_each_chunk<Stored>(state, row, high, [&](int64_t offset, const std::byte* source) SUBBAND_LAMBDA {
    SUBBAND_UNROLL
    for (size_t i = 0; i < kRowChunkBytes; i += sizeof(Words))
      store(load<Words>(reinterpret_cast<const uint32_t*>(source + i)), reinterpret_cast<uint32_t*>(copy + offset + i));
  });
  return copy;
}

// Dequantizes a row of two subbands, applies the first two lifting steps, and calls `write(pair, even, odd)` for each
// vector. High is void if the high-pass row is zero.
template <class V, class Low, class High, class Write>
HWY_INLINE void load_subband_rows(const SynthesisState& state, const std::byte* low_row, const std::byte* high_row,
                                  const float* scales, const Write& write) {
  // Local copies stay in registers, because the stores below cannot alias them.
  const float low_scale = scales[0];
  const float high_scale = scales[1];
  Lifting<V> filter;
  filter.clear();
  int64_t pair = 0;
  const auto lift_vector = [&](const int64_t* starts, const uint32_t* low_permutation, const uint32_t* high_permutation)
                               SUBBAND_LAMBDA {
                                 V low = load_band<V, Low>(low_row, starts[0], low_permutation, low_scale);
                                 V high;
                                 if constexpr (std::is_void_v<High>) {
                                   const V even = low;
                                   low = LaneDelay::delay(filter.state[1], even);
                                   high = Lifting<V>::template apply_synthesis_step<1>(LaneType<V>{0}, low + even);
                                 } else {
                                   high = load_band<V, High>(high_row, starts[1], high_permutation, high_scale);
                                   if (high_permutation != nullptr && state.is_single_column)
                                     high = Lifting<V>::adjust_single_sample(high);
                                   filter.template apply_synthesis_steps<LaneDelay, 0>(low, high);
                                 }
                                 write(pair, low, high);
                               };
  const wavelet::EdgeVector* edge = state.edges;
  const auto lift_edge_vectors = [&](int64_t end) SUBBAND_LAMBDA {
    for (; pair < end; pair += kLaneCount<V>, ++edge)
      lift_vector(edge->starts, edge->permutations[0].data(), edge->permutations[1].data());
  };
  lift_edge_vectors(int64_t{state.interior.begin} * kLaneCount<V>);
  for (const int64_t end = int64_t{state.interior.end} * kLaneCount<V>; pair < end; pair += kLaneCount<V>) {
    const int64_t starts[2] = {pair, pair};
    lift_vector(starts, nullptr, nullptr);
  }
  lift_edge_vectors(int64_t{state.vector_count} * kLaneCount<V>);
}

// Lifts a row of two subbands horizontally into a scratch row.
template <class V, class Low, class High>
HWY_NOINLINE void lift_row(const SynthesisState& state, const std::byte* low_row, const std::byte* high_row,
                           const float* scales, std::byte* scratch_row) {
  using Lane = LaneType<V>;
  constexpr int64_t kCount = kLaneCount<V>;
  Lane* const output =
      reinterpret_cast<Lane*>(scratch_row) - (2 * round_up<int64_t>(int64_t{2} * Lifting<V>::kFilterRadius, kCount));
  const auto store_pairs = [&](int64_t pair, V even, V odd) SUBBAND_LAMBDA {
    interleave(even, odd);
    store(even, output + (2 * pair));
    store(odd, output + (2 * pair) + kCount);
  };
  Lifting<V> filter;
  filter.clear();
  if constexpr (!Lifting<V>::kIrreversible) {
    load_subband_rows<V, Low, High>(state, low_row, high_row, scales, store_pairs);
  } else if constexpr (SUBBAND_AVX512 || Scalar<V>) {
    load_subband_rows<V, Low, High>(state, low_row, high_row, scales, [&](int64_t pair, V even, V odd) SUBBAND_LAMBDA {
      filter.template apply_synthesis_steps<LaneDelay, 2>(even, odd);
      store_pairs(pair, even, odd);
    });
  } else {
    // In one pass, the four steps would form a longer dependency chain than these processors can overlap.
    constexpr size_t kLength = kScratchStride<V> / sizeof(Lane) / 2;
    alignas(V) Lane split_row[2 * kLength];
    Lane* const evens = split_row;
    Lane* const odds = split_row + kLength;
    odds[-1] = 0;
    load_subband_rows<V, Low, High>(state, low_row, high_row, scales, [&](int64_t pair, V even, V odd) SUBBAND_LAMBDA {
      store(even, evens + pair);
      store(odd, odds + pair);
    });
    for (int64_t pair = 0, end = state.vector_count * kCount; pair < end; pair += kCount) {
      // An unaligned load replaces the first LaneDelay.
      const V previous_odd = load<V>(odds + pair - 1);
      const V even =
          Lifting<V>::template apply_synthesis_step<2>(load<V>(evens + pair), previous_odd + load<V>(odds + pair));
      const V previous_even = LaneDelay::delay(filter.state[3], even);
      store_pairs(pair, previous_even,
                  Lifting<V>::template apply_synthesis_step<3>(previous_odd, previous_even + even));
    }
  }
}

// Lifts a batch vertically. The state of a vector of columns stays in registers for all of the batch's rows.
// `high_rows` is unused unless kHasHighRows.
template <class V, bool kHasHighRows>
HWY_NOINLINE void lift_columns(const SynthesisState& state, std::array<const std::byte*, kBatchPairs> high_rows,
                               const wavelet::OutputRows& output_argument) {
  using Lane = LaneType<V>;
  constexpr size_t kStride = kScratchStride<V> / sizeof(Lane);
  constexpr size_t kFirstStep = kHasHighRows ? 0 : 1;
  constexpr size_t kStateCount = size_t{2} * Lifting<V>::kFilterRadius;
  // Local copies stay in registers, because the stores below cannot alias them.
  const wavelet::OutputRows outputs = output_argument;
  Lane* const scratch = reinterpret_cast<Lane*>(state.scratch);
  for (size_t x = 0, width = state.output_width; x < width; x += kLaneCount<V>) {
    Lane* const column = scratch + x;
    Lifting<V> filter;
    SUBBAND_UNROLL
    for (size_t step = kFirstStep; step < kStateCount; ++step)
      filter.state[step] = load<V>(column + (((2 * kBatchPairs) + step) * kStride));
    SUBBAND_UNROLL
    for (size_t pair = 0; pair < kBatchPairs; ++pair) {
      V low = load<V>(column + (2 * pair * kStride));
      V high;
      if constexpr (kHasHighRows) {
        high = load<V>(reinterpret_cast<const Lane*>(high_rows[pair]) + x);
        filter.template synthesize<RegisterDelay>(low, high, false);
      } else {
        filter.template synthesize_lowpass<RegisterDelay>(low, high);
      }
      store(low, reinterpret_cast<Lane*>(outputs[2 * pair]) + x);
      store(high, reinterpret_cast<Lane*>(outputs[(2 * pair) + 1]) + x);
    }
    SUBBAND_UNROLL
    for (size_t step = kFirstStep; step < kStateCount; ++step)
      store(filter.state[step], column + (((2 * kBatchPairs) + step) * kStride));
  }
}

template <class V>
HWY_NOINLINE void adjust_single_row(const SynthesisState& state, std::byte* row) {
  auto* const samples = reinterpret_cast<LaneType<V>*>(row);
  for (size_t x = 0; x < state.output_width; x += kLaneCount<V>)
    store(Lifting<V>::adjust_single_sample(load<V>(samples + x)), samples + x);
}

template <class V, class Detail>
void synthesize_batch(SynthesisState& state, const wavelet::BatchRows& rows, const wavelet::BatchRows& next_rows,
                      const wavelet::OutputRows& outputs) {
  using Lane = LaneType<V>;
  alignas(kRowChunkBytes) std::byte buffers[3][(kScratchStride<V> / 2) + (4 * kRowChunkBytes)];
  std::array<const std::byte*, kBatchPairs> high_rows;
  high_rows.fill(get_zero_row());
  bool has_high_rows = state.has_high_state;
  for (size_t pair = 0; pair < rows.pair_count; ++pair) {
    const auto& [ll, hl, lh, hh] = rows.bands[pair];
    const BandRow* const next = next_rows.bands[pair];
    const bool prefetches = state.prefetches_detail_bands && pair < next_rows.pair_count;
    std::byte* const low_row = state.scratch + (2 * pair * kScratchStride<V>);
    std::byte* const high_row = low_row + kScratchStride<V>;
    const std::byte* const details[3] = {gather_cells<Detail>(state, hl, 1, buffers[0]),
                                         gather_cells<Detail>(state, lh, 0, buffers[1]),
                                         gather_cells<Detail>(state, hh, 1, buffers[2])};
    if (prefetches) {
      if (state.prefetches_low_band) prefetch_band_row<Lane>(state, next[0], 0);
      prefetch_band_row<Detail>(state, next[1], 1);
    }
    const auto lift_low_row = hl.samples != nullptr ? lift_row<V, Lane, Detail> : lift_row<V, Lane, void>;
    lift_low_row(state, ll.samples != nullptr ? ll.samples : get_zero_row(), details[0], state.scales, low_row);
    if (prefetches) {
      prefetch_band_row<Detail>(state, next[2], 0);
      prefetch_band_row<Detail>(state, next[3], 1);
    }
    state.has_high_state = lh.samples != nullptr || hh.samples != nullptr;
    if (!state.has_high_state) continue;
    has_high_rows = true;
    high_rows[pair] = high_row;
    const auto lift_high_row = hh.samples != nullptr ? lift_row<V, Detail, Detail> : lift_row<V, Detail, void>;
    lift_high_row(state, details[1], details[2], state.scales + 2, high_row);
    if (!Lifting<V>::kIrreversible && state.is_single_row) adjust_single_row<V>(state, high_row);
  }
  has_high_rows ? lift_columns<V, true>(state, high_rows, outputs) : lift_columns<V, false>(state, high_rows, outputs);
}

template <class V>
wavelet::SynthesisKernel make_synthesis_kernel(CoefficientType detail_type) {
  return {detail_type == CoefficientType::int16 ? synthesize_batch<V, int16_t> : synthesize_batch<V, LaneType<V>>,
          kLaneCount<V>};
}

}  // namespace

wavelet::SynthesisKernel select_synthesis_kernel_for_target(CoefficientType working_type, CoefficientType detail_type) {
  if (working_type == CoefficientType::int64) return make_synthesis_kernel<int64_t>(detail_type);
  return working_type == CoefficientType::float32 ? make_synthesis_kernel<Lanes<float>>(detail_type)
                                                  : make_synthesis_kernel<Lanes<int32_t>>(detail_type);
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(select_synthesis_kernel_for_target);

wavelet::SynthesisKernel wavelet::select_synthesis_kernel(CoefficientType working_type, CoefficientType detail_type) {
  return HWY_DYNAMIC_DISPATCH(select_synthesis_kernel_for_target)(working_type, detail_type);
}

}  // namespace subband
#endif
