#include "codecs/jpeg/cpu/pixel_writer.h"

#include <algorithm>
#include <cstring>

#include "base/thread_pool.h"
#include "codecs/jpeg/sample_arithmetic.h"
#include "pixels/store.h"

namespace subband::jpeg {
namespace {

// Up to this width, the calls for each row take longer than gathering its samples one by one.
constexpr uint32_t kMaxNarrowWidth = 8;

bool is_subsampled(const Sampling& sampling) { return sampling.subsampling_x * sampling.subsampling_y != 1; }

bool is_interpolated_horizontally(const Sampling& sampling) {
  return sampling.is_interpolated && sampling.subsampling_x == 2;
}

std::optional<ChromaUpsampling> select_chroma_upsampling(const DecodeJob& job, std::span<const Sampling> samplings) {
  const Sampling& cb = samplings[1];
  const Sampling& cr = samplings[2];
  if (is_subsampled(samplings[0]) || cb.subsampling_x != cr.subsampling_x || cb.subsampling_y != cr.subsampling_y)
    return std::nullopt;
  if (!is_subsampled(cb)) return ChromaUpsampling::none;
  if (!cb.is_interpolated || cb.subsampling_x != 2 || job.color_transform == ColorTransform::none) return std::nullopt;
  return cb.subsampling_y == 2 ? ChromaUpsampling::horizontal_and_vertical : ChromaUpsampling::horizontal;
}

template <uint32_t kSubsampling, class Sample>
void replicate_samples(const Sample* __restrict samples, size_t count, Sample* __restrict pixels) {
  for (size_t i = 0; i < count; ++i) {
    for (size_t j = 0; j < kSubsampling; ++j) pixels[(i * kSubsampling) + j] = samples[i];
  }
}

// `upsample` for a run of pixels, in a form that the compiler vectorizes. `buffer` needs 8 samples more than `columns`
// has. Returns the address of the first pixel's value.
template <class Sample>
const Sample* upsample_row(const SamplePlane& plane, const Sampling& sampling, Range columns, uint32_t y,
                           Sample* __restrict buffer) {
  const uint32_t first = columns.begin / sampling.subsampling_x;
  const size_t count = ceil_div<uint32_t>(columns.end, sampling.subsampling_x) - first;
  const auto* const near = reinterpret_cast<const Sample*>(plane.get_address(first, y / sampling.subsampling_y));
  if (!sampling.is_interpolated) {
    if (sampling.subsampling_x == 1) return near;
    if (sampling.subsampling_x == 2) replicate_samples<2>(near, count, buffer);
    if (sampling.subsampling_x == 3) replicate_samples<3>(near, count, buffer);
    if (sampling.subsampling_x == 4) replicate_samples<4>(near, count, buffer);
    return buffer + (columns.begin % sampling.subsampling_x);
  }
  const bool is_vertical = sampling.subsampling_y == 2;
  const auto* const far =
      is_vertical ? reinterpret_cast<const Sample*>(plane.get_address(first, get_neighbor_index(y, sampling.height)))
                  : near;
  // Interpolated samples have at most 12 bits, so every sum fits in 16.
  const auto get_sum = [&](ptrdiff_t i) { return static_cast<uint16_t>((3 * near[i]) + far[i]); };
  if (sampling.subsampling_x == 1) {
    for (size_t i = 0; i < count; ++i) buffer[i] = static_cast<uint16_t>(get_sum(i) + 1 + (y % 2)) >> 2;
    return buffer;
  }
  const uint16_t even_bias = is_vertical ? 8 : 4;
  const uint16_t odd_bias = is_vertical ? 7 : 8;
  for (ptrdiff_t i = 0; std::cmp_less(i, count); ++i) {
    buffer[2 * i] = static_cast<uint16_t>((3 * get_sum(i)) + get_sum(i - 1) + even_bias) >> 4;
    buffer[(2 * i) + 1] = static_cast<uint16_t>((3 * get_sum(i)) + get_sum(i + 1) + odd_bias) >> 4;
  }
  return buffer + (columns.begin % 2);
}

// `upsample` for the pixels of a narrow `box`, which it writes to `buffer` in raster order. Returns `buffer`.
template <class Sample>
const Sample* upsample_columns(const SamplePlane plane, const Sampling sampling, Box box, Sample* __restrict buffer) {
  const auto get_sample = [&](uint32_t x, uint32_t y) -> int32_t {
    return *reinterpret_cast<const Sample*>(plane.get_address(x, y));
  };
  const size_t width = box.x.size();
  for (uint32_t x = box.x.begin; x < box.x.end; ++x) {
    Sample* const column = buffer + (x - box.x.begin);
    if (sampling.is_interpolated) {
      for (uint32_t i = 0; i < box.y.size(); ++i)
        column[i * width] = static_cast<Sample>(upsample(sampling, x, box.y.begin + i, get_sample));
      continue;
    }
    // Each phase takes every `subsampling_y`-th pixel row, so the inner loop needs no division.
    const uint32_t sample_x = x / sampling.subsampling_x;
    for (uint32_t phase = 0; phase < sampling.subsampling_y; ++phase) {
      uint32_t sample_y = (box.y.begin + phase) / sampling.subsampling_y;
      for (uint32_t i = phase; i < box.y.size(); i += sampling.subsampling_y)
        column[i * width] = static_cast<Sample>(get_sample(sample_x, sample_y++));
    }
  }
  return buffer;
}

// Row `c` of `converted` starts at `c * stride`.
template <ColorTransform kTransform, class Sample>
void convert_row(const Sample* const* rows, size_t width, uint32_t precision, Sample* __restrict converted,
                 size_t stride) {
  constexpr size_t kCount = kTransform == ColorTransform::ycbcr_to_rgb ? 3 : 4;
  const Sample* sources[kCount];
  std::copy_n(rows, kCount, sources);
  for (size_t x = 0; x < width; ++x) {
    int32_t samples[kMaxComponents] = {};
    for (size_t c = 0; c < kCount; ++c) samples[c] = sources[c][x];
    convert_color(kTransform, sizeof(Sample) == 1 ? 8 : precision, samples);
    for (size_t c = 0; c < kCount; ++c) converted[(c * stride) + x] = static_cast<Sample>(samples[c]);
  }
}

template <class Output, size_t kCount, class Sample>
void interleave_samples(const Sample* const* rows, size_t width, std::byte* __restrict destination) {
  const Sample* sources[kCount];
  std::copy_n(rows, kCount, sources);
  for (size_t x = 0; x < width; ++x) {
    for (size_t c = 0; c < kCount; ++c) {
      const auto value = static_cast<Output>(sources[c][x]);
      std::memcpy(destination + (((x * kCount) + c) * sizeof value), &value, sizeof value);
    }
  }
}

template <class Output, class Sample>
void interleave_samples(std::span<const Sample* const> rows, size_t width, std::byte* destination) {
  switch (rows.size()) {
    case 1: return interleave_samples<Output, 1>(rows.data(), width, destination);
    case 2: return interleave_samples<Output, 2>(rows.data(), width, destination);
    case 3: return interleave_samples<Output, 3>(rows.data(), width, destination);
    default: return interleave_samples<Output, 4>(rows.data(), width, destination);
  }
}

// Stores one row of each channel of `output`.
template <class Sample>
void store_channels(std::span<const Sample* const> rows, const PixelView& output, Range columns, uint32_t y) {
  const size_t sample_bytes = output.sample_bytes;
  if (output.conversions == nullptr && output.pixel_stride == rows.size() * sample_bytes &&
      (rows.size() == 1 || output.channel_stride == sample_bytes)) {
    std::byte* const destination = output.get_address(columns.begin, y, 0);
    return sample_bytes == 1 ? interleave_samples<uint8_t>(rows, columns.size(), destination)
                             : interleave_samples<uint16_t>(rows, columns.size(), destination);
  }
  for (uint32_t c = 0; c < rows.size(); ++c) {
    PixelView channel = output;
    channel.data = output.get_address(output.x, output.y, c);
    if (channel.conversions != nullptr) channel.conversions += c;
    if constexpr (sizeof(Sample) == 1) {
      pixels::store_uint8_row(rows[c], 1, channel, columns, y);
    } else {
      pixels::store_uint16_row(rows[c], channel, columns, y);
    }
  }
}

// Completes `row` for the pixels `columns` of row `y`, and writes it. `buffer` serves outputs of other types or
// layouts.
void store_color_row(ColorRow& row, const PixelView& output, Range columns, uint32_t y, uint8_t* buffer) {
  const bool is_interleaved = output.pixel_stride == 3 && output.channel_stride == 1;
  const bool is_planar = output.pixel_stride == 1 && output.channel_stride != 1;
  const bool is_direct = output.sample_bytes == 1 && (is_interleaved || is_planar);
  row.destination = is_direct ? reinterpret_cast<uint8_t*>(output.get_address(columns.begin, y, 0)) : buffer;
  row.channel_stride = is_direct ? static_cast<ptrdiff_t>(output.channel_stride) : 1;
  row.width = columns.size();
  row.parity = columns.begin % 2;
  write_color_row(row);
  if (!is_direct) pixels::store_uint8_row(buffer, 3, output, columns, y);
}

}  // namespace

SamplePlane::SamplePlane(Box box, uint32_t sample_bytes, uint32_t max_row_count, ArenaScope& arena)
    : stride(round_up<size_t>((size_t{box.x.size()} + 2) * sample_bytes, 32)),
      box(box),
      row_mask(max_row_count < box.y.size() ? max_row_count - 1 : UINT32_MAX),
      sample_bytes(sample_bytes) {
  data = arena.allocate<std::byte>((stride * std::min(max_row_count, box.y.size())) + (2 * kRowMargin)).data() +
         kRowMargin;
}

void SamplePlane::fill_row(uint32_t y, uint32_t value) const {
  std::byte* const row = get_address(box.x.begin, y);
  if (sample_bytes == 1) {
    std::memset(row, static_cast<int>(value), box.x.size());
  } else {
    std::fill_n(reinterpret_cast<uint16_t*>(row), box.x.size(), static_cast<uint16_t>(value));
  }
}

PixelWriter::PixelWriter(const DecodeJob& job, std::span<const PixelView> outputs)
    : job_(job), outputs_(outputs), next_row_(job.region.y.begin) {
  for (uint32_t c = 0; c < job.component_count; ++c) samplings_[c] = job.compute_sampling(c);
  if (!job.has_pixel_output()) return;
  const uint32_t width = job.region.x.size();
  has_narrow_rows_ = width <= kMaxNarrowWidth && outputs[0].row_stride == width * outputs[0].pixel_stride &&
                     std::ranges::none_of(samplings_, is_interpolated_horizontally);
  if (!has_narrow_rows_ && job.component_count == 3 && get_sample_bytes() == 1)
    chroma_upsampling_ = select_chroma_upsampling(job, samplings_);
}

void PixelWriter::write_rows_above(uint32_t end_row) {
  // Interpolation needs one row of samples below.
  const Range rows = intersect({next_row_, std::max(end_row, 1U) - 1}, job_.region.y);
  if (rows.empty()) return;
  extend_edges(rows, 1);
  write_rows(rows);
  next_row_ = rows.end;
}

void PixelWriter::write_remaining_rows(size_t thread_count) {
  constexpr uint32_t kPixelsPerTask = 1 << 17;
  const Range rows{next_row_, job_.region.y.end};
  extend_edges(rows, 1);
  const uint32_t rows_per_task = ceil_div(kPixelsPerTask, job_.region.x.size());
  parallel_for(ceil_div(rows.size(), rows_per_task), thread_count, [&](size_t task) {
    const auto begin = static_cast<uint32_t>(rows.begin + (task * rows_per_task));
    write_rows({begin, std::min(begin + rows_per_task, rows.end)});
  });
  next_row_ = rows.end;
}

void PixelWriter::begin_concurrent_writes(Range mcu_rows, uint32_t mcu_height) {
  mcu_rows_ = mcu_rows;
  mcu_height_ = mcu_height;
  has_finished_neighbor_ = std::vector<std::atomic<bool>>(mcu_rows.size() + 1);
  has_finished_neighbor_.front() = has_finished_neighbor_.back() = true;
  next_row_ = job_.region.y.end;
}

void PixelWriter::write_mcu_row(uint32_t mcu_row) {
  const auto write_visible_rows = [&](uint32_t begin, uint32_t end) {
    if (const Range rows = intersect({begin, end}, job_.region.y); !rows.empty()) write_rows(rows);
  };
  // Interpolation makes the pixel row on either side of a boundary depend on both MCU rows.
  const uint32_t top_row_count = mcu_height_ > 1 ? 1 : 0;
  const Range rows{mcu_row * mcu_height_, (mcu_row + 1) * mcu_height_};
  extend_edges(rows, 0);
  write_visible_rows(rows.begin + top_row_count, rows.end - 1);
  for (const uint32_t boundary : {mcu_row, mcu_row + 1}) {
    const uint32_t y = boundary * mcu_height_;
    if (has_finished_neighbor_[boundary - mcu_rows_.begin].exchange(true))
      write_visible_rows(std::max(y, 1U) - 1, y + top_row_count);
  }
}

// Repeats the samples at the image's left and right edges, so that interpolation needs no special case. It covers the
// pixel `rows`, and `margin` more on either side in a component that is interpolated vertically.
void PixelWriter::extend_edges(Range rows, uint32_t margin) const {
  for (uint32_t c = 0; c < job_.component_count && !rows.empty(); ++c) {
    const Sampling& sampling = samplings_[c];
    const SamplePlane plane = planes[c];
    if (!is_interpolated_horizontally(sampling)) continue;
    Range sample_rows = rows;
    if (sampling.subsampling_y == 2)
      sample_rows = {(std::max(rows.begin, margin) - margin) / 2,
                     std::min((rows.end + margin + 1) / 2, sampling.height)};
    const auto copy_sample = [is_wide = plane.sample_bytes == 2](std::byte* source, ptrdiff_t direction) {
      is_wide ? std::memcpy(source + (2 * direction), source, 2) : std::memcpy(source + direction, source, 1);
    };
    for (uint32_t y = sample_rows.begin; y < sample_rows.end; ++y) {
      if (plane.box.x.begin == 0) copy_sample(plane.get_address(0, y), -1);
      if (plane.box.x.end >= sampling.width) copy_sample(plane.get_address(sampling.width - 1, y), 1);
    }
  }
}

void PixelWriter::write_rows(Range rows) const {
  if (chroma_upsampling_) return write_color_rows(rows);
  get_sample_bytes() == 1 ? write_general_rows<uint8_t>(rows) : write_general_rows<uint16_t>(rows);
}

void PixelWriter::write_color_rows(Range rows) const {
  const Range columns = job_.region.x;
  const Sampling& chroma = samplings_[1];
  const uint32_t chroma_x = columns.begin / chroma.subsampling_x;
  const bool is_vertical = chroma.subsampling_y == 2;
  ArenaScope arena;
  uint8_t* const buffer = arena.allocate<uint8_t>((size_t{3} * columns.size()) + kRowMargin).data();
  ColorRow row{};
  row.upsampling = *chroma_upsampling_;
  row.converts_to_rgb = job_.color_transform != ColorTransform::none;
  for (uint32_t y = rows.begin; y < rows.end; ++y) {
    row.luma = reinterpret_cast<const uint8_t*>(planes[0].get_address(columns.begin, y));
    const uint32_t near_y = is_vertical ? y / 2 : y;
    const uint32_t far_y = is_vertical ? get_neighbor_index(y, chroma.height) : y;
    for (size_t c = 0; c < 2; ++c) {
      row.chroma[c] = reinterpret_cast<const uint8_t*>(planes[c + 1].get_address(chroma_x, near_y));
      row.far_chroma[c] = reinterpret_cast<const uint8_t*>(planes[c + 1].get_address(chroma_x, far_y));
    }
    store_color_row(row, outputs_[0], columns, y, buffer);
  }
}

template <class Sample>
void PixelWriter::write_general_rows(Range rows) const {
  const uint32_t count = job_.component_count;
  if (!job_.has_pixel_output()) {
    for (uint32_t c = 0; c < count; ++c) {
      const Range columns = job_.get_component_region(c).x;
      const uint32_t subsampling = job_.components[c].subsampling_y;
      for (uint32_t y = ceil_div(rows.begin, subsampling); y < ceil_div(rows.end, subsampling) && !columns.empty();
           ++y) {
        const auto* const row = reinterpret_cast<const Sample*>(planes[c].get_address(columns.begin, y));
        store_channels<Sample>({&row, 1}, outputs_[c], columns, y);
      }
    }
    return;
  }
  const Range columns = job_.region.x;
  // Contiguous narrow rows are converted and stored as one row.
  const uint32_t step = has_narrow_rows_ ? rows.size() : 1;
  const Range output_columns{columns.begin, columns.begin + (step * columns.size())};
  const size_t stride = output_columns.size() + kRowMargin;
  ArenaScope arena;
  Sample* const upsampled = arena.allocate<Sample>(kMaxComponents * stride).data();
  Sample* const converted = arena.allocate<Sample>(kMaxComponents * stride).data();
  const Sample* channels[kMaxComponents] = {};
  for (uint32_t y = rows.begin; y < rows.end; y += step) {
    for (uint32_t c = 0; c < count; ++c) {
      Sample* const buffer = upsampled + (c * stride);
      channels[c] = has_narrow_rows_ ? upsample_columns(planes[c], samplings_[c], {columns, rows}, buffer)
                                     : upsample_row(planes[c], samplings_[c], columns, y, buffer);
    }
    if constexpr (sizeof(Sample) == 1) {
      if (count == 3) {
        ColorRow row{};
        row.luma = channels[0];
        for (size_t c = 0; c < 2; ++c) row.chroma[c] = row.far_chroma[c] = channels[c + 1];
        row.converts_to_rgb = job_.color_transform != ColorTransform::none;
        store_color_row(row, outputs_[0], output_columns, y, converted);
        continue;
      }
    }
    if (job_.color_transform != ColorTransform::none) {
      using enum ColorTransform;
      const auto convert = job_.color_transform == ycbcr_to_rgb  ? convert_row<ycbcr_to_rgb, Sample>
                           : job_.color_transform == invert_cmyk ? convert_row<invert_cmyk, Sample>
                                                                 : convert_row<ycck_to_cmyk, Sample>;
      convert(channels, output_columns.size(), job_.precision, converted, stride);
      for (uint32_t c = 0; c < (job_.color_transform == ycbcr_to_rgb ? 3 : 4); ++c)
        channels[c] = converted + (c * stride);
    }
    store_channels<Sample>({channels, count}, outputs_[0], output_columns, y);
  }
}

}  // namespace subband::jpeg
