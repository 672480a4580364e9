// The Huffman symbol decoder of T.81 F.2.2 and H.2, for the host and for CUDA threads. It defines which streams are
// valid: every faster loop must decode the same values and leave all other cases to these functions.
#pragma once

#include <cstdint>

#include "base/portable.h"

namespace subband::jpeg {

inline constexpr size_t kBlockCoefficients = 64;
inline constexpr uint32_t kMaxCodeLength = 16;

// The raster index of each zigzag index (T.81 Figure A.6).
SUBBAND_INLINE constexpr uint32_t get_raster_index(uint32_t zigzag_index) {
  constexpr uint8_t kOrder[kBlockCoefficients] = {0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,
                                                  12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6,  7,  14, 21, 28,
                                                  35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
                                                  58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63};
  return kOrder[zigzag_index];
}

// A Huffman code together with the meaning of its symbol.
//   bit  15 ......... 9  8 ........ 5  4 ....... 0
//        zigzag advance  extra bits    total bits
struct Symbol {
  // The zigzag advance of EOB. In a progressive scan, EOBn has this plus n.
  static constexpr uint32_t kEndOfBlock = 64;
  // The zigzag advance that marks the lossless difference 32768, which has no extra bits (T.81 Table H.2).
  static constexpr uint32_t kMaxDifference = 80;

  uint16_t fields;

  [[nodiscard]] SUBBAND_INLINE bool is_valid() const { return fields != 0; }
  // The length of the code plus its extra bits: 1 to 31.
  [[nodiscard]] SUBBAND_INLINE uint32_t get_total_bits() const { return fields & 31U; }
  // SSSS.
  [[nodiscard]] SUBBAND_INLINE uint32_t get_extra_bits() const { return (fields >> 5U) & 15U; }
  // RRRR + 1 for an AC coefficient or ZRL, and 1 for a difference.
  [[nodiscard]] SUBBAND_INLINE uint32_t get_advance() const { return fields >> 9U; }
  [[nodiscard]] SUBBAND_INLINE bool is_end_of_block() const { return get_advance() >= kEndOfBlock; }
  // RRRR of an AC symbol.
  [[nodiscard]] SUBBAND_INLINE uint32_t get_run() const {
    return get_advance() - (is_end_of_block() ? kEndOfBlock : 1);
  }
};

// Trivially copyable, so that it can be uploaded. huffman_tables.h builds it.
struct HuffmanTable {
  static constexpr uint32_t kLookupBits = 10;

  // Indexed by the next kLookupBits bits. The entry is invalid if no code of at most that length matches.
  Symbol lookup[1U << kLookupBits];
  // For each code length minus 1: the first 16-bit window above all codes up to that length.
  uint32_t limits[kMaxCodeLength];
  // For each code length minus 1: what to add to a code, modulo 256, to get its index in `symbols`.
  uint8_t index_offsets[kMaxCodeLength];
  Symbol symbols[256];
};

// `window` holds the next 32 bits of the unstuffed stream, with the first one as its most significant bit.
SUBBAND_INLINE Symbol decode_symbol(const HuffmanTable& table, uint32_t window) {
  const Symbol symbol = table.lookup[window >> (32 - HuffmanTable::kLookupBits)];
  if (symbol.is_valid()) return symbol;
  for (uint32_t i = HuffmanTable::kLookupBits; i < kMaxCodeLength; ++i) {
    if (window >> 16 < table.limits[i]) return table.symbols[((window >> (31 - i)) + table.index_offsets[i]) & 255U];
  }
  return {};
}

// RECEIVE and EXTEND (T.81 Figure F.12), for the `window` that gave `symbol`. Returns 0 for EOB and ZRL.
SUBBAND_INLINE int32_t decode_value(Symbol symbol, uint32_t window) {
  const uint32_t mask = (1U << symbol.get_extra_bits()) - 1;
  const uint32_t bits = (window >> 1 >> (31 - symbol.get_total_bits())) & mask;
  return static_cast<int32_t>(2 * bits > mask ? bits : bits - mask);
}

// The same for a lossless scan. Differences are added modulo 2^16.
SUBBAND_INLINE int32_t decode_difference(Symbol symbol, uint32_t window) {
  return symbol.get_advance() == Symbol::kMaxDifference ? 32768 : decode_value(symbol, window);
}

enum class ScanError : uint8_t {
  none,
  // The data of a restart interval ends before its last MCU.
  truncated,
  invalid_code,
  // A run of zeros leads past the last coefficient of a block.
  coefficient_overrun,
  // Bytes other than padding follow the last MCU of a restart interval.
  surplus_bytes,
  // A restart marker is missing or out of sequence.
  wrong_restart_marker,
};

// Checks `symbol`, which was decoded with `remaining_bits` left in its restart interval and with `zigzag_index`
// coefficients of its block done (0 in a lossless scan). The result does not depend on the bits after the interval.
// A valid symbol adds its advance to `zigzag_index`, and ends the block if the sum is at least 64.
SUBBAND_INLINE ScanError check_symbol(Symbol symbol, uint32_t zigzag_index, uint64_t remaining_bits) {
  if (!symbol.is_valid()) return remaining_bits < kMaxCodeLength ? ScanError::truncated : ScanError::invalid_code;
  if (symbol.get_total_bits() > remaining_bits) return ScanError::truncated;
  const uint32_t advance = symbol.get_advance();
  if (advance < Symbol::kEndOfBlock && zigzag_index + advance > kBlockCoefficients)
    return ScanError::coefficient_overrun;
  return ScanError::none;
}

}  // namespace subband::jpeg
