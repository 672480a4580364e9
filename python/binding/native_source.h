#pragma once

#include <nanobind/nanobind.h>

#include "subband/source.h"

namespace subband::python {

// `_core.NativeSource`: a source that the library has made, such as a level of a TiledImage.
struct NativeSource {
  Source source;
  // Keeps alive the Python objects that `source` reads from, since the library's threads cannot release those.
  nanobind::object owner;
};

}  // namespace subband::python
