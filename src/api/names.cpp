// The names of the public enumerators.
#include <array>

#include "subband/batch.h"
#include "subband/encoder.h"
#include "subband/error.h"
#include "subband/info.h"
#include "subband/tensor.h"

namespace subband {
namespace {

template <class Enum, class... Names>
std::string_view get_name(Enum value, Names... names) {
  return std::array{names...}.at(static_cast<size_t>(value));
}

}  // namespace

std::string_view to_string(ErrorCode code) {
  return get_name(code, "invalid_data", "truncated", "unsupported", "limit_exceeded", "invalid_argument", "io",
                  "out_of_memory", "backend_unavailable", "unsupported_backend", "resident_output_requires_cuda",
                  "device_failure");
}

std::string_view to_string(SampleType type) {
  return get_name(type, "uint8", "uint16", "int16", "uint32", "int32", "int64", "float16", "float32", "bfloat16",
                  "float64");
}
std::string_view to_string(Backend backend) { return get_name(backend, "auto", "cpu", "cuda", "metal"); }
std::string_view to_string(Format format) { return get_name(format, "j2k", "jp2", "jph", "jxr", "jpeg", "raw"); }
std::string_view to_string(Coder coder) { return get_name(coder, "ht", "classic", "mixed", "jxr", "jpeg", "raw"); }
std::string_view to_string(TranscodeMethod method) {
  return get_name(method, "rewrapped", "blocks", "coefficients", "samples");
}
std::string_view to_string(Loss loss) { return get_name(loss, "metadata", "marker_segments", "trailing_data"); }
std::string_view describe_loss(Loss loss) {
  return get_name(loss, "the copy lacks metadata of the source", "the copy lacks marker segments of the source",
                  "the copy lacks the data after the end of the source's image");
}
std::string_view to_string(ColorSpace space) {
  return get_name(space, "unknown", "gray", "rgb", "ycbcr", "cmyk", "lab");
}

}  // namespace subband
