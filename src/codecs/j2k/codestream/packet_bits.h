// Bit readers for packet headers.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

#include "base/fail.h"
#include "base/input.h"

namespace subband::j2k {

[[noreturn]] inline void fail_truncated_packet_header(uint64_t offset) {
  fail(ErrorCode::truncated, "a packet header is truncated at byte {}", offset);
}

// Reads the bytes of a packet header and removes the bit stuffing: a byte after FF carries seven bits (T.800 B.10.1).
class PacketByteReader {
 public:
  struct Word {
    // The bits are aligned to the most significant end.
    uint32_t bits;
    // The count is 30 to 32, depending on the stuffed bits.
    int bit_count;
  };

  // The header starts at `range.begin` and must end within `range`.
  PacketByteReader(RangeReader& range_reader, ByteInterval range) : range_reader_(range_reader), remaining_(range) {
    if (range_reader.is_in_memory()) window_ = range_reader.peek(remaining_.begin, 0).first(remaining_.size());
  }

  // Returns the unstuffed bits of the next four bytes.
  Word read_word() {
    if (window_.size() < 4) [[unlikely]]
      return read_word_bytewise();
    uint32_t word = 0;
    std::memcpy(&word, window_.data(), 4);
    if constexpr (std::endian::native == std::endian::little) word = __builtin_bswap32(word);
    const uint32_t ff_mask = (~word - 0x01010101) & word & 0x80808080;
    if ((ff_mask | (after_ff_ & 1)) != 0) [[unlikely]]
      return read_word_bytewise();
    after_ff_ <<= 4;
    window_ = window_.subspan(4);
    remaining_.begin += 4;
    return {word, 32};
  }

  // Returns the offset after the header, including a final stuffing byte, if the caller has not consumed the last
  // `unread_bit_count` bits.
  [[nodiscard]] uint64_t get_end_offset(int unread_bit_count) const {
    uint64_t offset = remaining_.begin;
    uint32_t after_ff = after_ff_;
    if ((after_ff & 0x3FF) == 0) {
      offset -= static_cast<uint64_t>(unread_bit_count / 8);
    } else {
      for (; unread_bit_count >= 8 - static_cast<int>(after_ff >> 1 & 1); --offset) {
        after_ff >>= 1;
        unread_bit_count -= 8 - static_cast<int>(after_ff & 1);
      }
      offset += after_ff & 1;
    }
    if (offset > remaining_.end) fail_truncated_packet_header(remaining_.end);
    return offset;
  }

 private:
  // Returns zeros for a few bytes past the end, because PacketBitReader reads ahead of the header.
  [[gnu::noinline]] Word read_word_bytewise() {
    if (remaining_.begin > remaining_.end + 8) fail_truncated_packet_header(remaining_.end);
    Word word{};
    for (int i = 0; i < 4; ++i, ++remaining_.begin) {
      if (window_.empty() && remaining_.begin < remaining_.end) {
        window_ = range_reader_.peek(remaining_.begin, 1);
        if (window_.size() > remaining_.size()) window_ = window_.first(remaining_.size());
      }
      uint32_t byte = 0;
      if (!window_.empty()) {
        byte = window_.front() & (0xFFU >> (after_ff_ & 1));
        window_ = window_.subspan(1);
      }
      word.bit_count += 8 - static_cast<int>(after_ff_ & 1);
      word.bits |= byte << (32 - word.bit_count);
      after_ff_ = after_ff_ << 1 | (byte == 0xFF ? 1 : 0);
    }
    return word;
  }

  RangeReader& range_reader_;
  // `remaining_` is the unread range, and `window_` is its prefix that is already in memory.
  ByteInterval remaining_;
  std::span<const uint8_t> window_;
  // A shift register: bit 0 is set if the next byte follows an FF, bit 1 if the previous byte did, and so on.
  uint32_t after_ff_ = 0;
};

// The bit buffer. It is separate from PacketByteReader so that the compiler can keep it in registers.
class PacketBitReader {
 public:
  static constexpr int kMaxBitCount = 30;

  explicit PacketBitReader(PacketByteReader& bytes) : bytes_(bytes) {}

  // Returns the next bits, most significant first. At least kMaxBitCount of them are valid.
  uint64_t peek() {
    if (bit_count_ < kMaxBitCount) {
      const PacketByteReader::Word word = bytes_.read_word();
      bits_ |= uint64_t{word.bits} << (32 - bit_count_);
      bit_count_ += word.bit_count;
    }
    return bits_;
  }

  // The caller may skip at most kMaxBitCount bits after each `peek`.
  void skip(int count) {
    bits_ <<= count;
    bit_count_ -= count;
  }

  // `count` must be in [1, kMaxBitCount].
  uint32_t read(int count) {
    const auto value = static_cast<uint32_t>(peek() >> (64 - count));
    skip(count);
    return value;
  }

  // Reads a unary code (zeros and a terminating one) and returns the number of zeros. It stops after `max_count` zeros,
  // which must exceed kMaxBitCount.
  uint32_t read_zero_run(uint32_t max_count) {
    const auto run_length = static_cast<uint32_t>(std::countl_zero(peek() | 1));
    if (run_length < kMaxBitCount) [[likely]] {
      skip(static_cast<int>(run_length) + 1);
      return run_length;
    }
    uint32_t zero_count = 0;
    while (zero_count != max_count && read(1) == 0) ++zero_count;
    return zero_count;
  }

  // Returns the offset after the header if no more bits are read.
  [[nodiscard]] uint64_t get_end_offset() const { return bytes_.get_end_offset(bit_count_); }

 private:
  PacketByteReader& bytes_;
  uint64_t bits_ = 0;
  int bit_count_ = 0;
};

}  // namespace subband::j2k
