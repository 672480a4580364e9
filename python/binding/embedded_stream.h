// The functions of subband/embedded_stream.h, for the container readers and the converter.
#pragma once

#include <nanobind/nanobind.h>

#include "subband/embedded_stream.h"

namespace subband::python {

// `name` is the name of an enumerator.
ContainerColor to_container_color(nanobind::handle name);

void bind_embedded_stream(nanobind::module_& module);

}  // namespace subband::python
