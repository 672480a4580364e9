// The conversions that subband._core.Encoder shares with the frame transcoder's functions.
#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

#include "subband/encoder.h"

namespace subband::python {

Coder to_coder(nanobind::handle choice_name, std::string_view parameter_name);

// `plane` is a NumPy array of integers, or an entry of `subband._pictures.ImageSequence.planes`. The result points into
// it.
Samples to_samples(nanobind::handle plane, bool is_planar);

// Returns a read-only memoryview that shares ownership of `bytes`.
nanobind::object to_memoryview(const Bytes& bytes);

}  // namespace subband::python
