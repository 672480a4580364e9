// The context labels (T.800 Tables D.1 and D.3) as flat tables, for the decoders that extract one sample's window from
// a mask: the serial CPU decoder and the CUDA decoder.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

#include "base/portable.h"
#include "codecs/j2k/classic/tables.h"

namespace subband::classic {

// A window is a mask shifted so that the current sample is at bit 5. Its 3x3 neighborhood is then at these bits. The
// tables are point-symmetric, so they serve both bit orders:
//
//   CPU  0  4  8     CUDA  10  6  2
//        1  5  9            9  5  1
//        2  6 10            8  4  0
namespace window {
inline constexpr uint32_t kCenter = 0x020;
inline constexpr uint32_t kHorizontal = 0x202;
inline constexpr uint32_t kVertical = 0x050;
inline constexpr uint32_t kDiagonal = 0x505;
inline constexpr uint32_t kOrthogonal = kHorizontal | kVertical;
}  // namespace window

// The subband orientation is encoded in bits 3 and 7 of a window, which are otherwise unused.
SUBBAND_INLINE constexpr uint32_t get_orientation_bits(Orientation orientation) {
  return (static_cast<uint32_t>(orientation) * 0x48) & 0x88;
}

// The entries are the contexts of tables.h, in steps of kContextStep.
struct ContextTables {
  // The index is the significance window and the orientation bits. A window with kCenter selects kRunLengthContext.
  uint8_t zero_contexts[2048];
  // The index is the orthogonal neighbors of the sign window, plus those of the significance window shifted right by 1.
  uint8_t sign_contexts[1024];
};

constexpr ContextTables make_context_tables() {
  ContextTables tables{};
  for (uint32_t bits = 0; bits < 2048; ++bits) {
    const auto count_neighbors = [&](uint32_t direction) { return std::popcount(bits & direction); };
    for (const Orientation orientation : {Orientation::ll, Orientation::hl, Orientation::lh, Orientation::hh}) {
      if ((bits & get_orientation_bits(Orientation::hh)) != get_orientation_bits(orientation)) continue;
      const uint32_t label =
          get_zero_coding_label(orientation, count_neighbors(window::kHorizontal), count_neighbors(window::kVertical),
                                count_neighbors(window::kDiagonal));
      tables.zero_contexts[bits] = (bits & window::kCenter) != 0 ? kRunLengthContext : kContextStep * label;
    }
    const auto sum_signs = [&](uint32_t direction) {
      return count_neighbors(direction >> 1) - (2 * count_neighbors(direction));
    };
    if (bits < 1024)
      tables.sign_contexts[bits] = compute_sign_context(sum_signs(window::kHorizontal), sum_signs(window::kVertical));
  }
  return tables;
}

}  // namespace subband::classic
