// The JPEG XR CPU kernels, compiled once for each SIMD target.
#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <optional>

#include "base/arena.h"
#include "codecs/jxr/decode.h"
#include "codecs/jxr/vlc_tables.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/jxr/decode_cpu.cpp"
#include <hwy/foreach_target.h>

#include "codecs/jxr/blocks-inl.h"
#include "codecs/jxr/lane_operations-inl.h"
#include "codecs/jxr/lifting-inl.h"
#include "codecs/jxr/macroblock-inl.h"
#include "codecs/jxr/output_format-inl.h"
#include "codecs/jxr/overlap-inl.h"
#include "codecs/jxr/tile-inl.h"
#include "simd/transpose-inl.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using namespace jxr;

// Applies the second-level inverse transform to one row of blocks, with one block in each lane.
void transform_row(const ComponentView component, uint32_t block_count, uint32_t y) {
  for (uint32_t x = 0; x < block_count; x += kLanes) {
    Ints coefficients[16];
    const auto transform_blocks = [&]() SUBBAND_LAMBDA {
      coefficients[0] = load<Ints>(component.get_lowpass(x, y));
      Ints block[16];
      invert_core_transform(coefficients, block);
      SUBBAND_UNROLL
      for (uint32_t i = 0; i < 16; ++i) store(block[i], component.get_sample(x, y, i));
    };
    const int32_t* const highpass = component.get_highpass(x, y);
    Ints all_bits = 0;
    SUBBAND_UNROLL
    for (size_t i = 0; i < 16; ++i) all_bits |= load<Ints>(highpass + (i * kLanes));
    if (any(all_bits != 0)) {
      load_rows_as_columns(highpass, coefficients);
      transform_blocks();
    } else {
      // With constant zeros, which are common in lossy chroma, the compiler removes most of the transform.
      SUBBAND_UNROLL
      for (Ints& coefficient : coefficients) coefficient = 0;
      transform_blocks();
    }
  }
}

void filter_row(const JobView& job, const ComponentView& component, uint32_t y) {
  const CornerRow row(job, component, y);
  const uint32_t block_count = job.macroblocks.x.size() * component.get_block_columns();
  for (uint32_t edge = 0, next = 0; edge <= block_count; edge = next) {
    row.filter_on_edge(edge);
    next = edge + (row.y.is_edge ? 1 : component.get_block_columns());
    while (!row.y.is_edge && next < block_count && !row.get_column_boundary(next).is_edge)
      next += component.get_block_columns();
    for (uint32_t x = edge + 1; x < std::min(next, block_count); x += kLanes) row.filter_corners<Ints>(x, next - x);
  }
}

// Produces the rows of one component in raster order, upsampled or reduced to the resolution of the output.
class ComponentRowReader {
 public:
  ComponentRowReader(const JobView& job, const OutputFormatJob& format, uint32_t source, ArenaScope& arena)
      : job_(job), format_(format), component_(source == kNoComponent ? nullptr : &job.components[source]) {
    const size_t size = (size_t{16} * job.macroblocks.x.size()) + (size_t{2} * kMargin);
    const std::span<int32_t> lines = arena.allocate<int32_t>(2 * size);
    if (component_ == nullptr) std::ranges::fill(lines, 0);
    line_ = lines.data();
    chroma_ = line_ + size + kMargin;
    if (component_ == nullptr || job.coding.reduce == 0) return;
    sums_ = arena.allocate<int64_t>(size).data();
    footprints_ = arena.allocate<Footprint>(format.output_job.box.x.size());
    for (uint32_t x = format.output_job.box.x.begin; Footprint& columns : footprints_)
      columns = Footprint(job.coding, get_column_position(job, format, x++), component_->log2_subsampling_x);
  }

  // Returns row `y`, starting at the first column of the output box.
  const int32_t* read_row(uint32_t y) {
    if (component_ == nullptr) return line_;
    const Range columns = format_.output_job.box.x;
    const PixelPosition position = get_row_position(job_, format_, y);
    if (job_.coding.reduce > 0) {
      reduce_row(position);
      return line_;
    }
    if (component_->log2_subsampling_x == format_.log2_subsampling_x) {
      gather_row(position.offset >> format_.log2_subsampling_y, line_);
    } else {
      upsample_row(position.offset);
    }
    return line_ + (get_column_position(job_, format_, columns.begin).offset >> format_.log2_subsampling_x);
  }

 private:
  static constexpr size_t kMargin = 64;

  [[nodiscard]] uint32_t get_width() const { return 16 * job_.macroblocks.x.size() >> component_->log2_subsampling_x; }

  // This is equivalent to `compute_reduced_sample`, but sums each column only once.
  void reduce_row(PixelPosition y) const {
    const Coding coding = job_.coding;
    const ComponentView component = *component_;
    const Footprint rows(coding, y, component.log2_subsampling_y);
    const auto reduce_columns = [&, sums = sums_](const auto& specialize) SUBBAND_LAMBDA {
      for (uint32_t column = footprints_.front().before, last = footprints_.back().after; column <= last; ++column)
        sums[column] = sum_column(coding, component, column, specialize(rows));
      const auto get_column_sum = [&](uint32_t column) SUBBAND_LAMBDA { return sums[column]; };
      for (int32_t* next = line_; const Footprint& columns : footprints_)
        *next++ = compute_mean(coding, specialize(columns).compute_sum(get_column_sum), specialize(columns),
                               specialize(rows));
    };
    // If each pixel is exactly one block, constant footprint sizes let the compiler remove the inner loops.
    const auto make_single_block = [](Footprint footprint) SUBBAND_LAMBDA {
      footprint.shift = 0;
      footprint.end = footprint.first + 1;
      return footprint;
    };
    coding.is_lowpass_only() && rows.shift + footprints_.front().shift == 0 ? reduce_columns(make_single_block)
                                                                            : reduce_columns(std::identity());
  }

  void gather_row(uint32_t y, int32_t* destination) const {
    const int32_t* const first = component_->get_sample(0, y / 4, 4 * (y % 4));
    const size_t step = component_->sample_stride;
    for (size_t x = 0, block_count = get_width() / 4; x < block_count; x += kLanes) {
      Ints samples[4];
      SUBBAND_UNROLL
      for (size_t i = 0; i < 4; ++i) samples[i] = load<Ints>(first + (i * step) + x);
      store_columns_as_rows(samples, destination + (4 * x));
    }
  }

  void upsample_row(uint32_t y) const {
    const Coding& coding = job_.coding;
    const size_t count = get_width();
    gather_row(y >> component_->log2_subsampling_y, chroma_);
    if (component_->log2_subsampling_y != 0) {
      gather_row(get_far_sample_index(y, 8 * job_.macroblocks.y.size()), line_);
      const int32_t weight = get_far_weight(coding.centering_y, y);
      for (size_t x = 0; x < count; x += kLanes) {
        store(interpolate_chroma(load<Ints>(chroma_ + x), load<Ints>(line_ + x), weight), chroma_ + x);
      }
    }
    chroma_[-1] = chroma_[0];
    chroma_[count] = chroma_[count - 1];
    for (size_t x = 0; x < count; x += kLanes) {
      const Ints near_samples = load<Ints>(chroma_ + x);
      Ints even = interpolate_chroma(near_samples, load<Ints>(chroma_ + x - 1), get_far_weight(coding.centering_x, 0));
      Ints odd = interpolate_chroma(near_samples, load<Ints>(chroma_ + x + 1), get_far_weight(coding.centering_x, 1));
      interleave(even, odd);
      store(even, line_ + (2 * x));
      store(odd, line_ + (2 * x) + kLanes);
    }
  }

  const JobView& job_;
  const OutputFormatJob& format_;
  const ComponentView* component_;
  int32_t* line_;
  int32_t* chroma_;
  int64_t* sums_ = nullptr;
  std::span<Footprint> footprints_;
};

// Applies output formatting to one row. kIntegerChannels is 1 for integer gray, 3 for integer RGB, and 0 for any
// format.
template <uint8_t kIntegerChannels>
void format_row(const OutputFormatJob& shared_format, const int32_t* const* source_rows,
                int32_t* const* formatted_rows) {
  // The compiler knows that the stores below do not modify these copies, and removes the branches on constant fields.
  OutputFormatJob format = shared_format;
  if constexpr (kIntegerChannels != 0) {
    format.output_job.channel_count = kIntegerChannels;
    format.transform = kIntegerChannels == 3 ? ColorTransform::rgb : ColorTransform::none;
    format.encoding = SampleEncoding::integer;
    format.converts_fixed_ycbcr = false;
  }
  const int32_t* const sources[kMaxJobChannels] = {source_rows[0], source_rows[1], source_rows[2], source_rows[3]};
  int32_t* const destinations[kMaxJobChannels] = {formatted_rows[0], formatted_rows[1], formatted_rows[2],
                                                  formatted_rows[3]};
  const uint32_t count = format.output_job.channel_count;
  for (size_t x = 0, width = format.output_job.box.x.size(); x < width; x += kLanes) {
    Ints samples[kMaxJobChannels];
    SUBBAND_UNROLL
    for (uint32_t c = 0; c < kMaxJobChannels; ++c) samples[c] = c < count ? load<Ints>(sources[c] + x) : Ints(0);
    format_samples(samples, format);
    SUBBAND_UNROLL
    for (uint32_t c = 0; c < kMaxJobChannels; ++c) {
      if (c < count) store(samples[c], destinations[c] + x);
    }
  }
}

auto select_format_function(const OutputFormatJob& format) {
  const bool is_integer = format.encoding == SampleEncoding::integer && !format.converts_fixed_ycbcr;
  const uint32_t count = format.output_job.channel_count;
  if (is_integer && count == 1 && format.transform == ColorTransform::none) return &format_row<1>;
  return is_integer && count == 3 && format.transform == ColorTransform::rgb ? &format_row<3> : &format_row<0>;
}

}  // namespace

void decode_jxr_tile(const JobView& job, const Tile& tile, TileState& state, std::byte* scratch, bool is_first_call,
                     uint32_t end_row) {
  TileDecoder<Ints> decoder{kVlcTables, job, tile, state, *reinterpret_cast<TileScratch*>(scratch)};
  if (is_first_call) decoder.initialize();
  decoder.decode_until(end_row);
}

void reconstruct_jxr_row(const JobView& job, Stage stage, uint32_t row) {
  for (const ComponentView& component : std::span(job.components, job.coding.component_count)) {
    const Box corners = get_stage_grid(job, component, stage);
    const uint32_t rows_per_macroblock =
        stage == Stage::first_overlap ? 1U << component.get_first_level_row_shift() : component.get_block_rows();
    const uint32_t end = row + 1 == job.macroblocks.y.size() ? corners.y.end : (row + 1) * rows_per_macroblock;
    for (uint32_t y = row * rows_per_macroblock; y < std::min(end, corners.y.end); ++y) {
      if (stage == Stage::transform) {
        transform_row(component, corners.x.end, y);
      } else if (stage == Stage::second_overlap) {
        filter_row(job, component, y);
      } else {
        for (uint32_t x = 0; x < corners.x.end; ++x) filter_first_level_corner(job, component, x, y);
      }
    }
  }
}

void store_jxr_rows(const JobView& job, const OutputFormatJob& format, const pixels::OutputDescriptor& destination,
                    Range rows) {
  const auto format_function = select_format_function(format);
  const uint32_t count = format.output_job.channel_count;
  const size_t width = format.output_job.box.x.size();
  ArenaScope arena;
  std::optional<ComponentRowReader> sources[kMaxJobChannels];
  int32_t* formatted[kMaxJobChannels] = {};
  for (uint32_t c = 0; c < count; ++c) {
    sources[c].emplace(job, format, format.sources[c], arena);
    formatted[c] = arena.allocate<int32_t>(width + kRowMargin).data();
  }
  for (uint32_t y = rows.begin; y < rows.end; ++y) {
    const int32_t* lines[kMaxJobChannels] = {};
    for (uint32_t c = 0; c < count; ++c) lines[c] = sources[c]->read_row(y);
    format_function(format, lines, formatted);
    pixels::store_row(destination, reinterpret_cast<const std::byte* const*>(formatted), y);
  }
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(decode_jxr_tile);
HWY_EXPORT(reconstruct_jxr_row);
HWY_EXPORT(store_jxr_rows);

void jxr::decode_tile(const JobView& job, const Tile& tile, TileState& state, std::byte* scratch, bool is_first_call,
                      uint32_t end_row) {
  HWY_DYNAMIC_DISPATCH(decode_jxr_tile)(job, tile, state, scratch, is_first_call, end_row);
}

void jxr::reconstruct_row(const JobView& job, Stage stage, uint32_t row) {
  HWY_DYNAMIC_DISPATCH(reconstruct_jxr_row)(job, stage, row);
}

void jxr::store_rows(const JobView& job, const OutputFormatJob& format, const pixels::OutputDescriptor& store,
                     Range rows) {
  HWY_DYNAMIC_DISPATCH(store_jxr_rows)(job, format, store, rows);
}

}  // namespace subband
#endif
