// Queries on the header and tag table of an ICC profile, for all formats.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/byte_reader.h"
#include "subband/info.h"

namespace subband {

inline bool has_signature(std::span<const uint8_t> icc, size_t offset, std::string_view signature) {
  return icc.size() >= offset + 4 && std::ranges::equal(icc.subspan(offset, 4), signature);
}

// Returns the profile's data color space.
inline ColorSpace get_profile_color_space(std::span<const uint8_t> icc) {
  constexpr size_t kColorSpaceOffset = 16;
  if (has_signature(icc, kColorSpaceOffset, "RGB ")) return ColorSpace::rgb;
  if (has_signature(icc, kColorSpaceOffset, "GRAY")) return ColorSpace::gray;
  if (has_signature(icc, kColorSpaceOffset, "CMYK")) return ColorSpace::cmyk;
  return has_signature(icc, kColorSpaceOffset, "Lab ") ? ColorSpace::lab : ColorSpace::unknown;
}

// Whether the profile conflicts with `space`. A file declares one color space, so readers would use the profile's.
inline bool contradicts_profile(std::span<const uint8_t> icc, ColorSpace space) {
  if (icc.empty() || space == ColorSpace::unknown) return false;
  const ColorSpace profile_space = get_profile_color_space(icc);
  return space == ColorSpace::ycbcr || (profile_space != ColorSpace::unknown && profile_space != space);
}

// Whether the profile is a restricted one (T.800 Table I.9): monochrome or matrix-based, for an input or display
// device, with XYZ as its connection space.
inline bool is_restricted_profile(std::span<const uint8_t> icc) {
  constexpr size_t kTagTableOffset = 132;
  if (icc.size() < kTagTableOffset || load_big_endian<uint32_t>(icc.data()) != icc.size()) return false;
  const auto has_signature_at = [&](size_t offset, std::string_view signature) {
    return has_signature(icc, offset, signature);
  };
  const size_t tag_count =
      std::min<size_t>(load_big_endian<uint32_t>(&icc[kTagTableOffset - 4]), (icc.size() - kTagTableOffset) / 12);
  for (size_t tag = 0; tag < tag_count; ++tag) {
    if (has_signature_at(kTagTableOffset + (12 * tag), "A2B0")) return false;
  }
  return (has_signature_at(12, "scnr") || has_signature_at(12, "mntr")) &&
         (has_signature_at(16, "RGB ") || has_signature_at(16, "GRAY")) && has_signature_at(20, "XYZ ");
}

}  // namespace subband
