// Option conversions that the decoder, encoder and file bindings share, and each binding's entry point.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>

#include "gil.h"
#include "subband/decoder.h"

namespace subband::python {

namespace nb = nanobind;

// `overrides` is None, or maps limit names to values.
Limits to_limits(nb::handle overrides);
SampleType to_sample_type(nb::handle name, const char* parameter_name);
Layout to_layout(nb::handle name);
Backend to_backend(nb::handle name);
// Returns 0, which means all threads, for None.
int to_thread_count(nb::handle count);
// `out` is None or a `subband._tensors.Destination`.
BatchOptions to_batch_options(const Decoder& decoder, Layout layout, nb::handle out, std::optional<uintptr_t> stream);

void bind_image_file(nb::module_& module);
void bind_encoder(nb::module_& module);
void bind_dicom(nb::module_& module);
void bind_files(nb::module_& module);
void bind_transcode_command(nb::module_& module);
void bind_scenes(nb::module_& module);
void bind_frames(nb::module_& module);
void bind_probe(nb::module_& module);

}  // namespace subband::python
