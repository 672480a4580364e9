// Converts the `size`, `resample`, `srgb`, `rescale` and `window` fields of a `subband.Item`.
#pragma once

#include <nanobind/nanobind.h>

#include "subband/processing.h"

namespace subband::python {

namespace nb = nanobind;

inline constexpr int kProcessingFieldCount = 5;

// `item` is a tuple that has those fields, in that order, from `first_index` on.
Processing to_processing(nb::handle item, int first_index);

}  // namespace subband::python
