// The MQ arithmetic encoder (T.800 C.2), with one code-block per lane.
//
// The Policy parameter defines the lanes and stores the context states:
//   Word, any(mask)                     the lane type, and whether `mask` is set in any lane that runs in lockstep
//   read_chunk(words)                   reads the next 16 symbols; they are unspecified past the end
//   get_state, change_state             access a context's state; `context` is a symbol's kContextBits
//   get_transition                      looks up Table C.2
//   for_each_lane(function, words...)   calls `function` with each lane's EncoderWorkspace and values
#if defined(SUBBAND_J2K_CLASSIC_MQ_ENCODER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_MQ_ENCODER_INL_H
#undef SUBBAND_J2K_CLASSIC_MQ_ENCODER_INL_H
#else
#define SUBBAND_J2K_CLASSIC_MQ_ENCODER_INL_H
#endif

#include <cstddef>
#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/classic/layout.h"
#include "codecs/j2k/classic/symbols.h"
#include "codecs/j2k/classic/tables.h"
#include "simd/bits.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

using namespace classic;

// The effect of coding one decision in one state. Only the kStateBits of `outcome` are valid.
template <class Word>
struct MqTransition {
  Word qe;
  LaneMask<Word> is_lps;
  Word outcome;
};

template <class Policy>
class MqEncoder {
 public:
  using Word = typename Policy::Word;
  using Mask = LaneMask<Word>;

  SUBBAND_INLINE explicit MqEncoder(Policy& policy) : policy_(policy) {}

  // Writes each code-block's `marks` and its unstuffed codeword, which is the lower bound of the final interval.
  SUBBAND_INLINE void encode(Word chunk_count) {
    for (uint32_t chunk = 0; policy_.any(chunk_count > chunk); ++chunk) {
      Word words[4];
      policy_.read_chunk(words);
      const Mask ends_pass = chunk_count > chunk && has_any(words[3], symbol::kEndsPass << 24);
      SUBBAND_NO_UNROLL
      for (int iteration = 0; iteration < 4; ++iteration) {
        encode_four_symbols(select(chunk_count > chunk, words[0], symbol::kPadding * 0x01010101));
        SUBBAND_UNROLL
        for (int i = 0; i < 3; ++i) words[i] = words[i + 1];
      }
      if (policy_.any(ends_pass)) mark_pass_end(ends_pass);
    }
    // Five units flush the buffered bits, the 16 bits of the interval, some trailing zeros and the pending unit.
    for (int unit = 0; unit < 5; ++unit) {
      emit_unit();
      shift_and_add({0U, kUnitBits});
    }
  }

 private:
  static constexpr uint32_t kUnitBits = 16;

  // The effect of one or more decisions on the C register: a left shift by `shift`, and then the addition of `addend`.
  struct CodeUpdate {
    Word addend;
    Word shift;
  };

  // CPU compilers turn a scalar `select` into a branch, which is unpredictable here, so this version uses bit
  // operations.
  static SUBBAND_INLINE Word blend(Mask mask, Word if_true, Word if_false) {
#ifndef __CUDA_ARCH__
    if constexpr (Scalar<Word>) return if_false ^ ((if_true ^ if_false) & (0U - Word{mask}));
#endif
    return select(mask, if_true, if_false);
  }

  // Four symbols nearly always shift by at most kUnitBits in total, so their updates of C are combined into one.
  SUBBAND_INLINE void encode_four_symbols(Word symbols) {
    CodeUpdate updates[4];
    CodeUpdate combined{0U, 0U};
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      updates[i] = encode_decision(symbols >> (8 * i));
      combined = {(combined.addend + updates[i].addend) << updates[i].shift, combined.shift + updates[i].shift};
    }
    if (policy_.any(combined.shift > kUnitBits)) [[unlikely]] {
      SUBBAND_UNROLL
      for (const CodeUpdate& update : updates) {
        shift_and_add({update.addend << update.shift, update.shift});
        emit_unit();
      }
      return;
    }
    shift_and_add(combined);
    // All lanes emit when any lane must, which needs far fewer calls than emitting for each lane separately.
    if (policy_.any(bit_count_ > (2 * kUnitBits) - 1)) emit_unit();
  }

  // Runs ENCODE (C.2.2 to C.2.6) for the symbol in the low byte. The returned `addend` is not yet shifted by `shift`.
  SUBBAND_INLINE CodeUpdate encode_decision(Word symbol) {
    // The previous symbol's new state is stored late and forwarded here, so this load does not depend on that store.
    const Word context = symbol & symbol::kContextBits;
    const Word state = blend(context == last_context_, last_outcome_, policy_.get_state(context));
    policy_.change_state(last_context_, last_state_, last_outcome_);
    const auto [qe, is_lps, outcome] = policy_.get_transition(state, symbol);
    const Word mps_interval = interval_ - qe;
    last_context_ = context;
    last_state_ = state;
    last_outcome_ = blend(is_negative(mps_interval), blend(is_lps, outcome, state), outcome);
    const Mask is_lower_subinterval = is_lps != (mps_interval < qe);
    const Word interval = blend(is_lower_subinterval, qe, mps_interval);
    const Word shift = count_leading_zeros(interval);
    interval_ = interval << shift;
    return {blend(is_lower_subinterval, 0U, qe >> 16), shift};
  }

  SUBBAND_INLINE void shift_and_add(const CodeUpdate& update) {
    high_ = funnel_shift_left(high_, low_, update.shift);
    low_ = (low_ << update.shift) + update.addend;
    high_ = select(low_ < update.addend, high_ + 1U, high_);
    bit_count_ += update.shift;
  }

  // Lanes with a complete unit write their pending unit, plus any carry into it. The other lanes write theirs early,
  // which is harmless because it is overwritten later.
  SUBBAND_INLINE void emit_unit() {
    const Mask has_unit = bit_count_ > kUnitBits - 1;
    const Mask in_high = bit_count_ > (2 * kUnitBits) - 1;
    const Word shift = bit_count_ & 31U;
    const Word unit = select(has_unit, select(in_high, high_ >> shift, funnel_shift_right(low_, high_, shift)), 0U);
    const Word below_mask = (Word(1U) << shift) - 1U;
    high_ = select(has_unit, select(in_high, high_ & below_mask, 0U), high_);
    low_ = select(has_unit && !in_high, low_ & below_mask, low_);
    policy_.for_each_lane(
        [](const EncoderWorkspace& workspace, uint32_t unit_index, uint32_t value) {
          uint16_t* destination = workspace.get_unstuffed_units() + unit_index;
          *destination = static_cast<uint16_t>(value);
          if (value > 0xFFFF) [[unlikely]] {
            while (++*--destination == 0) {
            }
          }
        },
        written_units_, pending_unit_ + (unit >> kUnitBits));
    pending_unit_ = select(has_unit, unit & 0xFFFFU, pending_unit_);
    written_units_ = select(has_unit, written_units_ + 1U, written_units_);
    bit_count_ = select(has_unit, bit_count_ - kUnitBits, bit_count_);
  }

  SUBBAND_INLINE void mark_pass_end(Mask ends_pass) {
    policy_.for_each_lane(
        [](const EncoderWorkspace& workspace, uint32_t pass, uint32_t position, uint32_t upper_bound) {
          if (pass != ~0U) workspace.marks[pass] = {position, upper_bound};
        },
        select(ends_pass, pass_count_, ~0U), ((written_units_ + 2U) << 4) + bit_count_, low_ + (interval_ >> 16));
    pass_count_ = select(ends_pass, pass_count_ + 1U, pass_count_);
  }

  Policy& policy_;
  // The A register, aligned to the most significant bit.
  Word interval_ = 0x80000000U;
  // The C register, high_:low_. From the bottom it has 16 bits aligned with A, `bit_count_` bits that await output, and
  // a carry bit.
  Word low_ = 0U;
  Word high_ = 0U;
  Word bit_count_ = kUnitBits - 1;
  Word pending_unit_ = 0U;
  Word written_units_ = 0U;
  Word pass_count_ = 0U;
  Word last_context_ = symbol::kPadding;
  Word last_state_ = symbol::get_initial_state(symbol::kIdle);
  Word last_outcome_ = symbol::get_initial_state(symbol::kIdle);
};

// The part of the MqEncoder policy that scalar CPU code and a CUDA thread share. A lane's context states are kStride
// words apart.
template <uint32_t kStride>
struct ScalarMqPolicyBase {
  using Word = uint32_t;

  SUBBAND_INLINE void reset_contexts() const {
    for (uint32_t context = 0; context < symbol::kContextCount; ++context)
      get_state(context << symbol::kContextShift) = symbol::get_initial_state(context);
  }

  [[nodiscard]] SUBBAND_INLINE Word& get_state(Word context) const {
    return *reinterpret_cast<Word*>(reinterpret_cast<std::byte*>(states) + (size_t{context} * kStride));
  }
  SUBBAND_INLINE void change_state(Word context, Word /*old_state*/, Word new_state) const {
    get_state(context) = new_state;
  }
  [[nodiscard]] SUBBAND_INLINE MqTransition<Word> get_transition(Word state, Word symbol) const {
    const Word entry = transitions[(state & kStateBits) | (symbol & kDecisionOne)];
    return {entry & (kQeBits & ~MqTransitionTable::kLpsFlag), is_negative(entry), entry};
  }

  template <class Function, class... Words>
  SUBBAND_INLINE void for_each_lane(const Function& function, Words... words) const {
    function(workspace, words...);
  }

  const uint32_t* transitions;
  Word* states;
  EncoderWorkspace workspace;
};

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
