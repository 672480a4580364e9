// A reference HT cleanup pass encoder, derived by inverting T.814 clause 7. It can write code-blocks that third-party
// encoders do not produce.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <vector>

#include "codecs/j2k/ht/vlc_codes.h"

namespace subband::test {

class HtWriter {
 public:
  HtWriter(std::span<const int64_t> samples, int width, int height)
      : samples_(samples), width_(width), height_(height) {
    for (int y = 0; y < height; y += 2) {
      for (int x = 0; x < width; x += 4) {
        const int first = write_quad(x, y);
        write_residuals(first, x + 2 < width ? write_quad(x + 2, y) : 0, y == 0);
      }
    }
    if (run_ > 0) mel_.push_back(true);
  }

  [[nodiscard]] std::vector<uint8_t> make_segment() const {
    std::vector<uint8_t> bytes;
    pack_forward(magsgn_, false, bytes);
    if (!bytes.empty() && bytes.back() == 0xFF) bytes.pop_back();
    const size_t prefix = bytes.size();
    pack_forward(mel_, true, bytes);
    std::vector<uint8_t> vlc = {0xFF};
    for (size_t i = 0; i < vlc_.size();) {
      unsigned byte = 0;
      for (int bit = 0; bit < 8 && i < vlc_.size() && (vlc.back() <= 0x8F || byte != 0x7F); ++bit)
        byte |= unsigned{vlc_[i++]} << bit;
      vlc.push_back(byte);
    }
    bytes.insert(bytes.end(), vlc.rbegin(), vlc.rend());
    const size_t suffix = bytes.size() - prefix;
    bytes.end()[-1] = suffix >> 4;
    bytes.end()[-2] = (bytes.end()[-2] & 0xF0) | (suffix & 15);
    return bytes;
  }

 private:
  using Bits = std::vector<bool>;

  static void put_bits(Bits& bits, uint64_t value, int count) {
    for (int i = 0; i < count; ++i) bits.push_back(((value >> i) & 1) != 0);
  }

  static void pack_forward(const Bits& bits, bool is_msb_first, std::vector<uint8_t>& bytes) {
    unsigned byte = 0;
    for (size_t i = 0; i < bits.size(); bytes.push_back(byte)) {
      const int count = byte == 0xFF ? 7 : 8;
      byte = 0;
      for (int bit = 0; bit < count; ++bit, ++i)
        byte |= unsigned{i >= bits.size() || bits[i]} << (is_msb_first ? count - 1 - bit : bit);
    }
  }

  // Returns the VLC codes of a quad with this context and significance pattern `rho`, in the order of T.814.
  static const std::vector<ht::VlcCode>& get_codes(bool is_initial_row, unsigned context, unsigned rho) {
    const auto group_codes = [](std::span<const uint32_t> table) {
      std::vector<std::vector<ht::VlcCode>> groups(size_t{8} * 16);
      for (const uint32_t digits : table) {
        const ht::VlcCode code{digits};
        groups[(code.get_context() * 16) + code.get_rho()].push_back(code);
      }
      return groups;
    };
    static const auto initial_row_groups = group_codes(ht::kInitialRowCodes);
    static const auto other_row_groups = group_codes(ht::kNonInitialRowCodes);
    return (is_initial_row ? initial_row_groups : other_row_groups)[(context * 16) + rho];
  }

  [[nodiscard]] uint64_t get_magnitude(int x, int y) const {
    return x < 0 || y < 0 || x >= width_ || y >= height_ ? 0 : std::abs(samples_[(y * width_) + x]);
  }
  [[nodiscard]] int get_exponent(int x, int y) const {
    return get_magnitude(x, y) == 0 ? 0 : static_cast<int>(std::bit_width((2 * get_magnitude(x, y)) - 1));
  }

  [[nodiscard]] unsigned get_context(int x, int y) const {
    const auto is_significant = [&](int dx, int dy) { return unsigned{get_magnitude(x + dx, y + dy) != 0}; };
    if (y == 0)
      return (is_significant(-2, 0) | is_significant(-2, 1)) + (2 * is_significant(-1, 0)) +
             (4 * is_significant(-1, 1));
    return (is_significant(-1, -1) | is_significant(0, -1)) + (2 * (is_significant(-1, 0) | is_significant(-1, 1))) +
           (4 * (is_significant(1, -1) | is_significant(2, -1)));
  }

  void write_mel_symbol(bool symbol) {
    constexpr int kExponents[13] = {0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5};
    const int exponent = kExponents[state_];
    if (!symbol && ++run_ < 1 << exponent) return;
    mel_.push_back(!symbol);
    for (int bit = exponent - 1; symbol && bit >= 0; --bit) put_bits(mel_, run_ >> bit, 1);
    state_ = std::clamp(state_ + (symbol ? -1 : 1), 0, 12);
    run_ = 0;
  }

  // Returns the quad's unsigned residual `u`.
  int write_quad(int x, int y) {
    unsigned significant = 0;
    int max_exponent = 0;
    int max_exponent_above = 0;
    for (int j = 0; j < 4; ++j) {
      significant |= unsigned{get_magnitude(x + (j / 2), y + (j % 2)) != 0} << j;
      max_exponent = std::max(max_exponent, get_exponent(x + (j / 2), y + (j % 2)));
      max_exponent_above = std::max(max_exponent_above, get_exponent(x - 1 + j, y - 1));
    }
    const unsigned context = get_context(x, y);
    if (context == 0) write_mel_symbol(significant != 0);
    if (context == 0 && significant == 0) return 0;

    const int predicted = std::popcount(significant) > 1 ? std::max(1, max_exponent_above - 1) : 1;
    const int bound = std::max(max_exponent, predicted);
    unsigned at_bound = 0;
    for (int j = 0; j < 4; ++j) at_bound |= unsigned{get_exponent(x + (j / 2), y + (j % 2)) == bound} << j;
    const ht::VlcCode code = *std::ranges::find_if(get_codes(y == 0, context, significant), [&](ht::VlcCode candidate) {
      return candidate.get_u_off() == unsigned{bound > predicted} &&
             (at_bound & candidate.get_e_k()) == candidate.get_e_1();
    });
    put_bits(vlc_, code.get_codeword(), static_cast<int>(code.get_length()));
    for (int j = 0; j < 4; ++j) {
      if (((significant >> j) & 1) == 0) continue;
      const int64_t sample = samples_[((y + (j % 2)) * width_) + x + (j / 2)];
      put_bits(magsgn_, (2 * (std::abs(sample) - 1)) + (sample < 0 ? 1 : 0),
               bound - static_cast<int>((code.get_e_k() >> j) & 1));
    }
    return bound - predicted;
  }

  void write_residuals(int first, int second, bool first_row) {
    bool one_bit = false;
    if (first_row && first > 0 && second > 0) {
      const bool large = first > 2 && second > 2;
      write_mel_symbol(large);
      one_bit = !large && first > 2;
      first -= large ? 2 : 0;
      second -= large ? 2 : 0;
    }
    const auto prefix = [&](int u) { put_bits(vlc_, u < 3 ? u : (u < 5 ? 4 : 0), std::min(u, 3)); };
    prefix(first);
    one_bit ? put_bits(vlc_, second - 1, 1) : prefix(second);
    for (const int u : {first, second}) {
      if (u > 2) u < 5 ? put_bits(vlc_, u - 3, 1) : put_bits(vlc_, u < 33 ? u - 5 : 28 + ((u - 33) % 4), 5);
    }
    for (const int u : {first, second}) {
      if (u > 32) put_bits(vlc_, (u - 33) / 4, 4);
    }
  }

  std::span<const int64_t> samples_;
  int width_;
  int height_;
  Bits magsgn_;
  Bits mel_;
  // The VLC stream starts with four bits that are reserved for the suffix length Scup.
  Bits vlc_ = Bits(4, true);
  int state_ = 0;
  int run_ = 0;
};

}  // namespace subband::test
