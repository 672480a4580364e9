// The encoder's last stage: bit stuffing of the codeword (T.800 C.2.7), and the truncation point of each coding pass.
#if defined(SUBBAND_J2K_CLASSIC_STUFFING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_STUFFING_INL_H
#undef SUBBAND_J2K_CLASSIC_STUFFING_INL_H
#else
#define SUBBAND_J2K_CLASSIC_STUFFING_INL_H
#endif

#include <cstdint>
#include <cstring>

#include "base/portable.h"
#include "codecs/j2k/classic/symbols.h"
#include "codecs/j2k/plan/coded_block.h"
#include "simd/bits.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

using namespace classic;

// Returns the 32 bits of the unstuffed codeword that start at bit `position`.
SUBBAND_INLINE uint32_t read_unstuffed_bits(const EncoderWorkspace& workspace, uint32_t position) {
  const uint16_t* const units = workspace.get_unstuffed_units() + (position / 16);
  return funnel_shift_left((uint32_t{units[0]} << 16) | units[1], uint32_t{units[2]} << 16, position % 16);
}

// Returns the length in bits of the shortest codeword prefix that decodes the pass. A decoder appends ones to a
// truncated codeword (T.800 C.3.4), so it stays below the upper bound of the pass's interval only if the prefix
// includes the first bit in which the codeword differs from that bound.
SUBBAND_INLINE uint32_t compute_truncation_bits(const EncoderWorkspace& workspace, PassMark mark) {
  uint32_t end = mark.position;
  uint32_t code = read_unstuffed_bits(workspace, end - 32);
  uint32_t upper_bound = code + ((mark.upper_bound - code) & 0xFFFF);
  // The carry stops inside the codeword, because the code-block's first decision of 1 has lowered the upper bound.
  while (upper_bound < code) {
    end -= 32;
    code = read_unstuffed_bits(workspace, end - 32);
    upper_bound = code + 1;
  }
  return end + 1 - bit_width(code ^ upper_bound);
}

// Writes the codeword with a zero bit after each 0xFF byte, and sets the lengths in `coded`. In each iteration every
// thread of ThreadGroup takes four bytes, and the output is kept up to the first 0xFF.
template <class ThreadGroup>
SUBBAND_INLINE void stuff_codeword(const EncoderWorkspace& workspace, CodedBlock& coded) {
  const uint32_t pass_count = coded.pass_count;
  for (uint32_t pass = ThreadGroup::get_thread_index(); pass < pass_count; pass += ThreadGroup::kThreadCount)
    workspace.marks[pass].position = compute_truncation_bits(workspace, workspace.marks[pass]);
  ThreadGroup::synchronize();
  uint8_t* const data = coded.data;
  CodedPass* const truncation_points = coded.truncation_points;
  const uint32_t thread_offset = 4 * ThreadGroup::get_thread_index();
  uint32_t position = 32;
  uint32_t length = 0;
  // This is 1 after a 0xFF byte. No pass ends with 0xFF, because the last bit that it needs is a zero.
  uint32_t stuffed = 0;
  for (uint32_t pass = truncation_points != nullptr ? 0 : pass_count - 1; pass < pass_count; ++pass) {
    const uint32_t truncation_bits = workspace.marks[pass].position;
    while (position < truncation_bits) {
      position -= stuffed;
      const uint32_t bits =
          read_unstuffed_bits(workspace, position + (8 * thread_offset)) & (~0U >> (thread_offset == 0 ? stuffed : 0));
      const uint32_t ff_bytes = ((bits & 0x7F7F7F7F) + 0x01010101) & bits & 0x80808080;
      uint32_t byte_count = min((truncation_bits - position + 7) / 8, 4 * ThreadGroup::kThreadCount);
      stuffed = 0;
      if (ThreadGroup::any(ff_bytes != 0)) {
        const uint32_t bytes_through_ff =
            ThreadGroup::broadcast_first(ff_bytes != 0, thread_offset + (count_leading_zeros(ff_bytes) / 8) + 1);
        stuffed = bytes_through_ff <= byte_count ? 1 : 0;
        byte_count = min(byte_count, bytes_through_ff);
      }
      if (thread_offset < byte_count) {
        const uint32_t big_endian = reverse_bytes(bits);
        std::memcpy(data + length + thread_offset, &big_endian, sizeof big_endian);
      }
      ThreadGroup::synchronize();
      length += byte_count;
      position += 8 * byte_count;
    }
    if (truncation_points != nullptr && thread_offset == 0) truncation_points[pass].end = length;
  }
  if (thread_offset == 0) coded.length = length;
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
