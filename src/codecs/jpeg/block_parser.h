// Skips the Huffman codes of a restart interval, in any type of scan, to find its exact end.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "codecs/jpeg/entropy_data.h"
#include "codecs/jpeg/symbol_decoder.h"

namespace subband::jpeg {

inline constexpr uint32_t kLastCoefficient = kBlockCoefficients - 1;

// One restart interval with its byte stuffing removed. Reads past the end return zeros.
class IntervalBitReader {
 public:
  // `stuffed` holds no marker. Fill bytes (0xFF) at its end are dropped.
  void assign(std::span<const uint8_t> stuffed) {
    bytes_.resize(stuffed.size() + kReadPadding);
    uint8_t* end = bytes_.data();
    unstuff_segment(stuffed, 0, end);
    std::fill_n(end, kReadPadding, 0);
    size_ = static_cast<size_t>(end - bytes_.data());
    position_ = 0;
  }

  [[nodiscard]] std::span<const uint8_t> get_bytes() const { return {bytes_.data(), size_}; }
  // Includes a partly read byte.
  [[nodiscard]] size_t count_bytes_read() const { return (position_ + 7) / 8; }
  [[nodiscard]] bool is_past_end() const { return count_bytes_read() > size_; }
  // Whether the unread bits of the current byte are ones (T.81 F.1.2.3).
  [[nodiscard]] bool is_at_padding() const { return std::cmp_greater_equal(std::countl_one(peek()), -position_ % 8); }

  [[nodiscard]] uint32_t peek() const {
    return static_cast<uint32_t>(peek_bits(bytes_.data(), std::min(position_, 8 * size_)) >> 32);
  }
  void skip(uint32_t count) { position_ += count; }
  // `count` is at most 16.
  uint32_t read(uint32_t count) {
    const uint32_t value = peek() >> 16 >> (16 - count);
    skip(count);
    return value;
  }

 private:
  std::vector<uint8_t> bytes_;
  size_t size_ = 0;
  size_t position_ = 0;
};

struct BlockTables {
  // Null if the table is undefined or invalid.
  std::shared_ptr<const HuffmanTable> dc;
  std::shared_ptr<const HuffmanTable> ac;
  bool operator==(const BlockTables&) const = default;
};

struct ScanSyntax {
  enum class Type : uint8_t { sequential, dc_first, dc_refinement, ac_first, ac_refinement };

  Type type = Type::sequential;
  // The spectral selection of an AC scan.
  uint32_t first = 1;
  uint32_t last = kLastCoefficient;
  // The point transform. Unless it is 0, a refinement scan follows.
  uint8_t low_bit = 0;
  size_t mcu_count = 0;
  // One for each block of an MCU.
  std::vector<BlockTables> blocks;
  std::span<uint64_t> nonzero_masks;
};

// Skips the codes of blocks (T.81 F.2.2 and G.2). It continues after an invalid code, so that it can resynchronize.
class BlockParser {
 public:
  BlockParser(const ScanSyntax& scan, IntervalBitReader& bits) : scan_(scan), bits_(bits) {}

  [[nodiscard]] bool is_valid() const { return is_valid_ && !bits_.is_past_end(); }
  [[nodiscard]] bool is_in_eob_run() const { return eob_run_ != 0; }

  void parse_mcu(size_t index) {
    uint64_t unused_mask = 0;
    for (const BlockTables& tables : scan_.blocks)
      parse_block(tables, scan_.nonzero_masks.empty() ? unused_mask : scan_.nonzero_masks[index]);
  }

  // Whether the unread bytes are complete MCUs and padding, as the remainder of a scan that ended early would be.
  // Refinement scans cannot be parsed past their last block.
  bool parse_surplus_mcus() {
    if (scan_.type == ScanSyntax::Type::dc_refinement || scan_.type == ScanSyntax::Type::ac_refinement) return false;
    // With one pair of tables, the position within the MCU does not resynchronize.
    const bool shares_tables = std::ranges::count(scan_.blocks, scan_.blocks.front()) == std::ssize(scan_.blocks);
    while (!bits_.is_past_end()) {
      uint64_t unused_mask = 0;
      eob_run_ = 0;
      for (const BlockTables& tables : std::span(scan_.blocks).first(shares_tables ? 1 : scan_.blocks.size()))
        parse_block(tables, unused_mask);
      if (bits_.count_bytes_read() == bits_.get_bytes().size() && bits_.is_at_padding()) return true;
    }
    return false;
  }

 private:
  void parse_block(const BlockTables& tables, uint64_t& nonzero_mask) {
    if (scan_.type == ScanSyntax::Type::dc_refinement) return bits_.skip(1);
    if (scan_.type == ScanSyntax::Type::ac_refinement) return parse_ac_refinement(tables.ac.get(), nonzero_mask);
    if (scan_.type != ScanSyntax::Type::ac_first) bits_.skip(read_code(tables.dc.get()).get_extra_bits());
    if (scan_.type != ScanSyntax::Type::dc_first) parse_ac(tables.ac.get(), nonzero_mask);
  }

  // Consumes a code without its extra bits. If none matches, it consumes one bit and returns EOB.
  Symbol read_code(const HuffmanTable* table) {
    const Symbol symbol = table != nullptr ? decode_symbol(*table, bits_.peek()) : Symbol{};
    is_valid_ &= symbol.is_valid();
    bits_.skip(symbol.is_valid() ? symbol.get_total_bits() - symbol.get_extra_bits() : 1);
    return symbol.is_valid() ? symbol : Symbol{Symbol::kEndOfBlock << 9};
  }

  void parse_ac(const HuffmanTable* table, uint64_t& nonzero_mask) {
    for (uint32_t index = scan_.first; index <= scan_.last && eob_run_ == 0; ++index) {
      const Symbol symbol = read_code(table);
      const uint32_t run = symbol.get_run();
      const uint32_t size = symbol.get_extra_bits();
      if (size == 0 && run != 15) {
        eob_run_ = scan_.type == ScanSyntax::Type::sequential ? 1 : (1U << run) + bits_.read(run);
        break;
      }
      bits_.skip(size);
      index += run;
      is_valid_ &= index <= scan_.last;
      if (size != 0 && index <= scan_.last) nonzero_mask |= uint64_t{1} << index;
    }
    if (eob_run_ != 0) --eob_run_;
  }

  void parse_ac_refinement(const HuffmanTable* table, uint64_t& nonzero_mask) {
    uint32_t index = scan_.first;
    for (; index <= scan_.last && eob_run_ == 0; ++index) {
      const Symbol symbol = read_code(table);
      uint32_t run = symbol.get_run();
      const uint32_t size = symbol.get_extra_bits();
      if (size == 0 && run != 15) {
        eob_run_ = (1U << run) + bits_.read(run);
        break;
      }
      // A sign bit, and a correction bit for each nonzero coefficient that the run passes.
      bits_.skip(size);
      for (; index <= scan_.last; ++index) {
        if ((nonzero_mask >> index & 1) != 0) {
          bits_.skip(1);
        } else if (run-- == 0) {
          break;
        }
      }
      is_valid_ &= size <= 1 && index <= scan_.last;
      if (size != 0 && index <= scan_.last) nonzero_mask |= uint64_t{1} << index;
    }
    if (eob_run_ == 0) return;
    --eob_run_;
    const uint64_t band_mask = UINT64_MAX >> (kLastCoefficient - scan_.last);
    bits_.skip(static_cast<uint32_t>(std::popcount((nonzero_mask & band_mask) >> index)));
  }

  const ScanSyntax& scan_;
  IntervalBitReader& bits_;
  uint32_t eob_run_ = 0;
  bool is_valid_ = true;
};

}  // namespace subband::jpeg
