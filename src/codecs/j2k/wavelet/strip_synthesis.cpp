#include "codecs/j2k/wavelet/strip_synthesis.h"

#include <cstring>
#include <memory>

#include "base/assert.h"
#include "codecs/j2k/wavelet/geometry.h"

namespace subband::wavelet {

StripSynthesis::StripSynthesis(const WaveletJob& job, const TilePlanes& planes, Box window, ArenaScope& arena)
    : job_(job),
      output_(planes.views[job.output - planes.first_plane]),
      window_(window),
      filter_radius_(get_filter_radius(output_.coefficient_type)),
      next_pair_y_(int64_t{window.y.begin / 2} - filter_radius_),
      lead_bytes_(size_t{window.x.begin % 2} * size_of(output_.coefficient_type)),
      kernel_(select_synthesis_kernel(output_.coefficient_type,
                                      planes.views[job.bands[3] - planes.first_plane].coefficient_type)) {
  state_.output_width = window.x.end - (window.x.begin & ~1U);
  SUBBAND_ASSERT(state_.output_width <= kMaxStripWidth);
  // Whole vectors prime the horizontal filter, so that its output is aligned.
  const int64_t first_pair =
      int64_t{window.x.begin / 2} + filter_radius_ - round_up<int64_t>(int64_t{2} * filter_radius_, kernel_.lane_count);
  for (const int high : {0, 1}) {
    valid_y_[high] = get_subband_support(window.y, job.bounds.y, high != 0, filter_radius_);
    const Range support = valid_x_[high] = get_subband_support(window.x, job.bounds.x, high != 0, filter_radius_);
    if (support.empty()) continue;
    const uint32_t cell_start = support.begin / CodedCells::kCellWidth * CodedCells::kCellWidth;
    state_.cell_starts[high] = static_cast<int32_t>(cell_start - first_pair);
    state_.support[high] = {support.begin - cell_start, support.end - cell_start};
  }
  plan_columns(first_pair, arena);
  std::copy_n(job.scales, 4, state_.scales);
  state_.is_single_column = job.bounds.x.size() == 1;
  state_.is_single_row = job.bounds.y.size() == 1;
  allocate_scratch(arena);

  for (int index = 0; index < 4; ++index) {
    const uint32_t plane = job.bands[index] - planes.first_plane;
    const bool is_empty = state_.support[index % 2].empty() || valid_y_[index / 2].empty();
    const bool is_on_demand = !is_empty && planes.views[plane].data == nullptr;
    if (is_on_demand) {
      SUBBAND_ASSERT(index == 0 && planes.writers[plane] != kNone);
      create_lower_level(planes.jobs[planes.writers[plane]], planes, arena);
    }
    const PlaneView& band = is_on_demand ? low_rows_ : planes.views[plane];
    const int64_t shift = (first_pair - band.box.x.begin) * size_of(band.coefficient_type);
    const CodedCells& cells = planes.coded_cells[plane];
    bands_[index] = {is_empty ? nullptr : band.data + shift,
                     cells.is_enabled() ? &cells : nullptr,
                     valid_x_[index % 2],
                     band.stride,
                     band.box.y.begin,
                     band.row_count};
  }
  // The hardware prefetcher follows the rows of narrower planes.
  constexpr uint32_t kMinPrefetchWidth = 512;
  state_.prefetches_detail_bands = output_.box.x.size() > kMinPrefetchWidth;
  state_.prefetches_low_band = state_.prefetches_detail_bands && lower_level_ == nullptr;
  find_batch_rows(next_pair_y_, batches_[0]);
}

void StripSynthesis::allocate_scratch(ArenaScope& arena) {
  const size_t sample_bytes = size_of(output_.coefficient_type);
  const size_t stride = get_scratch_stride(sample_bytes);
  const size_t row_count = scratch_rows_.size() + (size_t{2} * filter_radius_);
  state_.scratch = arena.allocate<std::byte>(row_count * stride).data() + kScratchMargin;
  for (size_t row = 0; row < scratch_rows_.size(); ++row) scratch_rows_[row] = state_.scratch + (row * stride);
  const auto clear_row = [&](size_t row) {
    std::memset(state_.scratch + (row * stride), 0, round_up(state_.output_width, kernel_.lane_count) * sample_bytes);
  };
  for (size_t row = scratch_rows_.size(); row < row_count; ++row) clear_row(row);
  // Vertical lifting also reads the low-pass rows of the pairs that a short batch lacks.
  for (size_t pair = get_end_pair() - next_pair_y_; pair < kBatchPairs; ++pair) clear_row(2 * pair);
}

void StripSynthesis::create_lower_level(const WaveletJob& job, const TilePlanes& planes, ArenaScope& arena) {
  // A batch reads from kBatchPairs rows, or one more at the bottom edge, and the lower level writes a batch at a time.
  constexpr uint32_t kRowCount = 3 * kBatchPairs;
  const Box window{valid_x_[0], valid_y_[0]};
  lower_level_ = std::construct_at(arena.allocate<StripSynthesis>(1).data(), job, planes, window, arena);
  const size_t row_bytes = size_t{lower_level_->state_.output_width} * size_of(output_.coefficient_type);
  // Vectors read up to 64 bytes outside a row. Zeros there avoid subnormal values, which are slow.
  constexpr size_t kMargin = ArenaScope::kAlignment;
  const size_t stride = round_up(row_bytes, kMargin) + kMargin;
  std::byte* const memory = arena.allocate_zeroed((kRowCount * stride) + kMargin);
  low_rows_ = {memory + kMargin + lower_level_->lead_bytes_, stride, window, kRowCount, output_.coefficient_type};
}

void StripSynthesis::plan_columns(int64_t first_pair, ArenaScope& arena) {
  const uint32_t lane_count = kernel_.lane_count;
  // The inner strips of a plane need no edge vectors, because the subbands cover the support of all strips.
  const Range valid[2] = {get_subband_support(output_.box.x, job_.bounds.x, false, filter_radius_),
                          get_subband_support(output_.box.x, job_.bounds.x, true, filter_radius_)};
  const int64_t last_pair = ((window_.x.end - 1) / 2) + filter_radius_;
  state_.vector_count = static_cast<uint32_t>(((last_pair - first_pair) / lane_count) + 1);
  const Range valid_in_both = intersect(valid[0], valid[1]);
  const auto get_offset = [&](int64_t pair) { return static_cast<uint32_t>(std::max<int64_t>(pair - first_pair, 0)); };
  state_.interior = intersect(
      Range{ceil_div(get_offset(valid_in_both.begin), lane_count), get_offset(valid_in_both.end) / lane_count},
      {0, state_.vector_count});
  if (state_.interior.empty()) state_.interior = {};

  EdgeVector* edge = arena.allocate<EdgeVector>(state_.vector_count - state_.interior.size()).data();
  state_.edges = edge;
  for (uint32_t vector = 0; vector < state_.vector_count; ++vector) {
    if (state_.interior.contains(vector)) continue;
    const int64_t vector_pair = first_pair + (int64_t{vector} * lane_count);
    // The other lanes reach no requested output.
    const int64_t first_lane = std::max<int64_t>(int64_t{window_.x.begin / 2} - filter_radius_ - vector_pair, 0);
    const int64_t end_lane = std::min<int64_t>(lane_count, last_pair + 1 - vector_pair);
    for (const int high : {0, 1}) {
      // Symmetric extension maps adjacent pairs to adjacent samples, so one vector load covers all of them.
      auto& samples = edge->permutations[high] = {};
      uint32_t start = UINT32_MAX;
      for (int64_t lane = first_lane; lane < end_lane; ++lane) {
        samples[lane] = get_subband_sample_index(vector_pair + lane, high != 0, job_.bounds.x, valid_x_[high]);
        start = std::min(start, samples[lane]);
      }
      for (int64_t lane = first_lane; lane < end_lane; ++lane) samples[lane] -= start;
      edge->starts[high] = valid_x_[high].empty() ? 0 : start - first_pair;
    }
    ++edge;
  }
}

void StripSynthesis::BandRows::load_cell_words(uint32_t y) {
  word_row = y / CodedCells::kWordRows;
  cell_words = cells->get_word(columns.begin, y);
  any_coded_rows = 0;
  all_coded_rows = UINT64_MAX;
  for (const CellWord *word = cell_words, *last = cells->get_word(columns.end - 1, y); word <= last; ++word) {
    any_coded_rows |= CodedCells::load_word(word);
    all_coded_rows &= CodedCells::load_word(word);
  }
}

inline BandRow StripSynthesis::BandRows::find_row(uint32_t y) {
  if (first == nullptr) return {};
  if (cells != nullptr && y / CodedCells::kWordRows != word_row) load_cell_words(y);
  const uint64_t bit = uint64_t{1} << (y % CodedCells::kWordRows);
  const uint32_t row = y - top;
  if (row - ring_start >= row_count) ring_start = row - (row % row_count);
  return {(any_coded_rows & bit) != 0 ? first + ((row - ring_start) * stride) : nullptr,
          (all_coded_rows & bit) != 0 ? nullptr : cell_words, bit};
}

void StripSynthesis::find_batch_rows(int64_t first_pair, BatchRows& rows) {
  rows.pair_count = static_cast<size_t>(std::clamp<int64_t>(get_end_pair() - first_pair, 0, kBatchPairs));
  for (size_t index = 0; index < rows.pair_count; ++index) {
    const int64_t pair = first_pair + static_cast<int64_t>(index);
    SUBBAND_UNROLL
    for (size_t high = 0; high < 2; ++high) {
      const uint32_t y = get_subband_sample_index(pair, high != 0, job_.bounds.y, valid_y_[high]);
      rows.bands[index][2 * high] = bands_[2 * high].find_row(y);
      rows.bands[index][(2 * high) + 1] = bands_[(2 * high) + 1].find_row(y);
    }
  }
}

void StripSynthesis::lift_next_batch(const OutputRows& outputs) {
  next_pair_y_ += kBatchPairs;
  if (lower_level_ != nullptr) {
    // Symmetric extension at the top edge reads the first three rows in reverse order.
    const int64_t end = std::max<int64_t>(next_pair_y_, int64_t{valid_y_[0].begin} + 3);
    lower_level_->write_rows_until(low_rows_, static_cast<uint32_t>(std::min<int64_t>(end, valid_y_[0].end)));
  }
  batch_index_ ^= 1;
  find_batch_rows(next_pair_y_, batches_[batch_index_]);
  kernel_.run(state_, batches_[batch_index_ ^ 1], batches_[batch_index_], outputs);
}

void StripSynthesis::write_rows_until(const PlaneView& destination, uint32_t end) {
  if (get_output_end() >= end) return;
  std::byte* const first_row = destination.get_address(window_.x.begin, destination.box.y.begin) - lead_bytes_;
  uint32_t ring_row =
      static_cast<uint32_t>(std::max<int64_t>(get_output_end(), window_.y.begin) - destination.box.y.begin) %
      destination.row_count;
  while (get_output_end() < end) {
    OutputRows outputs = scratch_rows_;
    for (int64_t y = get_output_end(); std::byte*& row : outputs) {
      if (y >= window_.y.begin && y < window_.y.end) {
        row = first_row + (ring_row * destination.stride);
        ring_row = ring_row + 1 == destination.row_count ? 0 : ring_row + 1;
      }
      ++y;
    }
    lift_next_batch(outputs);
  }
}

}  // namespace subband::wavelet
