// Converts a `subband._containers.tile_map.TileMap` to the library's type.
#pragma once

#include <nanobind/nanobind.h>

#include "subband/tiled_image.h"

namespace subband::python {

// The result has no sources. `tile_map.codings` must outlive it, since its decompressors hold no reference.
TileMap to_tile_map(nanobind::handle tile_map);

}  // namespace subband::python
