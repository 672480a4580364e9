#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

namespace subband {

/// A size in pixels.
struct Size {
  int64_t width = 0;
  int64_t height = 0;
  bool operator==(const Size&) const = default;
};

/// Pillow's resampling filters. Their support widens with the reduction factor, except for `nearest`.
enum class Resample : uint8_t { nearest, box, bilinear, bicubic, lanczos };

/// A Modality LUT or VOI LUT (DICOM PS3.3 C.11.1.1). Inputs beyond either end map to the entry at that end.
struct LookupTable {
  /// The input that maps to the first entry.
  int32_t first_input = 0;
  /// 1 to 65536 entries.
  std::vector<uint16_t> entries;
  /// The bit depth of the entries, 1 to 16. A VOI LUT's entries are divided by 2^bits - 1.
  int bits = 16;
};

/// Maps stored samples to modality values (DICOM PS3.3 C.11.1): `sample * slope + intercept`.
struct Rescale {
  double slope = 1;
  double intercept = 0;
  /// If set, it replaces `slope` and `intercept`.
  std::shared_ptr<const LookupTable> table = {};
};

/// DICOM's VOI LUT Function (PS3.3 C.11.2.1.2 and C.11.2.1.3).
enum class WindowFunction : uint8_t { linear, linear_exact, sigmoid };

/// Maps values to the range 0 to 1.
struct Window {
  double center = 0;
  /// At least 1 for `linear`, and above 0 for the other functions.
  double width = 0;
  WindowFunction function = WindowFunction::linear;
  /// Whether the result is subtracted from 1, as MONOCHROME1 requires.
  bool is_inverted = false;
  /// If set, it replaces `center`, `width` and `function`. Its input is rounded to the nearest integer.
  std::shared_ptr<const LookupTable> table = {};
};

/// Operations on the decoded pixels of one item. They apply in the order `rescale`, `window`, `size`, `srgb`, and
/// before `BatchOptions::mean` and `std`. All backends give identical results.
struct Processing {
  /// The size of the result, 1 to 2^24 pixels on each axis. `uint8` samples equal those of `Image.resize` in Pillow
  /// 13. Other types are filtered in `float`; integers are then rounded, and overshoot is clamped to their bit depth.
  std::optional<Size> size = {};
  Resample resample = Resample::bilinear;
  /// Whether to convert RGB to sRGB through `Info::icc`. It has no effect on an image without an RGB profile.
  bool srgb = false;
  /// With either of these, the result has `BatchOptions::dtype`, else the type of `out`, else `float32`.
  std::optional<Rescale> rescale = {};
  std::optional<Window> window = {};

  /// Whether no operation is requested.
  [[nodiscard]] bool empty() const { return !size && !srgb && !rescale && !window; }
};

}  // namespace subband
