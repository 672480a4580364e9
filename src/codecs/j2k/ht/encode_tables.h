// The encoder's CxtVLC table (T.814 F.3), built at compile time, and the record that it produces for each quad.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "codecs/j2k/ht/vlc_codes.h"

namespace subband::ht {

// An index has three 4-bit fields: the context, the EMB pattern (the samples whose exponent equals the bound, if u >
// 0), and rho.
inline constexpr uint32_t kIndexContextShift = 8;
inline constexpr uint32_t kIndexEmbShift = 4;
// The contexts of the initial line-pair start at this value.
inline constexpr uint32_t kInitialRowContexts = 8;
// No quad has this index, so its entry is 0. Quads outside the code-block use it.
inline constexpr uint32_t kOutsideIndex = 1 << kIndexEmbShift;

// A table entry is the low half of a record. A quad outside the code-block has a record of 0.
//
//   31 ..... 16   15 ... 12       11           10 ... 8   7                6 .... 0
//   residual u    EMB known bits  MEL symbol   length     has MEL symbol   codeword
inline constexpr uint32_t kCodewordBits = 0x7F;
inline constexpr uint32_t kHasMelSymbolShift = 7;
inline constexpr uint32_t kCodeLengthShift = 8;
inline constexpr uint32_t kMelSymbolShift = 11;
inline constexpr uint32_t kEmbKnownShift = 12;
inline constexpr uint32_t kRecordResidualShift = 16;
// The record of an insignificant all-zero context (AZC) quad, which codes only a MEL symbol of 0.
inline constexpr uint32_t kInsignificantAzcRecord = 1 << kHasMelSymbolShift;

struct alignas(16) CodeTable {
  uint16_t entries[(2 * kInitialRowContexts) << kIndexContextShift];
};

// Where several codewords match, the table has the one with the fewest VLC and MagSgn bits in total.
constexpr void add_codes(std::span<const uint32_t> codes, uint16_t* table) {
  const auto get_cost = [](uint32_t entry) {
    return static_cast<int>((entry >> kCodeLengthShift) & 7) - std::popcount(entry >> kEmbKnownShift);
  };
  for (const uint32_t digits : codes) {
    const VlcCode code{digits};
    const uint32_t entry = code.get_codeword() | (code.get_length() << kCodeLengthShift) |
                           (code.get_e_k() << kEmbKnownShift) |
                           (code.get_context() == 0 ? kInsignificantAzcRecord | (1 << kMelSymbolShift) : 0);
    for (uint32_t emb_pattern = code.get_u_off(); emb_pattern <= 15 * code.get_u_off(); ++emb_pattern) {
      if ((emb_pattern & code.get_e_k()) != code.get_e_1() || (emb_pattern & ~code.get_rho()) != 0) continue;
      uint16_t& best =
          table[(code.get_context() << kIndexContextShift) | (emb_pattern << kIndexEmbShift) | code.get_rho()];
      if (best == 0 || get_cost(entry) < get_cost(best)) best = static_cast<uint16_t>(entry);
    }
  }
  table[0] = kInsignificantAzcRecord;
}

inline constexpr CodeTable kCodes = [] {
  CodeTable table{};
  add_codes(kInitialRowCodes, table.entries + (kInitialRowContexts << kIndexContextShift));
  add_codes(kNonInitialRowCodes, table.entries);
  return table;
}();

}  // namespace subband::ht
