// The forward DWT (analysis, T.800 F.4) on the CPU.
#include "codecs/j2k/wavelet/analysis_cpu.h"

#include <algorithm>

#include "codecs/j2k/wavelet/geometry.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/j2k/wavelet/analysis_cpu.cpp"
#include <hwy/foreach_target.h>

#include "codecs/j2k/wavelet/lifting-inl.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using wavelet::RowAnalysis;

template <class V>
HWY_INLINE void load_edge(const LaneType<V>* row, const RowAnalysis::EdgeVector& edge, V& odd, V& even) {
  row += edge.start;
  if constexpr (Scalar<V>) {
    odd = row[edge.permutation[0][0]];
    even = row[edge.permutation[1][0]];
  } else {
    using Words = Lanes<uint32_t>;
    const auto first = bit_cast<uint32_t>(load<V>(row));
    const auto second = bit_cast<uint32_t>(load<V>(row + kLaneCount<V>));
    odd = bit_cast<LaneType<V>>(permute(first, second, load<Words>(edge.permutation[0])));
    even = bit_cast<LaneType<V>>(permute(first, second, load<Words>(edge.permutation[1])));
  }
}

template <class V>
HWY_INLINE void load_pairs(const LaneType<V>* source, V& odd, V& even) {
  odd = load<V>(source);
  even = load<V>(source + kLaneCount<V>);
  deinterleave(odd, even);
}

template <class Stored, class V>
HWY_INLINE void store_band(V samples, float scale, Stored* destination) {
  // Another core has read these cache lines since they were last written, so a prefetch for ownership hides the latency
  // of invalidating its copy.
  constexpr size_t kPrefetchSamples = 256;
  __builtin_prefetch(destination + kPrefetchSamples, 1);
  if constexpr (std::is_same_v<Stored, int16_t>) {
    store_narrow(quantize<true>(samples, scale), destination);
  } else {
    store(quantize<false>(samples, scale), destination);
  }
}

// Transforms one pair of input rows into one row of each subband. Each vector is lifted vertically, with one Lifting
// state per column, and then horizontally across the lanes.
template <class V, class Detail>
void analyze_row_pair(const RowAnalysis::ColumnLayout& columns_argument, const std::byte* odd, const std::byte* even,
                      std::byte* const* bands) {
  using Lane = LaneType<V>;
  // Local copies stay in registers, because the stores below cannot alias them.
  const RowAnalysis::ColumnLayout columns = columns_argument;
  std::byte* rows[4] = {};
  SUBBAND_UNROLL
  for (size_t band = 0; band < 4; ++band) rows[band] = bands != nullptr ? bands[band] : nullptr;
  const RowAnalysis::EdgeVector* edge = columns.edges;
  auto* vertical = static_cast<Lifting<V>*>(columns.lifting_state);
  Lifting<V> horizontal_low;
  Lifting<V> horizontal_high;
  horizontal_low.clear();
  horizontal_high.clear();
  constexpr int64_t kLatency = 2 * Lifting<V>::kFilterRadius;
  // Horizontal lifting runs one vector behind vertical lifting, so that their dependency chains overlap.
  V pending[4] = {};
  for (uint32_t vector = 0; vector <= columns.vector_count; ++vector, vertical += 2) {
    V ll = pending[0];
    V hl = pending[1];
    V lh = pending[2];
    V hh = pending[3];
    if (vector < columns.vector_count) {
      if (columns.interior.contains(vector)) {
        const int64_t x = columns.first_offset + (int64_t{2} * vector * kLaneCount<V>);
        load_pairs(reinterpret_cast<const Lane*>(odd) + x, pending[3], pending[2]);
        load_pairs(reinterpret_cast<const Lane*>(even) + x, pending[1], pending[0]);
      } else {
        load_edge(reinterpret_cast<const Lane*>(odd), *edge, pending[3], pending[2]);
        load_edge(reinterpret_cast<const Lane*>(even), *edge++, pending[1], pending[0]);
      }
      vertical[0].template analyze<RegisterDelay>(pending[3], pending[1], columns.is_single_odd[1]);
      vertical[1].template analyze<RegisterDelay>(pending[2], pending[0], columns.is_single_odd[1]);
    }
    if (vector == 0 || bands == nullptr) continue;
    horizontal_low.template analyze<LaneDelay>(hl, ll, columns.is_single_odd[0]);
    horizontal_high.template analyze<LaneDelay>(hh, lh, columns.is_single_odd[0]);
    const int64_t pair = int64_t{vector - 1} * kLaneCount<V>;
    store_band(ll, columns.scales[0], reinterpret_cast<Lane*>(rows[0]) + (pair - kLatency));
    store_band(hl, columns.scales[1], reinterpret_cast<Detail*>(rows[1]) + (pair + columns.first_offset));
    store_band(lh, columns.scales[2], reinterpret_cast<Detail*>(rows[2]) + (pair - kLatency));
    store_band(hh, columns.scales[3], reinterpret_cast<Detail*>(rows[3]) + (pair + columns.first_offset));
  }
}

template <class V>
RowAnalysis::Kernel select_kernel(CoefficientType detail_type, uint32_t& lane_count) {
  lane_count = kLaneCount<V>;
  return detail_type == CoefficientType::int16 ? analyze_row_pair<V, int16_t> : analyze_row_pair<V, LaneType<V>>;
}

}  // namespace

RowAnalysis::Kernel select_analysis_kernel(CoefficientType working_type, CoefficientType detail_type,
                                           uint32_t& lane_count) {
  if (working_type == CoefficientType::int64) return select_kernel<int64_t>(detail_type, lane_count);
  return working_type == CoefficientType::float32 ? select_kernel<Lanes<float>>(detail_type, lane_count)
                                                  : select_kernel<Lanes<int32_t>>(detail_type, lane_count);
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(select_analysis_kernel);

wavelet::RowAnalysis::RowAnalysis(const WaveletJob& job, const PlaneView* planes, uint32_t first_plane, Range pairs,
                                  ArenaScope& arena)
    : job_(job), pairs_(pairs) {
  for (int band = 0; band < 4; ++band) bands_[band] = &planes[job.bands[band] - first_plane];
  const CoefficientType working_type = planes[job.output - first_plane].coefficient_type;
  filter_radius_ = get_filter_radius(working_type);
  next_pair_ = int64_t{pairs.begin} - filter_radius_;
  uint32_t lane_count = 0;
  kernel_ = HWY_DYNAMIC_DISPATCH(select_analysis_kernel)(working_type, bands_[3]->coefficient_type, lane_count);
  plan_columns(lane_count, arena);
  std::copy_n(job.scales, 4, columns_.scales);
  columns_.is_single_odd[0] = is_single_odd_sample(job.bounds.x);
  columns_.is_single_odd[1] = is_single_odd_sample(job.bounds.y);
  const size_t band_bytes = size_t{columns_.vector_count} * lane_count * size_of(working_type);
  columns_.lifting_state = arena.allocate_zeroed(band_bytes * 4 * filter_radius_);
  discard_row_ = arena.allocate<std::byte>(band_bytes + kRowMargin).data() + kRowMargin;
}

void wavelet::RowAnalysis::plan_columns(uint32_t lane_count, ArenaScope& arena) {
  const Range extent = job_.bounds.x;
  const int64_t pairs =
      int64_t{get_analysis_pairs(extent, extent.end, filter_radius_).size()} + (int64_t{2} * filter_radius_);
  const int64_t samples_per_vector = int64_t{2} * lane_count;
  columns_.vector_count = static_cast<uint32_t>(ceil_div<int64_t>(pairs, lane_count));
  columns_.first_offset = int64_t{extent.begin % 2} - 1 - (int64_t{2} * filter_radius_);
  const Range inside{static_cast<uint32_t>(ceil_div(-columns_.first_offset, samples_per_vector)),
                     static_cast<uint32_t>((extent.size() - columns_.first_offset) / samples_per_vector)};
  columns_.interior = intersect(inside, {0, columns_.vector_count});

  EdgeVector* edge = arena.allocate<EdgeVector>(columns_.vector_count - columns_.interior.size()).data();
  columns_.edges = edge;
  for (uint32_t vector = 0; vector < columns_.vector_count; ++vector) {
    if (columns_.interior.contains(vector)) continue;
    // Symmetric extension maps adjacent positions to adjacent samples, so two vector loads cover all of them.
    const int64_t used_count = std::min(samples_per_vector, (2 * pairs) - (vector * samples_per_vector));
    uint32_t samples[32];
    uint32_t start = UINT32_MAX;
    for (int64_t i = 0; i < used_count; ++i) {
      samples[i] = static_cast<uint32_t>(
          mirror_position(columns_.first_offset + (vector * samples_per_vector) + i, {0, extent.size()}));
      start = std::min(start, samples[i]);
    }
    *edge = {start, {}};
    for (int64_t i = 0; i < used_count; ++i) edge->permutation[i % 2][i / 2] = samples[i] - start;
    ++edge;
  }
}

uint32_t wavelet::RowAnalysis::get_next_row(int row_in_pair) const {
  // Rows beyond the support of the last pair may not have been written yet. Clamping to `last` affects only outputs
  // that were not requested.
  const int64_t last = 2 * (int64_t{pairs_.end} - 1 + filter_radius_);
  return static_cast<uint32_t>(std::min(mirror_position((2 * next_pair_) - 1 + row_in_pair, job_.bounds.y), last));
}

void wavelet::RowAnalysis::push_row_pair(const std::byte* first_row, const std::byte* second_row) {
  const int64_t pair = next_pair_++ - filter_radius_;
  if (pair < pairs_.begin) return kernel_(columns_, first_row, second_row, nullptr);
  std::byte* rows[4];
  SUBBAND_UNROLL
  for (int band = 0; band < 4; ++band) {
    const Box& box = bands_[band]->box;
    const int64_t y = pair - (band / 2);
    const bool has_row = !box.empty() && y >= box.y.begin && y < box.y.end;
    rows[band] = has_row ? bands_[band]->get_ring_address(box.x.begin, static_cast<uint32_t>(y)) : discard_row_;
  }
  kernel_(columns_, first_row, second_row, rows);
}

}  // namespace subband
#endif
