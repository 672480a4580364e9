// The state of a code-block's MQ arithmetic decoder (T.800 C.3) on the CPU, and the serial decoder for it. A decision
// has no data-dependent branch.
#if defined(SUBBAND_J2K_CLASSIC_SERIAL_MQ_DECODER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_SERIAL_MQ_DECODER_INL_H
#undef SUBBAND_J2K_CLASSIC_SERIAL_MQ_DECODER_INL_H
#else
#define SUBBAND_J2K_CLASSIC_SERIAL_MQ_DECODER_INL_H
#endif

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "codecs/j2k/classic/layout.h"
#include "codecs/j2k/classic/tables.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using namespace classic;

// The vector decoder has a context's state in one byte: a row index, plus 128 if the more probable symbol (MPS) is 1.
// The rows are those of Table C.2, rotated so that all irregular MPS transitions and most varying bytes of Qe share a
// shuffle.
constexpr uint8_t get_state_row(uint32_t index) { return index < 14 ? index + 33 : index - 13; }

// This row does not adapt, and returns the codeword's bits unchanged (kRawEstimate).
inline constexpr uint32_t kRawRow = 47;

// A context's state has Qe in its top 16 bits, the vector decoder's state in byte 1, the MPS in bit 0, and twice its
// row of Table C.2 in the rest of byte 0. That byte is its index into `after_mps` and `after_lps`.
struct SerialStateTable {
  static constexpr uint32_t kUniformRow = 46;

  static constexpr uint64_t make_state(uint32_t row, uint32_t mps) {
    const uint32_t lane_state = (row == kRawRow ? kRawRow : get_state_row(row)) + (128 * mps);
    return (uint64_t{(row == kRawRow ? kRawEstimate : kEstimates[row]) >> 16} << 48) | (lane_state << 8) |
           ((2 * row) + mps);
  }
  static constexpr HWY_INLINE uint8_t get_lane_state(uint64_t state) { return static_cast<uint8_t>(state >> 8); }

  constexpr SerialStateTable() {
    for (uint32_t index = 0; index < 2 * (kRawRow + 1); ++index) {
      const uint32_t estimate = index / 2 == kRawRow ? make_estimate(0, kRawRow, kRawRow) : kEstimates[index / 2];
      after_mps[index] = make_state(estimate % kMpsSense, index % 2);
      after_lps[index] = make_state((estimate >> 8) % kMpsSense, (index ^ ((estimate >> 8) / kMpsSense)) % 2);
      const uint64_t state = make_state(index / 2, index % 2);
      if (index / 2 != kUniformRow) from_lane_state[get_lane_state(state)] = state;
    }
  }

  uint64_t after_mps[2 * (kRawRow + 1)] = {};
  uint64_t after_lps[2 * (kRawRow + 1)] = {};
  uint64_t from_lane_state[128 + kRawRow + 1] = {};
};

// Returns at least 57 bits from the bit offset `position` of `words`, whose bytes are in big-endian order, and after
// them a sentinel bit of 1. All bits from `end` on read as ones, like the padding of a segment.
HWY_INLINE uint64_t peek_codeword(const uint32_t* words, size_t position, size_t end) {
  const size_t clamped = min(position, end);
  const auto* const bytes = reinterpret_cast<const std::byte*>(words) + (clamped / 8);
  return (std::byteswap(load<uint64_t>(reinterpret_cast<const uint64_t*>(bytes))) | 1) << (clamped % 8);
}

// A code-block's MQ decoder between decisions. The serial and the vector decoder both resume from it.
struct MqState {
  // The contexts are indexed as in tables.h, and the magnitude refinement contexts follow them.
  static constexpr uint32_t kRunLength = kRunLengthContext / kContextStep;
  static constexpr uint32_t kFirstSign = kFirstSignContext / kContextStep;
  static constexpr uint32_t kFirstRefinement = kContextCount;
  using Contexts = std::array<uint64_t, kFirstRefinement + 3>;

  // Runs INITDEC (C.3.5) on the next segment.
  HWY_INLINE void begin_segment() {
    const size_t first = next_segment + 1;
    end = (32 * first) + words[next_segment];
    next_segment = (end / 32) + kPaddingWords;
    // In big-endian order, a load can start at any byte.
    for (uint32_t& word : std::span(words + first, words + next_segment)) word = std::byteswap(word);
    position = (32 * first) + 15;
    set_registers(0x8000, static_cast<uint16_t>(std::byteswap(words[first]) >> 17));
  }

  // `position` must be the offset of the bit after `code_high`.
  HWY_INLINE void set_registers(uint16_t interval_high, uint16_t code_high) {
    interval = uint64_t{interval_high} << 48;
    code = (uint64_t{code_high} << 48) | (read_word() << 15);
  }

  // Returns the offset of the bit after the high 16 bits of `code`.
  [[nodiscard]] HWY_INLINE size_t get_code_position() const { return position - (47 - std::countr_zero(code)); }

  // Returns the next 32 bits, followed by a sentinel bit.
  HWY_INLINE uint64_t read_word() {
    const uint64_t bits = peek_codeword(words, position, end);
    position += 32;
    return (bits >> 31) | 1;
  }

  // Sets the initial states of Table D.7.
  HWY_INLINE void reset_contexts() {
    contexts.fill(SerialStateTable::make_state(0, 0));
    contexts[0] = SerialStateTable::make_state(get_initial_context_state(0), 0);
    contexts[kRunLength] = SerialStateTable::make_state(get_initial_context_state(kRunLengthContext), 0);
  }

  Contexts contexts;
  // The unstuffed segments, the bit offsets in them of the next bit to read and of the current segment's end, and the
  // word offset of the next segment.
  uint32_t* words;
  size_t position;
  size_t end;
  size_t next_segment;
  // The A and C registers, aligned to the most significant bit. The valid bits of `code` are followed by a sentinel bit
  // of 1, which is in its low half between decisions.
  uint64_t interval;
  uint64_t code;
};

inline constexpr SerialStateTable kSerialStates;

// A copy of the A and C registers of a `source`, which all functions must get.
class SerialMqDecoder {
 public:
  HWY_INLINE explicit SerialMqDecoder(const MqState& source) : interval_(source.interval), code_(source.code) {}

  HWY_INLINE void save_registers(MqState& source) const {
    source.interval = interval_;
    source.code = code_;
  }

  // Runs DECODE and RENORMD (C.3.2, C.3.3), and returns the decision in bit 0. The other bits are unspecified.
  HWY_INLINE uint32_t decode_decision(uint64_t& context, MqState& source) {
    const uint64_t state = context;
    const uint64_t qe = state & kQeMask;
    const size_t index = static_cast<uint8_t>(state);
    uint64_t next_state = state;
    uint32_t is_lps = 0;
    uint64_t shift = 0;
#if HWY_ARCH_X86_64 && SUBBAND_VECTORS
    // Compilers turn some of these conditional moves into branches, which are mispredicted once in three decisions.
    // Every processor with AVX2 has LZCNT.
    asm("sub %[qe], %[a]\n"
        "mov %[c], %[t]\n"
        "sub %[qe], %[t]\n"
        "cmovae %[t], %[c]\n"
        "mov %[a], %[t]\n"
        "cmovb %[qe], %[a]\n"
        "sbb %[lps], %[lps]\n"
        "test %[a], %[a]\n"
        "cmovns %[after_mps], %[next]\n"
        "cmp %[qe], %[t]\n"
        "adc $0, %[lps]\n"
        "cmovnz %[after_lps], %[next]\n"
        "lzcnt %[a], %[t]"
        : [a] "+&r"(interval_), [c] "+&r"(code_), [next] "+&r"(next_state), [lps] "=&r"(is_lps), [t] "=&r"(shift)
        : [qe] "r"(qe), [after_mps] "m"(kSerialStates.after_mps[index]), [after_lps] "m"(kSerialStates.after_lps[index])
        : "cc");
#else
    interval_ -= qe;
    const uint64_t is_lower_subinterval = code_ < qe ? 1 : 0;
    is_lps = static_cast<uint32_t>(is_lower_subinterval ^ (interval_ < qe ? 1 : 0));
    interval_ ^= (interval_ ^ qe) & (0 - is_lower_subinterval);
    code_ = min(code_, code_ - qe);
    next_state ^=
        (state ^ (is_lps != 0 ? kSerialStates.after_lps : kSerialStates.after_mps)[index]) & ((interval_ >> 63) - 1);
    shift = __builtin_clzll(interval_);
#endif
    context = next_state;
    interval_ <<= shift;
    code_ <<= shift;
    if (static_cast<uint32_t>(code_) == 0) [[unlikely]] {
      const int sentinel = std::countr_zero(code_);
      code_ = (code_ & (code_ - 1)) | (source.read_word() << (sentinel - 32));
    }
    return is_lps ^ static_cast<uint32_t>(state);
  }

  // Decodes two decisions in the UNIFORM context, most significant first.
  HWY_INLINE uint32_t decode_uniform_pair(MqState& source) {
    uint32_t value = 0;
    SUBBAND_UNROLL
    for (int i = 0; i < 2; ++i) {
      uint64_t context = SerialStateTable::make_state(SerialStateTable::kUniformRow, 0);
      value = (2 * value) + (decode_decision(context, source) & 1);
    }
    return value;
  }

  // Returns how many of the next decisions in a context with `state` are an MPS of 0 without renormalization.
  [[nodiscard]] HWY_INLINE uint32_t count_zeros(uint64_t state) const {
    const auto margin = static_cast<uint32_t>(min(code_, interval_ - kHalf) >> 48);
    return (state & 1) != 0 ? 0 : margin / static_cast<uint32_t>(state >> 48);
  }

  // Decodes at most `count_zeros(state)` decisions at once. Each only subtracts Qe from A and C.
  HWY_INLINE void skip_zeros(uint64_t state, uint32_t count) {
    interval_ -= (state & kQeMask) * count;
    code_ -= (state & kQeMask) * count;
  }

 private:
  static constexpr uint64_t kHalf = uint64_t{1} << 63;
  static constexpr uint64_t kQeMask = uint64_t{0xFFFF} << 48;

  uint64_t interval_;
  uint64_t code_;
};

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
