// Bounds the memory for a region that is much shorter than the code-blocks that it intersects.
#pragma once

#include <cstdint>
#include <list>
#include <vector>

#include "codecs/j2k/plan/work_item.h"

namespace subband::j2k {

// Returns the number of coefficients in the rows by which the planes are taller than the item's pixels.
uint64_t count_excess_coefficients(const DecodeWorkItem& item);

// Code-blocks are decoded completely, and row bands cannot divide a region of a few rows. So this splits such an item
// into columns, whose jobs it appends to `cropped_jobs`. It also raises `sample_count`, by which items are grouped. The
// default `max_excess_count` suits the CPU.
std::vector<DecodeWorkItem> split_thin_regions(std::vector<DecodeWorkItem> items, std::list<DecodeJobs>& cropped_jobs,
                                               uint64_t max_excess_count = 2 << 20);

}  // namespace subband::j2k
