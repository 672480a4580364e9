// Marker codes (T.800 Table A.2, T.801 Annex A and T.814 Annex A).
#pragma once

#include <cstdint>

namespace subband::j2k::marker {

inline constexpr uint16_t kSoc = 0xFF4F;
inline constexpr uint16_t kCap = 0xFF50;
inline constexpr uint16_t kSiz = 0xFF51;
inline constexpr uint16_t kCod = 0xFF52;
inline constexpr uint16_t kCoc = 0xFF53;
inline constexpr uint16_t kTlm = 0xFF55;
inline constexpr uint16_t kPlt = 0xFF58;
inline constexpr uint16_t kQcd = 0xFF5C;
inline constexpr uint16_t kQcc = 0xFF5D;
inline constexpr uint16_t kRgn = 0xFF5E;
inline constexpr uint16_t kPoc = 0xFF5F;
inline constexpr uint16_t kPpm = 0xFF60;
inline constexpr uint16_t kPpt = 0xFF61;
inline constexpr uint16_t kCom = 0xFF64;
inline constexpr uint16_t kNlt = 0xFF76;
inline constexpr uint16_t kSot = 0xFF90;
inline constexpr uint16_t kSop = 0xFF91;
inline constexpr uint16_t kEph = 0xFF92;
inline constexpr uint16_t kSod = 0xFF93;
inline constexpr uint16_t kEoc = 0xFFD9;

// The sizes of the SOT and SOP marker segments in bytes, including the marker.
inline constexpr uint64_t kSotSize = 12;
inline constexpr uint64_t kSopSize = 6;

}  // namespace subband::j2k::marker
