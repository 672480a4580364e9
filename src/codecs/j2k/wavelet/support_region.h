// Computes the support region of an output window: the subband samples on which it depends through the inverse DWT.
#pragma once

#include <span>

#include "codecs/j2k/plan/work_item.h"

namespace subband::j2k {

// Sets `support[i]` to the samples of the work item's plane i, along `axis`, on which `pixels` depend.
void compute_support_region(const DecodeWorkItem& work_item, Range Box::* axis, Range pixels, std::span<Range> support);

// Returns the bounding box of the pixels that `work_item` writes.
Box compute_pixel_bounds(const DecodeWorkItem& work_item);

// Returns the jobs of a single tile that write only those pixels of `work_item` that lie in `pixels`.
DecodeJobs make_cropped_jobs(const DecodeWorkItem& work_item, Box pixels);

}  // namespace subband::j2k
