// Conversions between the structs and constants of subband.h and the C++ API.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "base/fail.h"
#include "subband.h"
#include "subband/decoder.h"
#include "subband/encoder.h"

namespace subband::c {

// Element i of each array has the value i + 1 in subband.h. Those values are ABI, whereas the C++ ones may change.
constexpr auto get_abi_values(ErrorCode) {
  using enum ErrorCode;
  return std::array{invalid_data,        truncated,
                    unsupported,         limit_exceeded,
                    invalid_argument,    io,
                    out_of_memory,       backend_unavailable,
                    unsupported_backend, resident_output_requires_cuda,
                    device_failure};
}
constexpr auto get_abi_values(Device::Kind) {
  using enum Device::Kind;
  return std::array{cpu, cuda};
}
constexpr auto get_abi_values(Backend) {
  using enum Backend;
  return std::array{cpu, cuda};
}
constexpr auto get_abi_values(Layout) {
  using enum Layout;
  return std::array{nhwc, nchw};
}
constexpr auto get_abi_values(SampleType) {
  using enum SampleType;
  return std::array{uint8, uint16, int16, uint32, int32, int64, float16, float32, bfloat16};
}
constexpr auto get_abi_values(Format) {
  using enum Format;
  return std::array{j2k, jp2, jph, jxr, jpeg};
}
constexpr auto get_abi_values(Coder) {
  using enum Coder;
  return std::array{ht, classic, mixed, jxr, jpeg};
}
constexpr auto get_abi_values(ColorSpace) {
  using enum ColorSpace;
  return std::array{gray, rgb, ycbcr, cmyk, lab};
}
constexpr auto get_abi_values(Alpha) {
  using enum Alpha;
  return std::array{straight, premultiplied};
}
constexpr auto get_abi_values(Color) {
  using enum Color;
  return std::array{stored, ycbcr, rgb};
}
constexpr auto get_abi_values(Resample) {
  using enum Resample;
  return std::array{nearest, box, bilinear, bicubic, lanczos};
}
constexpr auto get_abi_values(WindowFunction) {
  using enum WindowFunction;
  return std::array{linear, linear_exact, sigmoid};
}
// The value n corresponds to the flag 1 << (n - 1).
constexpr auto get_abi_values(Loss) {
  using enum Loss;
  return std::array{metadata, marker_segments, trailing_data};
}

// Returns 0 for an enumerator that subband.h lacks, such as `Alpha::none`.
template <class Enum>
int32_t to_abi_value(Enum value) {
  const auto values = get_abi_values(value);
  const auto found = std::ranges::find(values, value);
  return found == values.end() ? 0 : static_cast<int32_t>(found - values.begin()) + 1;
}

template <class T>
T& require_non_null(T* pointer, const char* name) {
  if (pointer == nullptr) fail(ErrorCode::invalid_argument, "`{}` is null", name);
  return *pointer;
}

// Each throws `invalid_argument` for a wrong struct size, a null array or an unknown constant.
DecoderOptions convert_decoder_options(const subband_options* input);
BatchOptions convert_batch_options(const subband_decode_options* input, Device device);
EncodeOptions convert_encode_options(const subband_encode_options* input);
TranscodeOptions convert_transcode_options(const subband_transcode_options* input);
std::vector<Item> convert_items(const subband_item* input, size_t count);
std::vector<Picture> convert_pictures(const subband_picture* input, size_t count, Device device);

}  // namespace subband::c
