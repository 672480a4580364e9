#include "encoder/sample_range.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <memory>
#include <span>
#include <utility>

#include "base/thread_pool.h"

namespace subband {
namespace {

constexpr int kMinRangeBits = 8;

struct Axis {
  int64_t Samples::* count;
  int64_t Samples::* stride;
};

// Returns the axes from the innermost in memory to the outermost. Axes of size 1 come last.
std::array<Axis, 3> sort_axes(const Samples& plane) {
  std::array<Axis, 3> axes{{{&Samples::channels, &Samples::channel_stride},
                            {&Samples::width, &Samples::pixel_stride},
                            {&Samples::height, &Samples::row_stride}}};
  std::ranges::sort(axes, {},
                    [&](Axis axis) { return plane.*axis.count == 1 ? INT64_MAX : std::abs(plane.*axis.stride); });
  return axes;
}

// Returns the same samples with the longest runs as rows of one channel.
Samples flatten_axes(const Samples& plane) {
  const auto [inner, middle, outer] = sort_axes(plane);
  Samples flat = plane;
  flat.width = plane.*inner.count;
  flat.pixel_stride = plane.*inner.stride;
  flat.height = plane.*middle.count;
  flat.row_stride = plane.*middle.stride;
  flat.channels = plane.*outer.count;
  flat.channel_stride = plane.*outer.stride;
  if (flat.channels > 1 && flat.row_stride == flat.width * flat.pixel_stride) {
    flat.width *= flat.height;
    flat.height = std::exchange(flat.channels, 1);
    flat.row_stride = flat.channel_stride;
  }
  return flat;
}

void reduce_to_extremes(std::vector<int64_t>& values) {
  std::ranges::sort(values);
  values.erase(std::ranges::unique(values).begin(), values.end());
  if (values.size() > 4) values.erase(values.begin() + 2, values.end() - 2);
}

// Appends the two lowest and two highest values of a run that fits the cache. The loops have no branches, so that the
// compiler vectorizes them.
template <class Sample>
void append_run_extremes(std::span<const Sample> run, std::vector<int64_t>& values) {
  if (run.empty()) return;
  Sample min = run.front();
  Sample max = run.front();
  for (const Sample sample : run) {
    min = std::min(min, sample);
    max = std::max(max, sample);
  }
  values.insert(values.end(), {min, max});
  // Most runs lie between the extremes that are known.
  if (values.size() == 6 && min >= values[1] && max <= values[2]) return;
  Sample second_min = max;
  Sample second_max = min;
  for (const Sample sample : run) {
    const Sample above_min = sample == min ? max : sample;
    const Sample below_max = sample == max ? min : sample;
    second_min = std::min(second_min, above_min);
    second_max = std::max(second_max, below_max);
  }
  values.insert(values.end(), {second_min, second_max});
}

// `first_row` and `end_row` count the rows of all channels of a flattened plane.
template <class Sample>
std::vector<int64_t> find_extremes(const Samples& plane, int64_t first_row, int64_t end_row,
                                   std::optional<ValueRange> no_data) {
  constexpr int64_t kRunLength = 4096;
  std::array<Sample, kRunLength> gathered;  // NOLINT(*-member-init): written before it is read
  std::vector<int64_t> values;
  for (int64_t row = first_row; row < end_row; ++row) {
    const std::byte* const start = static_cast<const std::byte*>(plane.data) + (row % plane.height * plane.row_stride) +
                                   (row / plane.height * plane.channel_stride);
    for (int64_t x = 0; x < plane.width; x += kRunLength) {
      const int64_t length = std::min(kRunLength, plane.width - x);
      std::span run(reinterpret_cast<const Sample*>(start + (x * plane.pixel_stride)), static_cast<size_t>(length));
      if (no_data || plane.pixel_stride != sizeof(Sample)) {
        const ValueRange excluded = no_data.value_or(ValueRange{1, 0});
        size_t count = 0;
        for (int64_t index = x; index < x + length; ++index) {
          const Sample sample = gathered[count] =
              *reinterpret_cast<const Sample*>(start + (index * plane.pixel_stride));
          count += sample < excluded.min || sample > excluded.max ? 1 : 0;
        }
        run = std::span(gathered).first(count);
      }
      append_run_extremes(run, values);
      reduce_to_extremes(values);
    }
  }
  return values;
}

}  // namespace

int get_precision(const Samples& plane) {
  return plane.bits != 0 ? plane.bits : 8 * std::clamp(plane.sample_bytes, 1, 4);
}

int get_precision(const Picture& picture) {
  int precision = 0;
  for (const Samples& plane : picture.planes) precision = std::max(precision, get_precision(plane));
  return precision;
}

std::optional<int> get_declared_range_bits(const Picture& picture, const EncodeOptions& options) {
  const int precision = get_precision(picture);
  if (options.range_bits.value_or(kMeasuredRange) != kMeasuredRange) return std::min(*options.range_bits, precision);
  const bool has_bits = std::ranges::all_of(picture.planes, [](const Samples& plane) { return plane.bits != 0; });
  if (precision <= kMinRangeBits || (has_bits && !options.range_bits)) return precision;
  return std::nullopt;
}

void DeviceAccess::wait_for_input() {
  if (device_ != nullptr) return;
  cuda::Device* const device = context_.select_device({}, Device::Kind::cuda);
  // `download` takes no event, so wait here: `zero` returns only after its event has completed.
  device->zero(device->allocate_scratch(1).get(), 1, device->record_event(stream_));
  device_ = device;
}

void RangeMeter::add_picture(const Picture& picture, size_t threads, const DeviceAccess* device_access) {
  for (const Samples& original : picture.planes) {
    Samples plane = original;
    if (picture.alpha != Alpha::none && &original == &picture.planes.back()) --plane.channels;
    if (std::min({plane.width, plane.height, plane.channels}) == 0) continue;
    if (picture.device.kind == Device::Kind::cuda) {
      add_device_plane(plane, threads, device_access->get_device());
    } else {
      add_host_plane(plane, threads);
    }
  }
}

int RangeMeter::get_range_bits() const {
  if (extremes_.empty()) return kMinRangeBits;
  // Unsigned offsets from the lowest value cannot overflow.
  const auto get_offset = [&](int64_t value) {
    return static_cast<uint64_t>(value) - static_cast<uint64_t>(extremes_.front());
  };
  uint64_t low = 0;
  uint64_t high = get_offset(extremes_.back());
  if (extremes_.size() >= 3) {
    const uint64_t inner_low = get_offset(extremes_[1]);
    const uint64_t inner_high = get_offset(extremes_[extremes_.size() - 2]);
    if (inner_low > inner_high - inner_low) low = inner_low;
    if (high - inner_high > inner_high - inner_low) high = inner_high;
  }
  return std::max(static_cast<int>(std::bit_width(high - low)), kMinRangeBits);
}

void RangeMeter::add_host_plane(const Samples& plane, size_t threads) {
  constexpr int64_t kSamplesPerTask = 1 << 19;
  const Samples flat = flatten_axes(plane);
  const int64_t row_count = flat.height * flat.channels;
  const int64_t rows_per_task = ceil_div(kSamplesPerTask, flat.width);
  std::vector<std::vector<int64_t>> results(ceil_div(row_count, rows_per_task));
  parallel_for(results.size(), threads, [&](size_t task) {
    const int64_t first_row = static_cast<int64_t>(task) * rows_per_task;
    visit_sample_type(flat, [&]<class Sample>(Sample) {
      results[task] = find_extremes<Sample>(flat, first_row, std::min(first_row + rows_per_task, row_count), no_data_);
    });
  });
  for (const std::vector<int64_t>& values : results) extremes_.insert(extremes_.end(), values.begin(), values.end());
  reduce_to_extremes(extremes_);
}

// Downloads the address range that the plane spans, in parts if that is large or mostly gaps.
// NOLINTNEXTLINE(misc-no-recursion): each call halves the plane
void RangeMeter::add_device_plane(const Samples& plane, size_t threads, cuda::Device& device) {
  constexpr int64_t kMaxBytes = 32 << 20;
  constexpr int64_t kMaxGapBytes = 1 << 20;
  int64_t begin = 0;
  int64_t end = plane.sample_bytes;
  std::optional<Axis> outermost;
  for (const Axis axis : sort_axes(plane)) {
    const int64_t distance = (plane.*axis.count - 1) * plane.*axis.stride;
    (distance < 0 ? begin : end) += distance;
    if (distance != 0) outermost = axis;
  }
  const int64_t sample_bytes = plane.width * plane.height * plane.channels * plane.sample_bytes;
  const auto* const data = static_cast<const std::byte*>(plane.data);
  if (outermost && end - begin > std::min(kMaxBytes, (2 * sample_bytes) + kMaxGapBytes)) {
    Samples half = plane;
    half.*outermost->count /= 2;
    add_device_plane(half, threads, device);
    half.data = data + (half.*outermost->count * plane.*outermost->stride);
    half.*outermost->count = plane.*outermost->count - half.*outermost->count;
    return add_device_plane(half, threads, device);
  }
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(end - begin);
  device.download(buffer.get(), data + begin, end - begin, threads);
  Samples downloaded = plane;
  downloaded.data = buffer.get() - begin;
  add_host_plane(downloaded, threads);
}

}  // namespace subband
