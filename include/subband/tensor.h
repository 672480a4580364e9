#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "subband/export.h"

namespace subband {

/// No file stores `bfloat16`; only `BatchOptions::dtype` produces it. Only a `RawLayout` describes `float64`.
enum class SampleType : uint8_t { uint8, uint16, int16, uint32, int32, int64, float16, float32, bfloat16, float64 };

/// Returns the enumerator's name, which is also PyTorch's name for the type.
SUBBAND_API std::string_view to_string(SampleType type);

constexpr bool is_float(SampleType type) { return type >= SampleType::float16; }

/// Returns the size of one sample in bytes.
constexpr size_t size_of(SampleType type) {
  switch (type) {
    case SampleType::uint8: return 1;
    case SampleType::uint16:
    case SampleType::int16:
    case SampleType::float16:
    case SampleType::bfloat16: return 2;
    case SampleType::uint32:
    case SampleType::int32:
    case SampleType::float32: return 4;
    case SampleType::int64:
    case SampleType::float64: break;
  }
  return 8;
}

/// A memory location: the host, or the CUDA device with ordinal `index`.
struct Device {
  enum class Kind : uint8_t { cpu, cuda };
  Kind kind = Kind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {.kind = Kind::cuda, .index = index}; }
  bool operator==(const Device&) const = default;
};

enum class Layout : uint8_t { nhwc, nchw };

/// A contiguous array of images in C order. Copies share the samples. For caller-owned memory, `owner` may be null.
struct Tensor {
  void* data = nullptr;
  /// (images, height, width, channels) for `nhwc`, and (images, channels, height, width) for `nchw`.
  std::array<int64_t, 4> shape{};
  SampleType type = SampleType::uint8;
  Layout layout = Layout::nhwc;
  Device device;
  /// Keeps `data` alive, even after the decoder is destroyed. Released device memory is reused only after all work
  /// that is queued on the device has finished.
  std::shared_ptr<void> owner;

  [[nodiscard]] int64_t images() const { return shape[0]; }
  [[nodiscard]] int64_t height() const { return shape[layout == Layout::nhwc ? 1 : 2]; }
  [[nodiscard]] int64_t width() const { return shape[layout == Layout::nhwc ? 2 : 3]; }
  [[nodiscard]] int64_t channels() const { return shape[layout == Layout::nhwc ? 3 : 1]; }
  [[nodiscard]] size_t image_bytes() const {
    return static_cast<size_t>(shape[1] * shape[2] * shape[3]) * size_of(type);
  }
  [[nodiscard]] size_t bytes() const { return static_cast<size_t>(shape[0]) * image_bytes(); }
};

}  // namespace subband
