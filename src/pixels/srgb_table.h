// Builds the tables that convert an ICC profile's RGB to sRGB, with lcms2 and the perceptual intent.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "pixels/process.h"
#include "subband/info.h"

namespace subband::pixels {

// Owns the table of an SrgbTransform.
struct SrgbTable {
  [[nodiscard]] SrgbTransform get_transform() const {
    SrgbTransform result = transform;
    result.table = WordTable(words);
    return result;
  }

  // It is empty if the profile is equivalent to sRGB.
  std::vector<int32_t> words;
  // Its `table` is not set.
  SrgbTransform transform;
};

// Returns the table for samples of 1 to 16 `bits`. Throws `invalid_data` unless `profile` is a valid RGB profile.
SrgbTable make_srgb_table(std::span<const uint8_t> profile, int bits);

// Returns the table of `info->icc` from a process-wide cache. It is thread-safe.
std::shared_ptr<const SrgbTable> get_srgb_table(const std::shared_ptr<const Info>& info, int bits);

}  // namespace subband::pixels
