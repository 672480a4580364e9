// The CPU decoder's MagSgn bit-stream readers. A stream is unstuffed once, and then read one vector of quads at a time.
#if defined(SUBBAND_J2K_HT_MAGSGN_CPU_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_HT_MAGSGN_CPU_INL_H
#undef SUBBAND_J2K_HT_MAGSGN_CPU_INL_H
#else
#define SUBBAND_J2K_HT_MAGSGN_CPU_INL_H
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/geometry.h"
#include "base/portable.h"
#include "simd/vector-inl.h"

#include "codecs/j2k/ht/magsgn_decoder-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using Words = Lanes<uint32_t>;

// Readers load up to this many bytes past the last one that they use.
inline constexpr size_t kStreamPadding = std::max<size_t>(5 * sizeof(Words), 64);

// May write up to one vector past `length`. For a short copy, a masked load is cheaper than a call to `memcpy`.
HWY_INLINE void copy_bytes(const uint8_t* source, size_t length, void* destination) {
  if (SUBBAND_AVX512 && length <= sizeof(Words)) {
    store(load_partial<Words>(reinterpret_cast<const std::byte*>(source), length), static_cast<uint32_t*>(destination));
  } else {
    std::memcpy(destination, source, length);
  }
}

#if SUBBAND_VECTORS
// Removes the stuffing bits (T.814 7.1.2), and returns the number of bits written. Between two stuffed bytes all bits
// move by the same amount, so each such run takes one vector shift.
HWY_INLINE size_t unstuff_magsgn_bytes(const uint8_t* source, size_t length, uint8_t* destination) {
  namespace hn = simd::hn;
  const simd::Tag<uint8_t> tag;
  const simd::Tag<uint64_t> word_tag;
  const uint8_t* const end = source + length;
  size_t written_bits = 0;
  uint32_t pending = 0;
  while (source < end) {
    const auto fill = static_cast<int>(written_bits % 8);
    const auto bytes = hn::BitCast(word_tag, hn::LoadU(tag, source));
    const auto previous_bytes = hn::BitCast(word_tag, hn::LoadU(tag, source - 8));
    const auto shifted =
        hn::ShiftLeftSame(bytes, fill) | hn::ShiftRightSame(hn::ShiftRight<1>(previous_bytes), 63 - fill);
    hn::StoreU(hn::BitCast(tag, shifted), tag, destination + (written_bits / 8));
    destination[written_bits / 8] = static_cast<uint8_t>(pending | (source[0] << fill));

    const intptr_t stuffed_index = hn::FindFirstTrue(tag, hn::LoadU(tag, source - 1) == hn::Set(tag, 0xFF));
    const auto available_bytes = static_cast<intptr_t>(min<size_t>(hn::Lanes(tag), end - source));
    const bool ends_stuffed = stuffed_index >= 0 && stuffed_index < available_bytes;
    const intptr_t consumed_bytes = ends_stuffed ? stuffed_index + 1 : available_bytes;
    source += consumed_bytes;
    written_bits += (8 * consumed_bytes) - (ends_stuffed ? 1 : 0);
    pending = ((source[-1] << (ends_stuffed ? 1 : 0)) & 0xFFU) >> (8 - (written_bits % 8));
  }
  destination[written_bits / 8] = static_cast<uint8_t>(pending);
  return written_bits;
}
#else
HWY_INLINE size_t unstuff_magsgn_bytes(const uint8_t* source, size_t length, uint8_t* destination) {
  size_t written_bits = 0;
  uint64_t pending = 0;
  for (size_t offset = 0; offset < length; offset += 4) {
    uint32_t bytes = 0;
    std::memcpy(&bytes, source + offset, 4);
    const uint32_t count = unstuff_magsgn(bytes, (source + offset)[-1]);
    const size_t fill = written_bits % 8;
    pending |= uint64_t{bytes} << fill;
    std::memcpy(destination + (written_bits / 8), &pending, 8);
    pending >>= (fill + count) & ~size_t{7};
    written_bits += count;
  }
  // The zero bytes that pad the last word are not part of the stream. The first of them was counted as 7 bits.
  const size_t padding = round_up<size_t>(length, 4) - length;
  return padding == 0 ? written_bits : written_bits - ((8 * padding) - 1);
}
#endif

// A code-block's MagSgn bytes. A vector load stalls if it spans recent narrower stores, so the caller copies all
// streams of a BlockGroup, then unstuffs all, and only then reads them.
class MagSgnBuffer {
 public:
  HWY_INLINE static size_t get_capacity(size_t length) {
    return round_up(kLeadBytes + length + kStreamPadding, kLeadBytes / 2);
  }

  // The copy is padded for vector loads, and ends with the implicit 0xFF that terminates the stream.
  HWY_INLINE void copy(const uint8_t* data, size_t length, uint8_t* destination) {
    constexpr uint8_t kTerminator[4] = {0xFF};
    bytes_ = destination;
    length_ = length;
    std::memset(bytes_ + kLeadBytes - 8, 0, 8);
    copy_bytes(data, length, bytes_ + kLeadBytes);
    std::memcpy(bytes_ + kLeadBytes + length, kTerminator, sizeof kTerminator);
  }

  HWY_INLINE void remove_stuffing() {
    bit_count_ = static_cast<uint32_t>(unstuff_magsgn_bytes(bytes_ + kLeadBytes, length_ + 1, bytes_));
    auto* const end = reinterpret_cast<std::byte*>(bytes_ + (bit_count_ / 8) + 1);
    SUBBAND_UNROLL
    for (size_t i = 0; i < kStreamPadding; i += sizeof(Words)) store_partial(Words(0U), end + i, sizeof(Words));
  }

  [[nodiscard]] HWY_INLINE const uint32_t* get_words() const { return reinterpret_cast<const uint32_t*>(bytes_); }
  [[nodiscard]] HWY_INLINE uint32_t get_bit_count() const { return bit_count_; }

 private:
  // Unstuffing works in place, and writes this many bytes behind its read position.
  static constexpr size_t kLeadBytes = 128;

  uint8_t* bytes_;
  size_t length_;
  uint32_t bit_count_;
};

// Reads one code-block's stream with one quad per lane. Bits past its end read as zero.
template <class Word>
class MagSgnStream {
 public:
  HWY_INLINE explicit MagSgnStream(const MagSgnBuffer& bytes)
      : words_(bytes.get_words()), available_(bytes.get_bit_count()) {}

  HWY_INLINE Word advance(Word lengths) {
    const Word ends = inclusive_scan(lengths);
    window_ = words_ + min(position_ / 32, (available_ / 32) + 1);
    const Word starts = ends - lengths + (position_ % 32);
    position_ += static_cast<uint32_t>(extract_last_lane(ends));
    return starts;
  }

  [[nodiscard]] HWY_INLINE Word peek_bits(Word position) const {
    if constexpr (sizeof(LaneType<Word>) == 8) {
      return peek_word(static_cast<uint32_t>(position)) | (Word{peek_word(static_cast<uint32_t>(position) + 32)} << 32);
    } else {
      return peek_word(position);
    }
  }

  [[nodiscard]] HWY_INLINE Word peek_short_bits(Word position) const {
    if constexpr (Scalar<Word>) {
      return peek_word(static_cast<uint32_t>(position));
    } else {
      constexpr int kCount = kLaneCount<Word>;
      const Word index = position >> 5;
      return funnel_shift_right(permute(load<Word>(window_), load<Word>(window_ + kCount), index),
                                permute(load<Word>(window_ + 1), load<Word>(window_ + kCount + 1), index), position);
    }
  }

  template <class Mask>
  [[nodiscard]] HWY_INLINE bool any_lane(Mask mask) const {
    return any(mask);
  }

  [[nodiscard]] HWY_INLINE bool has_overrun() const { return position_ > available_; }

 private:
  template <class Position>
  [[nodiscard]] HWY_INLINE Position peek_word(Position position) const {
    return funnel_shift_right(lookup(window_, position >> 5), lookup(window_ + 1, position >> 5), position);
  }

  const uint32_t* words_;
  const uint32_t* window_ = nullptr;
  uint32_t available_;
  uint32_t position_ = 0;
};

#if SUBBAND_VECTORS
// Reads a different code-block's stream in each lane. `starts` is each stream's bit offset from `words`.
class MagSgnLaneStreams {
 public:
  // A lane loads 32 bits from a byte address, so this many are valid at any bit position.
  static constexpr uint32_t kMaxBits = 25;

  HWY_INLINE MagSgnLaneStreams(const uint32_t* words, Words starts, Words lengths)
      : words_(words), position_(starts), end_(starts + lengths) {}

  HWY_INLINE Words advance(Words lengths) {
    const Words start = min(position_, end_ + 8U);
    position_ += lengths;
    return start;
  }

  [[nodiscard]] HWY_INLINE Words peek_bits(Words position) const {
    return Words(simd::hn::GatherOffset(simd::Tag<uint32_t>(), words_, as_signed(position >> 3).raw)) >>
           (position & 7U);
  }
  [[nodiscard]] HWY_INLINE Words peek_short_bits(Words position) const { return peek_bits(position); }
  [[nodiscard]] HWY_INLINE static bool any_lane(simd::Mask<uint32_t> mask) { return any(mask); }
  [[nodiscard]] HWY_INLINE auto has_overrun() const { return position_ > end_; }

 private:
  const uint32_t* words_;
  Words position_;
  Words end_;
};
#endif

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
