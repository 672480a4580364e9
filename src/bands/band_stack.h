// Presents images of different resolutions, such as the bands of a satellite scene, as the channels of one image.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "subband/request.h"
#include "subband/source.h"

namespace subband::bands {

// Maps a coordinate along one axis to another grid. Integer coordinates are the edges of pixels.
struct AxisTransform {
  double scale = 1;
  double offset = 0;
};

// One resolution of a band: `source` decoded with `reduce`. The source covers the band's whole extent.
struct BandLevel {
  Source source;
  int reduce = 0;
};

struct Band {
  // It starts the band's errors and warnings.
  std::string name;
  // The full resolution comes first.
  std::vector<BandLevel> levels;
  // These map the stack's full-resolution pixels to the band's. Pixels outside the band take its nearest sample.
  AxisTransform x;
  AxisTransform y;
};

struct BandStack {
  std::vector<Band> bands;
  int64_t width = 0;
  int64_t height = 0;
  // The largest `reduce`. Each halves the size.
  int max_reduce = 0;
};

// Returns a source that is valid wherever a file is. Each of its pixels takes the band's sample that contains its
// center, from the band's coarsest level that has enough resolution. Its type is the smallest that holds every band's.
// Throws `unsupported` if there is no such type, and any error of opening a band.
Source make_stack_source(const BandStack& stack, const Limits& limits);

}  // namespace subband::bands
