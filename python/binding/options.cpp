#include "options.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>

#include "base/limit_names.h"
#include "sources.h"

namespace subband::python {

SampleType to_sample_type(nb::handle name, const char* parameter_name) {
  return to_choice<SampleType>(name, parameter_name,
                               {{"uint8", SampleType::uint8},
                                {"uint16", SampleType::uint16},
                                {"int16", SampleType::int16},
                                {"uint32", SampleType::uint32},
                                {"int32", SampleType::int32},
                                {"int64", SampleType::int64},
                                {"float16", SampleType::float16},
                                {"float32", SampleType::float32},
                                {"bfloat16", SampleType::bfloat16},
                                {"float64", SampleType::float64}});
}

Limits to_limits(nb::handle overrides) {
  Limits limits;
  if (overrides.is_none()) return limits;
  if (!nb::hasattr(overrides, "keys"))
    fail(ErrorCode::invalid_argument, "limits must map names to numbers, not be a {}", get_type_name(overrides));
  for (const nb::handle name : overrides) {
    set_limit(limits, nb::str(name).c_str(), to_integer<uint64_t>(nb::object(overrides[name]), "a limit"));
  }
  return limits;
}

BatchOptions to_batch_options(const Decoder& decoder, Layout layout, nb::handle out, std::optional<uintptr_t> stream) {
  BatchOptions options;
  options.layout = layout;
  if (stream) options.stream = reinterpret_cast<void*>(*stream);
  if (out.is_none()) return options;
  if (!out[3].is_none()) options.dtype = to_sample_type(out[3], "dtype");
  options.mean = nb::cast<std::vector<float>>(out[4]);
  options.std = nb::cast<std::vector<float>>(out[5]);
  if (out[0].is_none()) return options;
  Tensor& tensor = options.out.emplace();
  tensor.data = reinterpret_cast<void*>(nb::cast<uintptr_t>(out[0]));
  tensor.shape = nb::cast<std::array<int64_t, 4>>(out[1]);
  tensor.type = to_sample_type(out[2], "the dtype of out");
  tensor.layout = layout;
  tensor.device = decoder.options().device;
  return options;
}

Layout to_layout(nb::handle name) {
  return to_choice<Layout>(name, "layout", {{"nhwc", Layout::nhwc}, {"nchw", Layout::nchw}});
}

Backend to_backend(nb::handle name) {
  return to_choice<Backend>(
      name, "backend",
      {{"auto", Backend::automatic}, {"cpu", Backend::cpu}, {"cuda", Backend::cuda}, {"metal", Backend::metal}});
}

int to_thread_count(nb::handle count) {
  if (count.is_none()) return 0;
  const int thread_count = to_integer<int>(count, "threads");
  if (thread_count < 1)
    fail(ErrorCode::invalid_argument, "threads must be at least 1, or None for all, not {}", thread_count);
  return thread_count;
}

}  // namespace subband::python
