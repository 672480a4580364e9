// Assembles an HT cleanup segment from its bit-streams: bit stuffing, MEL coding and termination (T.814 F.4).
#if defined(SUBBAND_J2K_HT_ENCODE_SEGMENT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_HT_ENCODE_SEGMENT_INL_H
#undef SUBBAND_J2K_HT_ENCODE_SEGMENT_INL_H
#else
#define SUBBAND_J2K_HT_ENCODE_SEGMENT_INL_H
#endif

#include <cstdint>

#include "base/geometry.h"
#include "base/portable.h"
#include "codecs/j2k/ht/mel_vlc_streams-inl.h"
#include "codecs/j2k/plan/coded_block.h"
#include "simd/bits.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

// The VLC bit-stream starts with the four bits that later receive the low nibble of Scup.
inline constexpr uint32_t kVlcLeadBits = 4;

// Stuffs a bit-stream, four bytes per lane: MagSgn or SigProp, or with kBackwards VLC or MagRef. Stuffing bits are
// rare, so all lanes read their bytes as if there were none, and the bytes after each one that is found are read again.
//
// The Source parameter provides:
//   get_lane_indices()               each lane's index
//   peek_words(position)             32 bits per lane, starting at bit `position`; bits past the end are zero
//   get_previous_word(last, words)   the equivalent of `slide_lanes_up`
//   find_first_lane(mask)            the lowest lane in which `mask` is set, or kNone
template <class Word, uint32_t kLanes, bool kBackwards>
class BitStuffer {
 public:
  SUBBAND_INLINE BitStuffer() : last_(kBackwards ? ~0U : 0U) {}

  // Returns the position of the first source bit that has not been output.
  [[nodiscard]] SUBBAND_INLINE uint32_t get_position() const { return position_; }
  [[nodiscard]] SUBBAND_INLINE uint32_t get_output_word_count() const { return output_bits_ / 32; }
  [[nodiscard]] SUBBAND_INLINE uint32_t get_stuffing_bit_count() const { return output_bits_ - position_; }

  template <class Source>
  SUBBAND_INLINE Word stuff_next_words(const Source& source) {
    Word words = source.peek_words(position_);
    for (Word unchecked = ~0U;;) {
      const Word previous_bytes = (words << 8) | (source.get_previous_word(last_, words) >> 24);
      const Word marks = unchecked & (kBackwards ? find_seven_ones(words) & find_above_8f(previous_bytes)
                                                 : find_seven_ones(previous_bytes) & previous_bytes);
      const uint32_t lane = source.find_first_lane(marks != 0U);
      if (lane == kNone) break;
      const Word through_mark = marks ^ (marks - 1U);
      const auto is_marked_lane = source.get_lane_indices() == lane;
      unchecked = select(is_marked_lane, ~through_mark, select(source.get_lane_indices() > lane, Word(~0U), 0U));
      words = (words & select(is_marked_lane, through_mark >> 1, ~unchecked)) |
              (source.peek_words(--position_) & unchecked);
    }
    last_ = words;
    position_ += 32 * kLanes;
    output_bits_ += 32 * kLanes;
    return words;
  }

 private:
  Word last_;
  uint32_t position_ = 0;
  uint32_t output_bits_ = 0;
};

// Returns how many of the stuffed MagSgn bytes the segment needs. A final 0xFF is dropped, because the decoder supplies
// it (T.814 7.1.2).
SUBBAND_INLINE uint32_t get_magsgn_length(const uint8_t* bytes, uint32_t bits) {
  const uint32_t count = ceil_div(bits, 8U);
  const uint32_t unused_bits = (8 * count) - bits;
  if (count > 1 && bytes[count - 2] == 0xFF) return unused_bits == 7 ? count - 2 : count;
  return count > 0 && bytes[count - 1] == 0xFFU >> unused_bits ? count - 1 : count;
}

// The last, incomplete MEL byte. `used_mask` marks its valid bits.
struct MelTail {
  uint8_t* cursor;
  uint32_t byte;
  uint32_t used_mask;
};

// Encodes `count` MEL symbols with the adaptive run-length code of T.814 F.3, one run per iteration. At least 64 zero
// bits must follow them in `mel_symbols`.
SUBBAND_INLINE MelTail encode_mel_symbols(const uint32_t* mel_symbols, uint32_t count, uint8_t* destination) {
  // MEL_E of T.814 Table 2, with one hexadecimal digit per state.
  constexpr uint64_t kExponents = 0x5433222111000;
  uint32_t state_shift = 0;
  uint32_t bits = 0;
  int32_t free_bits = 8;
  for (uint32_t position = 0; position < count;) {
    const uint32_t exponent = static_cast<uint32_t>(kExponents >> state_shift) & 7;
    const uint32_t run = count_trailing_zeros(
        funnel_shift_right(mel_symbols[position / 32], mel_symbols[(position / 32) + 1], position));
    const bool full_run = run >> exponent != 0;
    const uint32_t length = full_run ? 1 : exponent + 1;
    position += min(run + 1, 1U << exponent);
    state_shift = full_run ? min(state_shift + 4, 48U) : max(state_shift, 4U) - 4;
    bits = (bits << length) | (full_run ? 1 : run);
    free_bits -= static_cast<int32_t>(length);
    if (free_bits <= 0) {
      const uint32_t byte = bits >> -free_bits;
      *destination++ = static_cast<uint8_t>(byte);
      bits ^= byte << -free_bits;
      free_bits += byte == 0xFF ? 7 : 8;
    }
  }
  return {destination, bits << free_bits, (0xFFU << free_bits) & 0xFF};
}

// A stuffed bit-stream. Bits fill each byte from the least significant.
struct StuffedStream {
  uint8_t* bytes;
  uint32_t bit_count;
};

struct CleanupLayout {
  uint32_t length;
  // The caller must copy this many VLC bytes in reverse order, starting at the segment's second-to-last byte.
  uint32_t vlc_bytes;
};

// Terminates the MagSgn bytes, which start the segment, and writes the MEL bytes and Scup after them.
SUBBAND_INLINE CleanupLayout terminate_cleanup_segment(StuffedStream magsgn, const uint32_t* mel_symbols,
                                                       uint32_t mel_symbol_count, StuffedStream vlc) {
  uint8_t* const suffix = magsgn.bytes + get_magsgn_length(magsgn.bytes, magsgn.bit_count);
  MelTail mel = encode_mel_symbols(mel_symbols, mel_symbol_count, suffix);
  uint32_t vlc_bytes = ceil_div(vlc.bit_count, 8U);
  if (mel.used_mask != 0) {
    // The last MEL byte and the last VLC byte are fused if their valid bits agree and the result is not 0xFF.
    const uint32_t last = vlc.bytes[vlc_bytes - 1];
    const uint32_t used_mask = 0xFFU >> ((8 * vlc_bytes) - vlc.bit_count);
    const bool is_fused =
        vlc_bytes > 1 && ((mel.byte ^ last) & mel.used_mask & used_mask) == 0 && (mel.byte | last) != 0xFF;
    *mel.cursor++ = static_cast<uint8_t>(is_fused ? mel.byte | last : mel.byte);
    vlc_bytes -= is_fused ? 1 : 0;
  }
  const uint32_t suffix_bytes = static_cast<uint32_t>(mel.cursor - suffix) + vlc_bytes + 1;
  vlc.bytes[0] = static_cast<uint8_t>((vlc.bytes[0] & 0xF0) | (suffix_bytes & 15));
  suffix[suffix_bytes - 1] = static_cast<uint8_t>(suffix_bytes >> 4);
  return {static_cast<uint32_t>(suffix - magsgn.bytes) + suffix_bytes, vlc_bytes};
}

// A `length` of 0 means that the code-block has no passes.
SUBBAND_INLINE void record_cleanup_result(CodedBlock& coded, const BlockJob& job, uint32_t length,
                                          bool too_many_bit_planes) {
  coded.length = length;
  coded.cleanup_length = static_cast<uint16_t>(length);
  coded.pass_count = length != 0 ? 1 : 0;
  coded.zero_bit_planes = job.zero_bit_planes;
  coded.error = too_many_bit_planes ? BlockError::too_many_bit_planes : BlockError::none;
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
