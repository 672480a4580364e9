// The MQ arithmetic decoder (T.800 C.3) for CPU vectors, with one code-block in each 16-bit lane.
#if defined(SUBBAND_J2K_CLASSIC_VECTOR_MQ_DECODER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_VECTOR_MQ_DECODER_INL_H
#undef SUBBAND_J2K_CLASSIC_VECTOR_MQ_DECODER_INL_H
#else
#define SUBBAND_J2K_CLASSIC_VECTOR_MQ_DECODER_INL_H
#endif

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/classic/serial_mq_decoder-inl.h"
#include "codecs/j2k/classic/tables.h"
#include "simd/halfwords-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

#if SUBBAND_VECTORS

using namespace classic;
using simd::Halfwords;
using simd::LaneShift;
using simd::Octets;

inline constexpr uint32_t kBlockLanes = kLaneCount<Halfwords>;

// Buffers up to 63 bits of each lane's unstuffed codeword. A sentinel bit of 1 follows them, and then zeros.
class LaneBitReader {
 public:
  // All lanes read from `words`.
  HWY_INLINE explicit LaneBitReader(const uint32_t* words) : words_(words) {}

  // Returns the next 16 bits.
  [[nodiscard]] HWY_INLINE Halfwords peek() const { return buffer_[0]; }

  HWY_INLINE void advance(LaneShift shift) {
    SUBBAND_UNROLL
    for (int i = 0; i < 3; ++i) buffer_[i] = shift.shift_left(buffer_[i], buffer_[i + 1]);
    buffer_[3] = shift.shift_left(buffer_[3]);
    // All lanes refill when any lane must, which needs far fewer refills than refilling each lane separately.
    if (is_set_in_any_lane((buffer_[1] | buffer_[2] | buffer_[3]) == 0)) [[unlikely]]
      refill();
  }

  HWY_INLINE void seek_lane(uint32_t lane, size_t position, size_t end) {
    ends_[lane] = end;
    const uint64_t buffer = read_buffer(lane, position);
    SUBBAND_UNROLL
    for (int i = 0; i < 4; ++i) get_lanes(buffer_[i])[lane] = static_cast<uint16_t>(buffer >> (48 - (16 * i)));
  }

  // Returns the bit offset of the lane's next bit.
  HWY_INLINE size_t get_position(uint32_t lane) {
    uint64_t buffer = 0;
    SUBBAND_UNROLL
    for (Halfwords& part : buffer_) buffer = (buffer << 16) | get_lanes(part)[lane];
    return positions_[lane] + std::countr_zero(buffer);
  }

 private:
  HWY_INLINE uint64_t read_buffer(uint32_t lane, size_t position) {
    const size_t end = ends_[lane];
    positions_[lane] = position - (min(position, end) % 8);
    return peek_codeword(words_, position, end);
  }

  HWY_NOINLINE void refill() {
    uint64_t buffers[kBlockLanes];
    simd::hn::StoreInterleaved4(buffer_[3].raw, buffer_[2].raw, buffer_[1].raw, buffer_[0].raw, simd::Tag<uint16_t>(),
                                reinterpret_cast<uint16_t*>(buffers));
    _Pragma("GCC unroll 4") for (uint32_t lane = 0; lane < kBlockLanes; ++lane) buffers[lane] =
        read_buffer(lane, positions_[lane] + std::countr_zero(buffers[lane]));
    simd::hn::LoadInterleaved4(simd::Tag<uint16_t>(), reinterpret_cast<const uint16_t*>(buffers), buffer_[3].raw,
                               buffer_[2].raw, buffer_[1].raw, buffer_[0].raw);
  }

  // The most significant part is first.
  Halfwords buffer_[4] = {0, 0, 0, 1};
  const uint32_t* words_;
  // The bit offset in `words_` of a lane's next bit is its position plus the bit index of its sentinel.
  size_t positions_[kBlockLanes] = {};
  size_t ends_[kBlockLanes] = {};
};

// Returns a table of `get_entry(Qe, MPS increment, LPS increment)`, where an increment leads to the next state.
template <class GetEntry>
constexpr simd::OctetTable make_state_table(const GetEntry& get_entry) {
  simd::OctetTable entries{};
  for (uint32_t index = 0; index < 46; ++index) {
    const uint32_t estimate = kEstimates[index];
    const uint32_t row = get_state_row(index);
    const uint32_t after_lps = get_state_row((estimate >> 8) % kMpsSense) + (2 * ((estimate >> 8) & kMpsSense));
    entries[row] = get_entry(estimate >> 16, get_state_row(estimate % kMpsSense) - row, after_lps - row);
  }
  entries[0] = entries[1];
  entries[kRawRow] = get_entry(kRawEstimate >> 16, 0, 0);
  return entries;
}

struct LaneDecision {
  // The sign bit is 1 if the decision is the less probable symbol (LPS).
  Halfwords is_lps;
  // The A register before renormalization. The context adapts if its sign bit is 0.
  Halfwords interval;
};

// The rows of Table C.2 for two contexts in each lane, in the order of `pack_octets`. One lookup serves two decisions.
class StatePair {
 public:
  HWY_INLINE explicit StatePair(Octets states)
      : states_(states),
        rows_(states & 0x3F),
        qe_low_(compute_now(simd::lookup_octets<kQeLow>(rows_))),
        qe_high_(compute_now(simd::lookup_octets<kQeHigh>(rows_))) {}

  [[nodiscard]] HWY_INLINE Halfwords get_first_qe() const { return unpack_first(qe_low_, qe_high_); }
  [[nodiscard]] HWY_INLINE Halfwords get_second_qe() const { return unpack_second(qe_low_, qe_high_); }

  // Both return the MPS in the sign bit.
  [[nodiscard]] HWY_INLINE Halfwords get_first_mps() const { return unpack_first(states_, states_); }
  [[nodiscard]] HWY_INLINE Halfwords get_second_mps() const { return unpack_second(states_, states_); }

  [[nodiscard]] HWY_INLINE Octets get_next_states(const LaneDecision& first, const LaneDecision& second) const {
    const Octets increments =
        blend_by_sign(pack_octets(first.is_lps, second.is_lps), simd::lookup_octets<kLpsIncrements>(rows_),
                      simd::lookup_octets<kMpsIncrements>(rows_));
    return blend_by_sign(pack_octets(first.interval, second.interval), states_, states_ + increments);
  }

 private:
  static constexpr auto kQeLow = make_state_table([](uint32_t qe, uint32_t, uint32_t) { return qe & 0xFF; });
  static constexpr auto kQeHigh = make_state_table([](uint32_t qe, uint32_t, uint32_t) { return qe >> 8; });
  static constexpr auto kMpsIncrements = make_state_table([](uint32_t, uint32_t mps, uint32_t) { return mps; });
  static constexpr auto kLpsIncrements = make_state_table([](uint32_t, uint32_t, uint32_t lps) { return lps; });

  Octets states_;
  Octets rows_;
  Octets qe_low_;
  Octets qe_high_;
};

// Passes copy this object to keep it in registers. A decision leaves its renormalization to the next one, so that the
// caller's context formation, which is the longer dependency chain, comes first in program order.
class VectorMqDecoder {
 public:
  HWY_INLINE explicit VectorMqDecoder(LaneBitReader& reader) : reader_(&reader) {}

  // Both move the registers of one lane, after `flush`.
  HWY_INLINE void load_lane(uint32_t lane, const MqState& source) {
    reader_->seek_lane(lane, source.get_code_position(), source.end);
    get_lanes(interval_)[lane] = static_cast<uint16_t>(source.interval >> 48);
    get_lanes(code_)[lane] = static_cast<uint16_t>(source.code >> 48);
    get_lanes(next_bits_)[lane] = static_cast<uint16_t>(source.code >> 32);
  }
  HWY_INLINE void save_lane(uint32_t lane, MqState& destination) {
    destination.position = reader_->get_position(lane);
    destination.set_registers(get_lanes(interval_)[lane], get_lanes(code_)[lane]);
  }

  // Completes the previous decision, and advances the reader. At most two decisions may follow before the next call.
  HWY_INLINE void flush() {
    renormalize();
    commit_bits();
  }

  // Runs RENORMD (C.3.3) for the previous decision.
  HWY_INLINE void renormalize() {
    shift_registers(LaneShift::count_first_zeros(interval_));
    if (!are_all_negative(interval_)) [[unlikely]]
      *this = finish_renormalization(*this);
  }

  // Runs DECODE (C.3.2), after `flush` or `renormalize`. A lane with a `qe` of 0 keeps its state and decodes the MPS.
  HWY_INLINE LaneDecision decode_decision(Halfwords qe) {
    const Halfwords mps_interval = interval_ - qe;
    // Qe is below 0x8000, so the sign bit of ~x & (x - Qe) is whether x < Qe.
    const Halfwords is_lower_subinterval = ~code_ & (code_ - qe);
    interval_ = blend(broadcast_sign(is_lower_subinterval), qe, mps_interval);
    code_ = min(code_, code_ - qe);
    return {is_lower_subinterval ^ (~mps_interval & (mps_interval - qe)), interval_};
  }

  // An MPS without renormalization only subtracts Qe from A and C. This returns how much such decisions can subtract,
  // which is 0 in a lane whose renormalization is pending.
  [[nodiscard]] HWY_INLINE Halfwords get_margin() const { return min(code_, subtract_saturated(interval_, 0x8000)); }

  HWY_INLINE void subtract_margin(Halfwords amount) {
    interval_ -= amount;
    code_ -= amount;
  }

 private:
  // Advances the reader past the bits that the C register has taken.
  HWY_INLINE void commit_bits() {
    reader_->advance(pending_shift_);
    pending_shift_ = LaneShift::make_zero();
    next_bits_ = reader_->peek();
  }

  HWY_INLINE void shift_registers(LaneShift shift) {
    interval_ = shift.shift_left(interval_);
    code_ = shift.shift_left(code_, next_bits_);
    next_bits_ = shift.shift_left(next_bits_);
    pending_shift_ = pending_shift_.add(shift);
  }

  // Only an LPS with a probability below 1/100 exceeds the limit of `count_first_zeros`.
  static HWY_NOINLINE VectorMqDecoder finish_renormalization(VectorMqDecoder decoder) {
    for (decoder.commit_bits(); !are_all_negative(decoder.interval_); decoder.commit_bits())
      decoder.shift_registers(LaneShift::count_first_zeros(decoder.interval_));
    return decoder;
  }

  // The A register and the high half of the C register.
  Halfwords interval_ = 0x8000;
  Halfwords code_ = 0;
  // The bits that follow `code_`, and how many it has taken since `commit_bits`.
  Halfwords next_bits_ = 0;
  LaneShift pending_shift_ = LaneShift::make_zero();
  LaneBitReader* reader_;
};

#endif  // SUBBAND_VECTORS

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
