#include "transcode/psnr.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <vector>

#include "base/fail.h"
#include "codecs/j2k/writer/encode_parameters.h"
#include "runtime/errors.h"

namespace subband {
namespace {

double get_peak(int bits) { return std::ldexp(1, bits) - 1; }

}  // namespace

void load_row(const Samples& plane, int64_t y, int64_t channel, std::vector<int64_t>& row) {
  const auto* const start =
      static_cast<const std::byte*>(plane.data) + (y * plane.row_stride) + (channel * plane.channel_stride);
  row.resize(plane.width);
  visit_sample_type(plane, [&]<class Sample>(Sample) {
    for (int64_t x = 0; x < plane.width; ++x) {
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8_t is a sample type.
      row[x] = *reinterpret_cast<const Sample*>(start + (x * plane.pixel_stride));
    }
  });
}

void ErrorMeter::add_pictures(const Picture& source, const Picture& copy) {
  const auto get_shape = [](const Samples& plane) { return std::tuple(plane.width, plane.height, plane.channels); };
  if (source.planes.size() != copy.planes.size())
    fail(ErrorCode::invalid_argument, "the source has {} planes, but the copy has {}", source.planes.size(),
         copy.planes.size());
  if (const auto [expected, actual] = std::ranges::mismatch(source.planes, copy.planes, {}, get_shape, get_shape);
      expected != source.planes.end()) {
    fail(ErrorCode::invalid_argument, "plane {} has the shape ({}, {}, {}) in the source, but ({}, {}, {}) in the copy",
         expected - source.planes.begin(), expected->height, expected->width, expected->channels, actual->height,
         actual->width, actual->channels);
  }
  precision_ = subband::get_precision(source);
  declared_range_bits_ = get_declared_range_bits(source, options_);
  if (!declared_range_bits_) range_meter_.add_picture(source, 1);
  const ValueRange excluded = options_.no_data.value_or(ValueRange{1, 0});
  std::vector<int64_t> expected;
  std::vector<int64_t> actual;
  for (size_t index = 0; index < source.planes.size(); ++index) {
    const Samples& plane = source.planes[index];
    double plane_error = 0;
    for (int64_t row = 0; row < plane.height * plane.channels; ++row) {
      load_row(plane, row / plane.channels, row % plane.channels, expected);
      load_row(copy.planes[index], row / plane.channels, row % plane.channels, actual);
      for (size_t x = 0; x < expected.size(); ++x) {
        if (expected[x] >= excluded.min && expected[x] <= excluded.max) continue;
        const double error = static_cast<double>(actual[x]) - static_cast<double>(expected[x]);
        plane_error += error * error;
        ++sample_count_;
      }
    }
    // The quantizer step of a plane is proportional to its own precision.
    const double scale = get_peak(precision_) / get_peak(subband::get_precision(plane));
    squared_error_ += plane_error * scale * scale;
  }
}

int ErrorMeter::get_range_bits() const {
  return std::min(declared_range_bits_.value_or(range_meter_.get_range_bits()), precision_);
}

double ErrorMeter::get_rms_error() const {
  return sample_count_ == 0 ? 0 : std::sqrt(squared_error_ / static_cast<double>(sample_count_));
}

// The quantizer changes no coefficient by more than one step. The factor covers the color transform, and the addends
// cover the rounding to float and to integers.
double ErrorMeter::get_max_rms_error(double quality) const {
  const double step = j2k::get_quality_step(quality, get_range_bits(), precision_);
  return std::ldexp((2 * step) + 0x1p-18, precision_) + 1;
}

double ErrorMeter::get_psnr() const {
  return squared_error_ == 0 ? HUGE_VAL : 20 * std::log10(get_peak(get_range_bits()) / get_rms_error());
}

double compute_psnr(const Picture& source, const Picture& copy, const EncodeOptions& options) try {
  for (const Picture* picture : {&source, &copy}) {
    if (picture->device.kind != Device::Kind::cpu)
      fail(ErrorCode::invalid_argument, "compute_psnr requires pictures on the host, not on cuda:{}",
           picture->device.index);
    for (const Samples& plane : picture->planes) {
      const int bytes = plane.sample_bytes;
      if (plane.data == nullptr || std::min({plane.width, plane.height, plane.channels}) <= 0 ||
          (bytes != 1 && bytes != 2 && bytes != 4 && bytes != 8)) {
        fail(ErrorCode::invalid_argument,
             "a plane of {} x {} x {} samples is empty, or its sample_bytes {} is not 1, 2, 4 or 8", plane.width,
             plane.height, plane.channels, bytes);
      }
    }
  }
  ErrorMeter meter(options);
  meter.add_pictures(source, copy);
  return meter.get_psnr();
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

}  // namespace subband
