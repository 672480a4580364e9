// The CPU encoder's bit-stream writer. It first lists the fields, and then packs and stuffs them one vector at a time.
#if defined(SUBBAND_J2K_HT_ENCODE_STREAMS_CPU_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_HT_ENCODE_STREAMS_CPU_INL_H
#undef SUBBAND_J2K_HT_ENCODE_STREAMS_CPU_INL_H
#else
#define SUBBAND_J2K_HT_ENCODE_STREAMS_CPU_INL_H
#endif

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/arena.h"
#include "base/portable.h"
#include "codecs/j2k/plan/coded_block.h"
#include "simd/vector-inl.h"

#include "codecs/j2k/ht/encode_segment-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using Words = Lanes<uint32_t>;
inline constexpr uint32_t kLanes = kLaneCount<Words>;

#if SUBBAND_VECTORS
// Stores the lanes selected by `mask` contiguously, followed by unspecified lanes, and returns their count.
HWY_INLINE size_t store_selected(simd::Mask<uint32_t> mask, Words words, uint32_t* destination) {
#if SUBBAND_AVX512
  store(Words(simd::hn::Compress(words.raw, mask.raw)), destination);
#else
  // On these targets, Highway 1.0.3's Compress copies its table to the stack in every call.
  static constexpr auto kCompressIndices = [] {
    std::array<std::array<uint8_t, Words::kCount>, 1 << Words::kCount> indices{};
    for (size_t mask_bits = 0; mask_bits < indices.size(); ++mask_bits) {
      for (size_t remaining = mask_bits, i = 0; remaining != 0; remaining &= remaining - 1)
        indices[mask_bits][i++] = std::countr_zero(remaining);
    }
    return indices;
  }();
  uint8_t mask_bits[8];
  simd::hn::StoreMaskBits(simd::Tag<uint32_t>(), mask.raw, mask_bits);
  store(permute(words, load<Words>(kCompressIndices[mask_bits[0]].data())), destination);
#endif
  return simd::hn::CountTrue(simd::Tag<uint32_t>(), mask.raw);
}
HWY_INLINE intptr_t find_first_true(simd::Mask<uint32_t> mask) {
  return simd::hn::FindFirstTrue(simd::Tag<uint32_t>(), mask.raw);
}
#else
HWY_INLINE size_t store_selected(bool mask, uint32_t word, uint32_t* destination) {
  *destination = word;
  return mask ? 1 : 0;
}
HWY_INLINE intptr_t find_first_true(bool mask) { return mask ? 0 : -1; }
#endif

HWY_INLINE void copy_backwards(const uint8_t* source, size_t count, uint8_t* end) {
  size_t offset = 0;
  for (; offset + sizeof(Words) <= count; offset += sizeof(Words)) {
    const Words words = load<Words>(reinterpret_cast<const uint32_t*>(source + offset));
    store_partial(reverse_bytes(permute(words, (kLanes - 1) - make_lane_indices<Words>())),
                  reinterpret_cast<std::byte*>(end - offset - sizeof(Words)), sizeof(Words));
  }
  std::reverse_copy(source + offset, source + count, end - count);
}

class BitStream {
 public:
  BitStream() = default;
  // `max_fields` must include the fields of length 0.
  HWY_INLINE BitStream(ArenaScope& arena, size_t max_fields)
      : first_(arena.allocate<uint32_t>((2 * max_fields) + (size_t{7} * kLanes) + 2).data() + (size_t{2} * kLanes)),
        next_(first_),
        bit_count_(0) {}

  // Adopts the prefix sums of a stream that is already packed. `last_sum` is the final sum, which is not yet stored.
  HWY_INLINE BitStream(uint32_t* sums, uint32_t bit_count, Words last_sum) : first_(sums), next_(sums) {
    finish_sums(bit_count, last_sum);
  }

  template <class Mask>
  [[nodiscard]] HWY_INLINE bool any_lane(Mask mask) const {
    return any(mask);
  }

  template <class Word, size_t kCount>
  HWY_INLINE void append(const Word (&bits)[kCount], const Word (&lengths)[kCount]) {
    if constexpr (Scalar<Word> && kLanes > 1) {
      // The 64-bit path is scalar, so it fills each vector one field at a time.
      for (size_t i = 0; i < kCount; ++i) {
        next_[0] = bits[i];
        next_[kLanes] = lengths[i];
        if ((++next_ - first_) % kLanes == 0) next_ += kLanes;
      }
    } else {
      store_by_lane(bits, next_);
      store_by_lane(lengths, next_ + kLanes);
      next_ += 2 * kCount * kLanes;
    }
  }

  // Concatenates the fields, in place.
  //
  // Fields do not overlap, so each output word is the sum of the field bits that fall into it. This function computes a
  // prefix sum over all shifted fields, and keeps it at each field that ends a word. The words are the differences of
  // consecutive kept sums.
  HWY_INLINE void pack() {
    for (; (next_ - first_) % kLanes != 0; ++next_) next_[0] = next_[kLanes] = 0;
    Words position = 0U;
    Words sum = 0U;
    uint32_t* destination = first_;
    for (const uint32_t* source = first_; source < next_; source += size_t{2} * kLanes) {
      const Words bits = load<Words>(source);
      const Words lengths = load<Words>(source + kLanes);
      const Words ends = inclusive_scan(lengths) + position;
      const Words starts = ends - lengths;
      const Words overflow_bits = (bits >> 1) >> (~starts & 31U);
      const Words sums = inclusive_scan((bits << (starts & 31U)) | overflow_bits) + sum;
      destination += store_selected(has_any(starts ^ ends, 32U), sums - overflow_bits, destination);
      position = permute(ends, Words(kLanes - 1));
      sum = permute(sums, Words(kLanes - 1));
    }
    finish_sums(extract_last_lane(position), sum);
  }

  // The following functions require a packed stream.

  [[nodiscard]] HWY_INLINE uint32_t get_bit_count() const { return bit_count_; }

  // Converts the prefix sums to words, in place. At least two zero words follow them.
  [[nodiscard]] HWY_INLINE const uint32_t* decode_words() const {
    Words previous = 0U;
    for (uint32_t* cursor = first_; cursor < first_ + (bit_count_ / 32) + 3; cursor += kLanes) {
      const Words sums = load<Words>(cursor);
      store(sums - slide_lanes_up(previous, sums), cursor);
      previous = sums;
    }
    return first_;
  }

  template <bool kBackwards>
  HWY_INLINE StuffedStream write_stuffed(uint8_t* destination) const {
    BitStuffer<Words, kLanes, kBackwards> stuffer;
    for (auto* cursor = reinterpret_cast<std::byte*>(destination); stuffer.get_position() <= bit_count_;
         cursor += sizeof(Words)) {
      store_partial(stuffer.stuff_next_words(*this), cursor, sizeof(Words));
    }
    return {destination, bit_count_ + stuffer.get_stuffing_bit_count()};
  }

  // The following functions implement the Source parameter of BitStuffer.

  [[nodiscard]] HWY_INLINE static Words get_lane_indices() { return make_lane_indices<Words>(); }
  [[nodiscard]] HWY_INLINE static Words get_previous_word(Words last, Words words) {
    return slide_lanes_up(last, words);
  }

  template <class Mask>
  [[nodiscard]] HWY_INLINE static uint32_t find_first_lane(Mask mask) {
    return static_cast<uint32_t>(find_first_true(mask));
  }

  [[nodiscard]] HWY_INLINE Words peek_words(uint32_t position) const {
    const uint32_t* const cursor = first_ + (as_signed(position) >> 5);
    const auto sums = load<Words>(cursor);
    return funnel_shift_right(sums - load<Words>(cursor - 1), load<Words>(cursor + 1) - sums, Words(position));
  }

 private:
  HWY_INLINE void finish_sums(uint32_t bit_count, Words sum) {
    bit_count_ = bit_count;
    first_[-2] = first_[-1] = 0;
    for (size_t i = 0; i < kLanes + 3; i += kLanes) store(sum, first_ + (bit_count / 32) + i);
  }

  // Stores the fields in lane order to every other vector, since vectors of bits and of lengths alternate.
  template <size_t kCount>
  HWY_INLINE static void store_by_lane(const Words (&fields)[kCount], uint32_t* destination) {
    Words interleaved[kCount];
    SUBBAND_UNROLL
    for (size_t i = 0; i < kCount; ++i) interleaved[i] = fields[i];
    if constexpr (kLanes > 1 && kCount == 4) {
      interleave(interleaved[0], interleaved[2]);
      interleave(interleaved[1], interleaved[3]);
    }
    SUBBAND_UNROLL
    for (size_t i = 0; i + 1 < kCount; i += 2) interleave(interleaved[i], interleaved[i + 1]);
    SUBBAND_UNROLL
    for (size_t i = 0; i < kCount; ++i) store(interleaved[i], destination + (2 * i * kLanes));
  }

  // Until `pack`, the buffer alternates a vector of fields with a vector of their lengths.
  uint32_t* first_;
  uint32_t* next_;
  uint32_t bit_count_;
};

// The packed bit-streams of a code-block's cleanup pass, before they are stuffed and assembled into its segment.
struct CleanupStreams {
  const EncodeBlockTask* block;
  BitStream magsgn;
  BitStream vlc;
  BitStream mel_symbols;
};

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
