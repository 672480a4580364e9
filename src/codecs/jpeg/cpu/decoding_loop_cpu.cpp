// The CPU's Huffman decoding loop.
//
// Decoding one stream is a chain of dependent loads, so the loop interleaves up to kMaxLanes streams in scalar
// registers. A step has one branch, which is taken only for a symbol that it cannot decode: the choice between DC and
// AC tables, the end of a block and the cycle of components are all a move along the lane's list of `TableSlot`.
// The file is compiled for each Highway target only to use BMI2 where it exists.
#include <bit>
#include <cstddef>
#include <cstring>
#include <type_traits>

#include "base/portable.h"
#include "codecs/jpeg/cpu/step_table.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/jpeg/cpu/decoding_loop_cpu.cpp"
#include <hwy/foreach_target.h>

#include "simd/highway-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using jpeg::LoopState;

template <bool kIsLossless>
struct LaneRegisters {
  // The next bits, and below them a sentinel 1 whose position counts the bits consumed since `byte_offset`:
  //   [ unread bits ... | 1 | 0 ... 0 ]
  uint64_t bits;
  const std::byte* slot;
  // `LoopState::next_difference` or `LoopState::last_index`.
  std::conditional_t<kIsLossless, int16_t*, size_t> position;
};

struct LaneInput {
  const uint8_t* next;
  const uint8_t* limit;
};

template <class Registers>
HWY_INLINE bool refill(Registers& lane, LaneInput& input) {
  const auto consumed_bits = static_cast<size_t>(__builtin_ctzll(lane.bits));
  const uint8_t* const next = input.next + (consumed_bits / 8);
  if (next >= input.limit) [[unlikely]]
    return false;
  uint64_t word = 0;
  std::memcpy(&word, next, sizeof word);
  input.next = next;
  lane.bits = (std::byteswap(word) | 1) << (consumed_bits % 8);
  return true;
}

HWY_INLINE bool decode_step(LaneRegisters<true>& lane, uint32_t index_bits) {
  const auto& slot = *reinterpret_cast<const jpeg::TableSlot*>(lane.slot);
  const jpeg::Step& step = slot.table->steps[lane.bits >> (64 - index_bits)];
  const size_t bit_count = step.bit_count;
  if (bit_count == 0) [[unlikely]]
    return false;
  lane.slot += sizeof slot;
  *lane.position++ = static_cast<int16_t>((lane.bits >> (-bit_count % 64)) + step.value_bias);
  lane.bits <<= bit_count;
  return true;
}

HWY_INLINE bool decode_step(LaneRegisters<false>& lane, uint32_t index_bits) {
  const auto& slot = *reinterpret_cast<const jpeg::TableSlot*>(lane.slot);
  const jpeg::Step& step = slot.table->steps[lane.bits >> (64 - index_bits)];
  // Coefficient 63 ends a block without EOB, which the step's remaining symbols do not expect.
  const size_t index = lane.position + step.advance;
  if (index >= jpeg::kBlockCoefficients - 1) [[unlikely]]
    return false;
  int16_t* const unit = slot.unit;
  const size_t bit_count = step.bit_count;
  lane.slot += step.slot_advance;
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): the value is signed.
  unit[lane.position + step.first_advance] = step.first_value;
  unit[index] = static_cast<int16_t>((lane.bits >> (-bit_count % 64)) + step.value_bias);
  lane.bits <<= bit_count;
  lane.position = index & step.index_mask;
  return true;
}

template <class Registers, size_t kLanes>
HWY_INLINE size_t decode_until_stop(Registers (&lanes)[kLanes], LaneInput* inputs, uint32_t index_bits) {
  for (;;) {
    SUBBAND_UNROLL
    for (size_t i = 0; i < kLanes; ++i) {
      if (!refill(lanes[i], inputs[i])) return i;
    }
    SUBBAND_UNROLL
    for (size_t i = 0; i < 3 * kLanes; ++i) {
      if (!decode_step(lanes[i % kLanes], index_bits)) return i % kLanes;
    }
  }
}

#if HWY_ARCH_X86_64 && SUBBAND_VECTORS
// The same loop for three lanes of a DCT scan. It needs 14 registers, and GCC spills parts of its dependency
// chains. Here a step is also looked up before the refill that precedes it, which takes the refill's load off the
// critical path.
static_assert(offsetof(jpeg::Step, value_bias) == 0 && offsetof(jpeg::Step, index_mask) == 2 &&
              offsetof(jpeg::Step, bit_count) == 3 && offsetof(jpeg::Step, advance) == 4 &&
              offsetof(jpeg::Step, first_advance) == 5 && offsetof(jpeg::Step, slot_advance) == 6 &&
              offsetof(jpeg::Step, first_value) == 7 && offsetof(jpeg::StepTable, steps) == 0 &&
              offsetof(jpeg::TableSlot, unit) == 8 && sizeof(LaneInput) == 16);
static_assert((3 * jpeg::Step::kMaxDctBits) + jpeg::kStepIndexBits <= 56);

// clang-format off
#define SUBBAND_FIND_STEP(i)                                    \
  "shrx %[inputs], %[bits" #i "], %[index]\n"                   \
  "mov (%[slot" #i "]), %[step]\n"                              \
  "lea (%[step], %[index], 8), %[step]\n"
#define SUBBAND_REFILL(i)                                       \
  "tzcnt %[bits" #i "], %[scratch]\n"                           \
  "mov %k[scratch], %k[index]\n"                                \
  "shr $3, %k[index]\n"                                         \
  "add 16*" #i "-%c[shift](%[inputs]), %[index]\n"              \
  "cmp 16*" #i "+8-%c[shift](%[inputs]), %[index]\n"            \
  "jae 1" #i "f\n"                                              \
  "mov %[index], 16*" #i "-%c[shift](%[inputs])\n"              \
  "mov (%[index]), %[bits" #i "]\n"                             \
  "bswap %[bits" #i "]\n"                                       \
  "or $1, %[bits" #i "]\n"                                      \
  "and $7, %k[scratch]\n"                                       \
  "shlx %[scratch], %[bits" #i "], %[bits" #i "]\n"
// Between the two stores, `position` holds the second value.
#define SUBBAND_DECODE_STEP(i)                                  \
  "movzbl 4(%[step]), %k[index]\n"                              \
  "add %k[position" #i "], %k[index]\n"                         \
  "cmp $63, %k[index]\n"                                        \
  "jae 1" #i "f\n"                                              \
  "mov 8(%[slot" #i "]), %[unit]\n"                             \
  "movzbl 6(%[step]), %k[scratch]\n"                            \
  "add %[scratch], %[slot" #i "]\n"                             \
  "movzbl 5(%[step]), %k[scratch]\n"                            \
  "add %k[scratch], %k[position" #i "]\n"                       \
  "movsbl 7(%[step]), %k[scratch]\n"                            \
  "mov %w[scratch], (%[unit], %[position" #i "], 2)\n"          \
  "movzbl 3(%[step]), %k[scratch]\n"                            \
  "imul $-1, %k[scratch], %k[position" #i "]\n"                 \
  "shrx %[position" #i "], %[bits" #i "], %[position" #i "]\n"  \
  "shlx %[scratch], %[bits" #i "], %[bits" #i "]\n"             \
  "add (%[step]), %k[position" #i "]\n"                         \
  "mov %w[position" #i "], (%[unit], %[index], 2)\n"            \
  "movzbl 2(%[step]), %k[position" #i "]\n"                     \
  "and %k[index], %k[position" #i "]\n"
#define SUBBAND_RUN_STEP(i) SUBBAND_FIND_STEP(i) SUBBAND_DECODE_STEP(i)
#define SUBBAND_RUN_STEP_WITH_REFILL(i) SUBBAND_FIND_STEP(i) SUBBAND_REFILL(i) SUBBAND_DECODE_STEP(i)
#define SUBBAND_STOP_AT_LANE(i) "1" #i ": mov $" #i ", %k[index]\n" "jmp 3f\n"
#define SUBBAND_BIND_LANE(i) \
  [bits##i] "+&r"(lanes[i].bits), [slot##i] "+&r"(lanes[i].slot), [position##i] "+&r"(lanes[i].position),
#define SUBBAND_FOR_EACH_LANE(macro) macro(0) macro(1) macro(2)

// `inputs` must be aligned to 64 bytes: one register holds its address, and in the low 6 bits the index's shift count.
HWY_INLINE size_t decode_until_stop(LaneRegisters<false> (&lanes)[3], LaneInput* inputs, uint32_t /*index_bits*/) {
  constexpr uintptr_t kShift = 64 - jpeg::kStepIndexBits;
  size_t step = 0;
  size_t index = 0;
  size_t unit = 0;
  size_t scratch = 0;
  asm volatile(SUBBAND_FOR_EACH_LANE(SUBBAND_REFILL)
               ".p2align 6\n"
               "2:\n"
               SUBBAND_FOR_EACH_LANE(SUBBAND_RUN_STEP)
               SUBBAND_FOR_EACH_LANE(SUBBAND_RUN_STEP)
               SUBBAND_FOR_EACH_LANE(SUBBAND_RUN_STEP_WITH_REFILL)
               "jmp 2b\n"
               SUBBAND_FOR_EACH_LANE(SUBBAND_STOP_AT_LANE)
               "3:\n"
               : SUBBAND_FOR_EACH_LANE(SUBBAND_BIND_LANE)
                 [step] "=&r"(step), [index] "=&r"(index), [unit] "=&r"(unit), [scratch] "=&r"(scratch)
               : [inputs] "r"(reinterpret_cast<uintptr_t>(inputs) + kShift), [shift] "i"(kShift)
               : "cc", "memory");
  return index;
}
// clang-format on
#endif

template <bool kIsLossless, size_t kLanes>
HWY_NOINLINE size_t run_lanes(const uint8_t* bytes, uint32_t index_bits, LoopState* const* states) {
  LaneRegisters<kIsLossless> lanes[kLanes];
  alignas(64) LaneInput inputs[kLanes];
  SUBBAND_UNROLL
  for (size_t i = 0; i < kLanes; ++i) {
    const LoopState& state = *states[i];
    lanes[i] = {uint64_t{1} << (state.bit_offset % 8), reinterpret_cast<const std::byte*>(state.slot), {}};
    if constexpr (kIsLossless) {
      lanes[i].position = state.next_difference;
    } else {
      lanes[i].position = state.last_index;
    }
    inputs[i] = {bytes + (state.bit_offset / 8), bytes + (state.bit_limit / 8)};
  }
  // The address escapes, so that `inputs` stays in memory and leaves the registers to `lanes`.
  asm volatile("" : : "r"(inputs) : "memory");
  const size_t stopped_lane = decode_until_stop(lanes, inputs, kLanes == 1 ? index_bits : jpeg::kStepIndexBits);
  SUBBAND_UNROLL
  for (size_t i = 0; i < kLanes; ++i) {
    LoopState& state = *states[i];
    state.bit_offset = (8 * static_cast<uint64_t>(inputs[i].next - bytes)) + __builtin_ctzll(lanes[i].bits);
    state.slot = reinterpret_cast<const jpeg::TableSlot*>(lanes[i].slot);
    if constexpr (kIsLossless) {
      state.next_difference = lanes[i].position;
    } else {
      state.last_index = static_cast<uint32_t>(lanes[i].position);
    }
  }
  return stopped_lane;
}

template <bool kIsLossless>
HWY_INLINE size_t run_lanes(const uint8_t* bytes, uint32_t index_bits, LoopState* const* lanes, size_t lane_count) {
  static_assert(jpeg::kMaxLanes == 3);
  if (lane_count == 1) return run_lanes<kIsLossless, 1>(bytes, index_bits, lanes);
  return lane_count == 2 ? run_lanes<kIsLossless, 2>(bytes, index_bits, lanes)
                         : run_lanes<kIsLossless, 3>(bytes, index_bits, lanes);
}

}  // namespace

size_t run_any_lanes(const uint8_t* bytes, uint32_t index_bits, LoopState* const* lanes, size_t lane_count) {
  if (lanes[0]->next_difference != nullptr) return run_lanes<true>(bytes, index_bits, lanes, lane_count);
  return run_lanes<false>(bytes, index_bits, lanes, lane_count);
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(run_any_lanes);

size_t jpeg::run_decoding_loop(const uint8_t* bytes, uint32_t index_bits, LoopState* const* lanes, size_t lane_count) {
  return HWY_DYNAMIC_DISPATCH(run_any_lanes)(bytes, index_bits, lanes, lane_count);
}

}  // namespace subband
#endif
