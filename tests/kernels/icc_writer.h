// Writes ICC profiles for tests, with lcms2.
#pragma once

#include <lcms2.h>

#include <cstdint>
#include <vector>

namespace subband::test {

// Returns a profile with the primaries of Adobe RGB. With `needs_table`, its black is not 0, so that lcms2 converts it
// to sRGB through a 3-D table instead of a matrix.
inline std::vector<uint8_t> write_wide_gamut_profile(bool needs_table) {
  const cmsCIExyYTRIPLE primaries{{0.64, 0.33, 1}, {0.21, 0.71, 1}, {0.15, 0.06, 1}};
  const uint16_t points[] = {static_cast<uint16_t>(needs_table ? 900 : 0), 6000, 27000, 65535};
  cmsToneCurve* const curve = cmsBuildTabulatedToneCurve16(nullptr, 4, points);
  cmsToneCurve* const curves[] = {curve, curve, curve};
  void* const profile = cmsCreateRGBProfile(cmsD50_xyY(), &primaries, curves);
  cmsUInt32Number byte_count = 0;
  cmsSaveProfileToMem(profile, nullptr, &byte_count);
  std::vector<uint8_t> bytes(byte_count);
  cmsSaveProfileToMem(profile, bytes.data(), &byte_count);
  cmsCloseProfile(profile);
  cmsFreeToneCurve(curve);
  return bytes;
}

}  // namespace subband::test
