// The decoder's CxtVLC and U-VLC lookup tables, built at compile time, and the record that it produces for each quad.
#pragma once

#include <cstdint>
#include <span>

#include "codecs/j2k/ht/vlc_codes.h"

namespace subband::ht {

// A quad's record has 16 bits, and a quad pair shares a word. Bits j and 4 + j describe sample j, from rho and the EMB
// patterns:
//
//   15 ...... 8   7 ... 4   3 ... 0       known  value
//   residual u    known     value           0      0     insignificant
//                                           0      1     significant
//                                           1      b     significant, and its top MagSgn bit is b
inline constexpr uint32_t kResidualShift = 8;

// The fields of a quad's CxtVLC table entry.
inline constexpr uint32_t kLengthBits = 0x7;
inline constexpr uint32_t kHasResidual = 0x40;
// This field is the quad's contribution to the next quad's context, at the same bits as in a table index.
inline constexpr uint32_t kContextBits = 0x380;
inline constexpr uint32_t kContextShift = 7;
// This field is the significance of the quad's two bottom samples.
inline constexpr uint32_t kBottomShift = 10;
inline constexpr uint32_t kStatesShift = 16;

// The fields of a quad pair's U-VLC table entry. The two prefix values are at the bits where the records have u.
inline constexpr uint32_t kTotalLengthBits = 0x1F;
inline constexpr uint32_t kPrefixLengthShift = 5;
inline constexpr uint32_t kFirstSuffixShift = 16;
inline constexpr uint32_t kSecondSuffixShift = 19;
inline constexpr uint32_t kPrefixValueBits = 0x07000700;

// A U-VLC table index is a mode and six stream bits. Modes 0 to 3 are the pair's two u_off bits. In the initial
// line-pair, a MEL symbol replaces mode 3 by one of the two modes below (T.814 7.3.6).
inline constexpr uint32_t kModeShift = 6;
inline constexpr uint32_t kBothSmallMode = 4;
inline constexpr uint32_t kBothLargeMode = 5;

struct alignas(16) VlcTables {
  // The index is a context and seven stream bits. In `non_initial_rows`, context bits 0, 1 and 2 are the neighbors
  // above left, above right and left.
  uint32_t initial_row[1024];
  uint32_t non_initial_rows[1024];
  uint32_t residuals[6 << kModeShift];
};

constexpr void add_quad_codes(std::span<const uint32_t> codes, bool is_initial_row, uint32_t* table) {
  for (const uint32_t digits : codes) {
    const VlcCode code{digits};
    const uint32_t rho = code.get_rho();
    const uint32_t standard_context = code.get_context();
    // The contexts follow T.814 formulas (1) and (2), except that bits 1 and 2 of formula (2) are swapped.
    const uint32_t context =
        is_initial_row ? standard_context
                       : (standard_context & 1) | ((standard_context & 4) >> 1) | ((standard_context & 2) << 1);
    const uint32_t next_context = is_initial_row ? (rho & 1) | (rho >> 1) : ((rho & 12) != 0 ? 4 : 0);
    const uint32_t bottom = ((rho >> 1) & 1) | ((rho >> 2) & 2);
    const uint32_t states = (rho & ~code.get_e_k()) | code.get_e_1() | (code.get_e_k() << 4);
    for (uint32_t bits = code.get_codeword(); bits < 128; bits += 1U << code.get_length()) {
      table[(context << kContextShift) | bits] = code.get_length() | (code.get_u_off() * kHasResidual) |
                                                 (next_context << kContextShift) | (bottom << kBottomShift) |
                                                 (states << kStatesShift);
    }
  }
}

struct ResidualPrefix {
  uint32_t length = 0;
  uint32_t value = 0;
  uint32_t suffix_length = 0;
};

// Decodes the U-VLC prefix of T.814 Table 3.
constexpr ResidualPrefix decode_residual_prefix(uint32_t bits) {
  if ((bits & 1) != 0) return {1, 1, 0};
  if ((bits & 2) != 0) return {2, 2, 0};
  return (bits & 4) != 0 ? ResidualPrefix{3, 3, 1} : ResidualPrefix{3, 5, 5};
}

constexpr uint32_t make_residual_entry(uint32_t mode, uint32_t bits) {
  const uint32_t present = mode > 3 ? 3 : mode;
  const ResidualPrefix first = (present & 1) != 0 ? decode_residual_prefix(bits) : ResidualPrefix{};
  bits >>= first.length;
  ResidualPrefix second = (present & 2) != 0 ? decode_residual_prefix(bits) : ResidualPrefix{};
  if (mode == kBothSmallMode && first.value > 2) second = {1, (bits & 1) + 1, 0};
  const uint32_t offset = mode == kBothLargeMode ? 2 : 0;
  const uint32_t prefix_length = first.length + second.length;
  return (prefix_length + first.suffix_length + second.suffix_length) | (prefix_length << kPrefixLengthShift) |
         (first.suffix_length << kFirstSuffixShift) | (second.suffix_length << kSecondSuffixShift) |
         ((first.value + offset) << kResidualShift) | ((second.value + offset) << (16 + kResidualShift));
}

constexpr VlcTables make_vlc_tables() {
  VlcTables tables{};
  add_quad_codes(kInitialRowCodes, true, tables.initial_row);
  add_quad_codes(kNonInitialRowCodes, false, tables.non_initial_rows);
  for (uint32_t index = 0; index < std::size(tables.residuals); ++index) {
    tables.residuals[index] = make_residual_entry(index >> kModeShift, index & 63);
  }
  return tables;
}

}  // namespace subband::ht
