// Unstuffs the codeword segments of a code-block, so that the MQ decoder can read any number of bits at once instead of
// running BYTEIN. Stuffed bits are removed, carries are propagated, and a marker ends the data and is followed by ones
// (T.800 C.3.4, D.4.1, D.6).
#if defined(SUBBAND_J2K_CLASSIC_UNSTUFFING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_UNSTUFFING_INL_H
#undef SUBBAND_J2K_CLASSIC_UNSTUFFING_INL_H
#else
#define SUBBAND_J2K_CLASSIC_UNSTUFFING_INL_H
#endif

#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/classic/layout.h"
#include "codecs/j2k/plan/jobs.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

using namespace classic;

// This flag extends the code-block style. It marks a block that lacks its last passes and whose codeword is not
// terminated at the truncation point.
inline constexpr uint32_t kTruncatedStyleFlag = 0x100;

SUBBAND_INLINE uint32_t get_extended_style(const BlockJob& job) {
  const bool is_complete = job.pass_count + 2 == 3 * (job.bit_planes - job.zero_bit_planes);
  return job.style | (is_complete || (job.style & block_style::kTerminateEachPass) != 0 ? 0 : kTruncatedStyleFlag);
}

// Returns whether selective arithmetic coding bypass (D.6) has begun. Pass 0 is the code-block's first cleanup pass.
template <class Word>
SUBBAND_INLINE auto is_past_bypass_start(Word pass, Word style) {
  return has_any(style, block_style::kBypass) && pass > 9U;
}

template <class Word>
SUBBAND_INLINE auto starts_segment(Word pass, Pass pass_type, Word style) {
  const auto always = pass == 0U || has_any(style, block_style::kTerminateEachPass);
  return pass_type == Pass::refinement ? always : always || is_past_bypass_start(pass, style);
}

SUBBAND_INLINE uint32_t load_little_endian(const uint8_t* bytes) {
  return bytes[0] | (uint32_t{bytes[1]} << 8) | (uint32_t{bytes[2]} << 16) | (uint32_t{bytes[3]} << 24);
}

// Appends bits to an array of words, most significant bit first.
class WordWriter {
 public:
  SUBBAND_INLINE explicit WordWriter(uint32_t* words) : first_(words), next_(words) {}

  SUBBAND_INLINE void put_bits(uint32_t bits, uint32_t count) {
    buffer_ = (buffer_ << count) | bits;
    bit_count_ += count;
    if (bit_count_ >= 32) {
      bit_count_ -= 32;
      *next_++ = static_cast<uint32_t>(buffer_ >> bit_count_);
    }
  }

  // Adds one to the bits written so far, read as a single big-endian number.
  SUBBAND_INLINE void propagate_carry() {
    bool overflows = (++buffer_ & ((uint64_t{1} << bit_count_) - 1)) == 0;
    for (uint32_t* word = next_; overflows && word != first_;) overflows = ++*--word == 0;
  }

  // Appends kPaddingWords words of ones, and returns the number of bits before them.
  SUBBAND_INLINE uint32_t finish() {
    const uint32_t bits = (32 * static_cast<uint32_t>(next_ - first_)) + bit_count_;
    for (uint32_t i = 0; i < kPaddingWords; ++i) put_bits(~0U, 32);
    return bits;
  }

 private:
  uint32_t* first_;
  uint32_t* next_;
  uint64_t buffer_ = 0;
  uint32_t bit_count_ = 0;
};

// Writes the segment's bit count, its bits and the padding to `words`, and returns the end of the output.
SUBBAND_INLINE uint32_t* unstuff_segment(const uint8_t* bytes, uint32_t length, bool is_raw, uint32_t* words) {
  WordWriter writer(words + 1);
  bool is_stuffed = false;
  for (uint32_t offset = 0; offset < length;) {
    if (!is_stuffed && offset + 4 <= length) {
      const uint32_t four_bytes = load_little_endian(bytes + offset);
      if ((((four_bytes & 0x7F7F7F7F) + 0x01010101) & four_bytes & 0x80808080) == 0) {  // No byte is 0xFF.
        writer.put_bits(reverse_bytes(four_bytes), 32);
        offset += 4;
        continue;
      }
    }
    const uint32_t byte = bytes[offset++];
    if (is_stuffed && byte > 0x8F) break;
    if (is_stuffed && byte > 0x7F && !is_raw) writer.propagate_carry();
    writer.put_bits(is_stuffed ? byte & 0x7F : byte, is_stuffed ? 7 : 8);
    is_stuffed = byte == 0xFF;
  }
  words[0] = writer.finish();
  return words + 1 + (words[0] / 32) + kPaddingWords;
}

SUBBAND_INLINE Pass get_pass_type(uint32_t pass) { return static_cast<Pass>((pass + 2) % 3); }

// Writes every segment of the code-block to `words`, which needs `get_codeword_capacity(job)` entries.
SUBBAND_INLINE void unstuff_codeword(const BlockJob& job, uint32_t* words) {
  const uint32_t style = job.style;
  const uint8_t* bytes = job.data;
  // An empty codeword may be null, so the table of lengths has an index instead of a pointer.
  size_t segment = 0;
  const uint32_t pass_count = job.pass_count;
  for (uint32_t pass = 0; has_multiple_segments(job) && pass < pass_count; ++pass) {
    if (starts_segment(pass, get_pass_type(pass), style)) bytes += 4;
  }
  for (uint32_t pass = 0, end = 1; pass < pass_count; pass = end++) {
    while (end < pass_count && !starts_segment(end, get_pass_type(end), style)) ++end;
    const uint32_t length = has_multiple_segments(job) ? load_little_endian(job.data + (4 * segment++)) : job.length;
    const bool is_raw = is_past_bypass_start(pass, style) && get_pass_type(pass) != Pass::cleanup;
    words = unstuff_segment(bytes, min(length, (end - pass) * kMaxPassBytes), is_raw, words);
    bytes += length;
  }
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
