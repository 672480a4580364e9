// The variable-length codes (VLC) of T.832 8.7, as lookup tables indexed by the next bits of the stream.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "base/portable.h"

namespace subband::jxr {

struct alignas(4) VlcEntry {
  uint8_t length;
  uint8_t value;
  // The deltaDisc values of an adaptive VLC (T.832 8.8.2): how many bits longer the symbol is in the previous table,
  // and how many bits shorter in the next.
  int8_t delta_previous;
  int8_t delta_next;
};

// `VlcTables::index` has the tables for the last two scan positions (INDEX_B and INDEX_C_FLAG) from kIndexBTable on.
// Table kLevelOneTable of `VlcTables::level` decodes level 1 from no bits.
inline constexpr uint32_t kIndexBTable = 4;
inline constexpr uint32_t kLevelTableSize = 256;
inline constexpr uint32_t kLevelOneTable = 2;
inline constexpr uint32_t kEscape = 0;

struct VlcTables {
  // INDEX_A and INDEX_B, including the following sign bit. The value is 16 times the symbol, plus 128 for a negative
  // sign.
  VlcEntry index[6][64];
  // ABS_LEVEL_INDEX, including LEVEL_REF. The value is the level, or kEscape.
  VlcEntry level[3][kLevelTableSize];
  VlcEntry first_index[5][256];
  // The run length including its refinement bits, indexed by the maximum possible run. Table 0 consumes no bits.
  VlcEntry run[16][128];
  VlcEntry num_cbphp[2][16];
  VlcEntry num_blkcbphp_yuv[2][128];
  VlcEntry dc_yuv[32];
  VlcEntry cbplp_444[16];
  VlcEntry cbplp_subsampled[8];
  // CHR_CBPHP, VAL_INC and CBPHP_CH_BLK.
  VlcEntry one_of_three[4];
  VlcEntry num_ch_blk[8];
  // REF_CBPHP1.
  VlcEntry two_of_four[8];
};

namespace vlc_builder {

// Space-separated codewords in symbol order.
struct CodewordList {
  std::string_view text;

  [[nodiscard]] constexpr std::string_view operator[](size_t symbol) const {
    std::string_view remaining = text;
    for (; symbol > 0; --symbol) remaining.remove_prefix(std::min(remaining.find(' '), remaining.size() - 1) + 1);
    return remaining.substr(0, remaining.find(' '));
  }
  [[nodiscard]] constexpr size_t size() const { return std::ranges::count(text, ' ') + 1; }
};

// A symbol decodes to `base` plus `multiplier` times the value of the `bits` bits that follow its codeword.
struct SymbolValue {
  uint8_t base;
  uint8_t bits = 0;
  uint8_t multiplier = 1;
};

template <size_t kSize>
constexpr void fill_table(VlcEntry (&table)[kSize], CodewordList codewords,
                          std::initializer_list<SymbolValue> symbol_values = {}, CodewordList previous_table = {},
                          CodewordList next_table = {}) {
  for (size_t symbol = 0; symbol < codewords.size(); ++symbol) {
    const std::string_view codeword = codewords[symbol];
    const SymbolValue symbol_value =
        symbol_values.size() > 0 ? symbol_values.begin()[symbol] : SymbolValue{static_cast<uint8_t>(symbol)};
    const auto get_length_delta = [&](CodewordList other) {
      return other.text.empty() ? 0 : static_cast<int>(other[symbol].size()) - static_cast<int>(codeword.size());
    };
    VlcEntry code{static_cast<uint8_t>(codeword.size() + symbol_value.bits), 0,
                  static_cast<int8_t>(get_length_delta(previous_table)),
                  static_cast<int8_t>(-get_length_delta(next_table))};
    size_t prefix = 0;
    for (const char bit : codeword) prefix = (2 * prefix) + (bit == '1' ? 1 : 0);
    const size_t entry_count = kSize >> codeword.size();
    for (size_t suffix = 0; suffix < entry_count; ++suffix) {
      code.value = static_cast<uint8_t>(symbol_value.base +
                                        ((suffix << symbol_value.bits) / entry_count * symbol_value.multiplier));
      table[(prefix * entry_count) + suffix] = code;
    }
  }
}

template <size_t kSize>
constexpr void fill_adaptive_tables(VlcEntry (*tables)[kSize], std::initializer_list<std::string_view> family,
                                    std::initializer_list<SymbolValue> symbol_values = {}) {
  const auto get_codewords = [&](size_t table) {
    return CodewordList{table < family.size() ? family.begin()[table] : ""};
  };
  for (size_t table = 0; table < family.size(); ++table) {
    fill_table(tables[table], get_codewords(table), symbol_values, get_codewords(table - 1), get_codewords(table + 1));
  }
}

// RUN_VALUE and RUN_INDEX (T.832 Tables 76 to 79).
constexpr void fill_run_tables(VlcTables& tables) {
  for (VlcEntry& code : tables.run[1]) code.value = 1;
  fill_table(tables.run[2], {"1 0"}, {{1}, {2}});
  fill_table(tables.run[3], {"1 01 00"}, {{1}, {2}, {3}});
  fill_table(tables.run[4], {"1 01 001 000"}, {{1}, {2}, {3}, {4}});
  const CodewordList codewords{"1 01 001 0000 0001"};
  for (size_t max_run = 5; max_run < 7; ++max_run)
    fill_table(tables.run[max_run], codewords, {{1}, {2}, {3}, {4}, {5, 1}});
  for (size_t max_run = 7; max_run < 11; ++max_run)
    fill_table(tables.run[max_run], codewords, {{1}, {2}, {3, 1}, {5, 1}, {7, 2}});
  for (size_t max_run = 11; max_run < 15; ++max_run)
    fill_table(tables.run[max_run], codewords, {{1}, {2}, {3, 1}, {5, 1}, {7, 3}});
}

constexpr VlcTables make_vlc_tables() {
  VlcTables tables{};
  // INDEX_A and INDEX_B (T.832 Tables 80 and 81), and INDEX_C_FLAG.
  const std::initializer_list<SymbolValue> with_signs = {{0, 1, 128},  {16, 1, 128}, {32, 1, 128},
                                                         {48, 1, 128}, {64, 1, 128}, {80, 1, 128}};
  fill_adaptive_tables(
      tables.index,
      {"1 00000 001 00001 01 0001", "01 0000 10 0001 11 001", "0000 0001 01 10 11 001", "00000 00001 01 1 0001 001"},
      with_signs);
  fill_table(tables.index[kIndexBTable], {"0 110 10 111"}, with_signs);
  fill_table(tables.index[kIndexBTable + 1], {"0 1"}, with_signs);
  // ABS_LEVEL_INDEX (Tables 50 and 52).
  fill_adaptive_tables(tables.level, {"01 10 11 001 0001 00000 00001", "1 01 001 0001 00001 000000 000001"},
                       {{2}, {3}, {4, 1}, {6, 2}, {10, 2}, {14, 2}, {kEscape}});
  for (VlcEntry& code : tables.level[kLevelOneTable]) code.value = 1;
  // FIRST_INDEX (Table 82).
  fill_adaptive_tables(tables.first_index,
                       {"00001 000001 0000000 0000001 00100 010 00101 1 00110 0001 00111 011",
                        "0010 00010 000000 000001 0011 010 00011 11 011 100 00001 101",
                        "11 001 0000000 0000001 00001 010 0000010 011 100 101 0000011 0001",
                        "001 11 0000000 00001 00010 010 0000001 011 00011 100 000001 101",
                        "010 1 0000001 0001 0000010 011 00000000 0010 0000011 0011 00000001 00001"});
  fill_run_tables(tables);
  // NUM_CBPHP and NUM_BLKCBPHP (Tables 59 to 61).
  fill_adaptive_tables(tables.num_cbphp, {"1 01 001 0000 0001", "1 000 001 010 011"});
  fill_adaptive_tables(tables.num_blkcbphp_yuv, {"010 00000 0010 00001 00010 1 011 00011 0011",
                                                 "1 001 010 0001 000001 011 00001 0000000 0000001"});
  // VAL_DC_YUV (Table 51), CBPLP_YUV1 (Tables 55 and 56) and the fixed CBPHP codes (Tables 62 to 64).
  fill_table(tables.dc_yuv, {"10 001 00001 0001 11 010 00000 011"});
  fill_table(tables.cbplp_444, {"0 100 1010 1011 1100 1101 1110 1111"});
  fill_table(tables.cbplp_subsampled, {"0 10 110 111"});
  fill_table(tables.one_of_three, {"1 01 00"});
  fill_table(tables.num_ch_blk, {"1 01 000 001"});
  fill_table(tables.two_of_four, {"00 01 100 101 110 111"}, {{3}, {5}, {6}, {9}, {10}, {12}});
  return tables;
}

}  // namespace vlc_builder

inline constexpr VlcTables kVlcTables = vlc_builder::make_vlc_tables();

}  // namespace subband::jxr
