// Readers for the MEL and VLC bit-streams of an HT cleanup segment, with one code-block per lane.
#if defined(SUBBAND_J2K_HT_MEL_VLC_STREAMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_HT_MEL_VLC_STREAMS_INL_H
#undef SUBBAND_J2K_HT_MEL_VLC_STREAMS_INL_H
#else
#define SUBBAND_J2K_HT_MEL_VLC_STREAMS_INL_H
#endif

#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/plan/jobs.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

// Returns Scup (T.814 7.1.1), or 0 if its value is invalid.
SUBBAND_INLINE uint32_t read_suffix_length(const BlockJob& job) {
  const uint8_t* const end = job.data + job.cleanup_length;
  const uint32_t length = (end[-1] * 16U) + (end[-2] & 15U);
  return length >= 2 && length <= job.cleanup_length && length <= 4079 ? length : 0;
}

// Removes from `bits` the bits that `stuffing` marks, and returns the number that remain.
template <class Word>
SUBBAND_INLINE Word remove_stuffing(Word& bits, Word stuffing) {
  Word count = 32U;
  while (any(stuffing != 0U)) {
    const Word below = ~stuffing & (stuffing - 1U);
    bits = (bits & below) | ((bits >> 1) & ~below);
    count = select(stuffing != 0U, count - 1U, count);
    stuffing = (stuffing & (stuffing - 1U)) >> 1;
  }
  return count;
}

// Returns bit 7 set in each byte whose low seven bits are all ones.
template <class Word>
SUBBAND_INLINE Word find_seven_ones(Word bytes) {
  return ((bytes & 0x7F7F7F7FU) + 0x01010101U) & 0x80808080U;
}

// Returns bit 7 set in each byte that exceeds 0x8F. The other bits are unspecified.
template <class Word>
SUBBAND_INLINE Word find_above_8f(Word bytes) {
  return bytes & ((bytes & 0x70707070U) + 0x70707070U);
}

// The last Scup bytes of each lane's segment: bytes [begin, end) of the array at `words + base`, where `begin` is below
// 4.
template <class Word>
struct CleanupSuffix {
  const uint32_t* words;
  Word base;
  Word begin;
  Word end;

  [[nodiscard]] SUBBAND_INLINE Word load_word(Word index) const {
#ifdef __CUDA_ARCH__
    // A generic load might target shared memory, and would delay the table lookups behind it; `__ldg` is known to be
    // global.
    return __ldg(words + base + index);
#else
    return lookup(words, base + index);
#endif
  }
};

// Reads the VLC bit-stream backward from the end of the suffix (T.814 7.1.4). Bits before the suffix read as zero.
template <class Word>
class VlcReader {
 public:
  SUBBAND_INLINE explicit VlcReader(const CleanupSuffix<Word>& suffix)
      : suffix_(suffix),
        index_(as_signed((suffix.end - 2U) >> 2)),
        first_word_bytes_(~0U << (suffix.begin << 3)),
        last_byte_(0x90U),
        low_(0U),
        high_(0U),
        bit_count_(0U) {
    // The stream starts in the upper nibble of the second-to-last byte. The bits above it in that word are replaced by
    // values that give the standard's initial stuffing state, and are then skipped.
    const Word start = ((suffix.end - 2U) & 3U) << 3;
    const Word above = 0xFFFFFF00U << start;
    prefetched_ = (suffix.load_word(as_unsigned(index_)) & ~above) | (0x90909090U & above) | (0x0FU << start);
    refill();
    skip(28U - start);
  }

  // Returns at least 30 valid bits, least significant first.
  [[nodiscard]] SUBBAND_INLINE Word peek() const { return low_; }

  SUBBAND_INLINE void skip(Word count) {
    low_ = funnel_shift_right(low_, high_, count);
    high_ >>= count;
    bit_count_ -= count;
    if (kLaneCount<Word> > 1 || any(bit_count_ < 32U)) refill();
  }

  [[nodiscard]] SUBBAND_INLINE auto has_overrun() const {
    return as_signed(bit_count_) < (as_signed(suffix_.begin) * 8) - ((index_ + 1) * 32);
  }

 private:
  SUBBAND_INLINE void refill() {
    const auto active = bit_count_ < 32U;
    const Word inside = select(index_ > 0, Word(~0U), select(index_ == 0, first_word_bytes_, 0U));
    Word bits = reverse_bytes(prefetched_ & inside);
    const Word previous_bytes = (bits << 8) | last_byte_;
    last_byte_ = select(active, bits >> 24, last_byte_);
    // A byte of 0x7F after one above 0x8F has a stuffing bit. Two such bytes cannot be adjacent, so a word yields at
    // least 30 bits.
    const Word count =
        remove_stuffing(bits, select(active, find_seven_ones(bits) & ~bits & find_above_8f(previous_bytes), 0U));
    const Word fill = bit_count_ & 31U;
    low_ = select(active, low_ | (bits << fill), low_);
    high_ = select(active, (bits >> 1) >> (fill ^ 31U), high_);
    bit_count_ = select(active, bit_count_ + count, bit_count_);
    index_ = select(active, index_ - 1, index_);
    prefetched_ = suffix_.load_word(as_unsigned(max(index_, 0)));
  }

  CleanupSuffix<Word> suffix_;
  // The index of the next word. `prefetched_` is that word, loaded one refill ahead to hide the memory latency.
  decltype(as_signed(Word{})) index_;
  Word prefetched_;
  Word first_word_bytes_;
  Word last_byte_;
  Word low_;
  Word high_;
  Word bit_count_;
};

// Decodes the MEL bit-stream into a queue of MEL symbols, one bit each (T.814 7.1.3 and 7.3.3).
template <class Word>
class MelDecoder {
 public:
  SUBBAND_INLINE explicit MelDecoder(const CleanupSuffix<Word>& suffix)
      : suffix_(suffix),
        position_(suffix.begin),
        byte_width_(8U),
        bits_(0U),
        bit_count_(0U),
        state_(0U),
        symbols_(0U),
        symbol_count_(0U),
        last_symbol_(0U) {}

  // Buffers at least `count` symbols; `count` must not exceed 32. All lanes refill together, so the slowest lane
  // determines the cost.
  SUBBAND_INLINE void refill(uint32_t count) {
    insert_last_symbol();
    while (any(symbol_count_ < count)) {
      const auto active = symbol_count_ < count;
      if (any(active && bit_count_ < 6U)) read_byte();
      decode_run(active);
      insert_last_symbol();
    }
  }

  [[nodiscard]] SUBBAND_INLINE Word peek_symbol() const { return symbols_ & 1U; }

  template <class Mask>
  SUBBAND_INLINE void skip(Mask lanes) {
    symbols_ = select(lanes, symbols_ >> 1, symbols_);
    symbol_count_ = select(lanes, symbol_count_ - 1U, symbol_count_);
  }

  // `count` must be below 32.
  [[nodiscard]] SUBBAND_INLINE Word peek_symbols(Word count) const { return symbols_ & ~(~0U << count); }
  SUBBAND_INLINE void skip_symbols(Word count) {
    symbols_ >>= count;
    symbol_count_ -= count;
  }

 private:
  // `state_` is 11 * MEL_k, whose high bits give MEL_E of Table 2 without a lookup.
  static constexpr uint32_t kStateStep = 11;

  template <class Mask>
  SUBBAND_INLINE void decode_run(Mask active) {
    const Word exponent = select(state_ > 10 * kStateStep, (state_ >> 5) + 1U, state_ >> 5);
    const auto full_run = has_any(bits_, 0x80000000U);
    const Word used_bits = select(active, select(full_run, Word(1U), exponent + 1U), 0U);
    const Word run_length = select(full_run, 1U << exponent, (bits_ >> (exponent ^ 31U)) + 1U);
    const Word state =
        select(full_run, min(state_ + kStateStep, 12 * kStateStep), max(state_, kStateStep) - kStateStep);
    bits_ <<= used_bits;
    bit_count_ -= used_bits;
    state_ = select(active, state, state_);
    symbol_count_ = select(active, symbol_count_ + run_length, symbol_count_);
    last_symbol_ = select(active, select(full_run, Word(0U), 1U), last_symbol_);
  }

  // A run may extend past the 32 bits of `symbols_`. Its zeros need no storage, and its terminating 1 is inserted once
  // it fits.
  SUBBAND_INLINE void insert_last_symbol() {
    const Word bit_index = symbol_count_ - 1U;
    symbols_ = select(bit_index < 32U, symbols_ | (last_symbol_ << (bit_index & 31U)), symbols_);
  }

  SUBBAND_INLINE void read_byte() {
    const auto has_space = bit_count_ < 25U;
    const Word remaining_bytes = suffix_.end - position_;
    Word byte = (suffix_.load_word(position_ >> 2) >> ((position_ & 3U) << 3)) & 0xFFU;
    // The 12 bits of Scup, and all bits after them, read as ones.
    byte |= select(remaining_bytes < 2U, Word(0xFFU), select(remaining_bytes == 2U, Word(0x0FU), 0U));
    bits_ = select(has_space, bits_ | ((byte << (32U - byte_width_)) >> (bit_count_ & 31U)), bits_);
    bit_count_ = select(has_space, bit_count_ + byte_width_, bit_count_);
    byte_width_ = select(has_space, select(byte == 0xFFU, Word(7U), 8U), byte_width_);
    position_ = select(has_space && remaining_bytes > 1U, position_ + 1U, position_);
  }

  CleanupSuffix<Word> suffix_;
  Word position_;
  Word byte_width_;
  // The next bit is the most significant.
  Word bits_;
  Word bit_count_;
  Word state_;
  // The next symbol is the least significant bit.
  Word symbols_;
  Word symbol_count_;
  Word last_symbol_;
};

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
