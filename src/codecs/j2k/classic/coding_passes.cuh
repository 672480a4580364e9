// Decodes the three EBCOT coding passes (significance propagation, magnitude refinement and cleanup; T.800 D.3), with
// one code-block per CUDA thread. Every branch is decided by a warp vote, so the threads never diverge.
#pragma once

#include <cstdint>

#include "codecs/j2k/classic/contexts.cuh"
#include "codecs/j2k/classic/groups.cuh"
#include "codecs/j2k/classic/layout.h"
#include "codecs/j2k/classic/mq_decoder.cuh"
#include "codecs/j2k/classic/unstuffing-inl.h"
#include "simd/bits.h"
#include "simd/cuda.cuh"
#include "simd/instructions.cuh"

namespace subband::cuda {
namespace {

class WarpPassDecoder {
 public:
  // `masks` receives the signs and the bit-planes, as `get_mask_count` describes. `tables` is in shared memory.
  __device__ __forceinline__ WarpPassDecoder(const BlockJob& job, const GroupGrid& grid, uint32_t* masks,
                                             ThreadMqDecoder& mq, ContextSlots slots, const DecoderTables& tables)
      : job_(job),
        grid_(grid),
        masks_(masks),
        mq_(mq),
        slots_(slots),
        tables_(tables),
        style_(get_extended_style(job)),
        plane_count_(get_coded_plane_count(job)),
        orientation_bits_(get_orientation_bits(job.orientation)),
        mask_factor_(tables.mask_factor),
        outside_bytes_(tables.outside_bytes) {}

  // Returns false if a segmentation symbol is wrong. The threads are aligned at their last bit-plane, because similar
  // code-blocks then have similar work in each pass.
  __device__ __forceinline__ bool decode() {
    clear_groups();
    while (warp_any(plane_count_ > plane_)) ++plane_;
    bool is_correct = true;
    while (plane_-- > 0) {
      decode_pass<Pass::significance>();
      decode_pass<Pass::refinement>();
      decode_pass<Pass::cleanup>();
      is_correct &= check_segmentation_symbol();
    }
    return is_correct;
  }

 private:
  static constexpr uint32_t kDecisionBits = ThreadMqDecoder::kDecisionBits;

  // The next sample to decode. In a thread that has none, `sample` and `estimate` are 0.
  struct SamplePosition {
    uint32_t scan_index;
    uint32_t sample;
    uint32_t outside_mask;
    uint32_t window;
    uint32_t* context;
    uint32_t estimate;
  };

  struct SignContext {
    uint32_t* context;
    uint32_t estimate;
    uint32_t table_entry;
  };

  __device__ __forceinline__ void clear_groups() {
    for (uint32_t index = 0, x = 0, y = 0; warp_any(index < grid_.group_count); ++index) {
      const uint32_t rows_outside = (0xFU >> min(max(uint32_t{job_.height}, y) - y, 4U)) * kBottomRow;
      const uint32_t columns = max(uint32_t{job_.width}, x) - x;
      const uint32_t columns_outside = columns < 8 ? ~0U >> (4 * columns) : 0;
      grid_.store_group(index, {0, 0, 0, rows_outside | columns_outside});
      x = x + 8 < 8 * grid_.pitch ? x + 8 : 0;
      y += x == 0 ? 4 : 0;
    }
  }

  template <Pass kPass>
  __device__ __forceinline__ void decode_pass() {
    const uint32_t pass = (3 * (plane_count_ - plane_)) - (5 - static_cast<uint32_t>(kPass));
    is_active_ = pass < job_.pass_count;
    // The cleanup pass runs even with no active thread, because it also stores the bit-plane of code-blocks that end
    // before it.
    if (kPass != Pass::cleanup && !warp_any(is_active_)) return;

    const bool starts = is_active_ && starts_segment(pass, kPass, style_);
    if (warp_any(starts)) mq_.begin_segment(starts);
    if (pass == 0 || has_any(style_, block_style::kResetContexts)) slots_.reset_estimates();
    __syncwarp();
    select_contexts(kPass != Pass::cleanup && is_active_ && is_past_bypass_start(pass, style_));
    scan_groups<kPass>();
  }

  // In a raw pass all windows are empty, so each table yields its first context without an XOR bit, which is kRawSlot.
  __device__ __forceinline__ void select_contexts(bool is_raw) {
    is_raw_ = is_raw;
    zero_window_ = make_opaque(is_raw ? 0 : window::kOrthogonal | window::kDiagonal);
    sign_window_ = make_opaque(is_raw ? 0 : window::kOrthogonal);
    zero_offset_ = make_opaque(ContextSlots::get_offset(is_raw ? kRawSlot : 0));
    sign_offset_ = make_opaque(ContextSlots::get_offset(is_raw ? kRawSlot : kFirstSignSlot));
  }

  template <Pass kPass>
  __device__ __forceinline__ void scan_groups() {
    GroupCursor cursor(grid_, has_any(style_, block_style::kVerticallyCausal) ? 0 : kTopRow);
    for (; warp_any(cursor.get_index() < grid_.group_count); cursor.advance()) {
      cursor.prefetch();
      // Groups past the end of a thread's own grid read as empty, and must not be decoded.
      const uint32_t active = is_active_ && cursor.get_index() < grid_.group_count ? ~0U : 0;
      if constexpr (kPass == Pass::significance) {
        decode_significance_propagation(cursor, active);
      } else if constexpr (kPass == Pass::refinement) {
        decode_magnitude_refinement(cursor, active);
      } else {
        const uint32_t significant_before = cursor.get_group().significant;
        decode_cleanup(cursor, active);
        finish_plane(cursor, significant_before);
      }
    }
  }

  // Decodes one group's significance propagation pass (D.3.1).
  __device__ __forceinline__ void decode_significance_propagation(GroupCursor& cursor, uint32_t active) {
    GroupState& group = cursor.get_group();
    const uint32_t eligible = active & ~(group.significant | group.refined);
    uint32_t remaining = eligible & dilate_mask(group.significant, cursor.get_significance_masks());
    if (!warp_any(remaining != 0)) return;

    WindowedMask significance(group.significant, cursor.get_significance_masks());
    WindowedMask signs(group.negative, cursor.get_sign_masks());
    SamplePosition position = locate_next_sample(remaining, significance, 0);
    group.marked |= remaining;
    iterate_samples(remaining, 2 * kDecisionBits, [&] {
      const SignContext sign = prepare_sign(position, signs);
      const bool is_significant = mq_.decode_decision(position.estimate, *position.context);
      const uint32_t new_sample = make_opaque(is_significant ? position.sample : 0);
      significance.set_sample(new_sample, mask_factor_);
      // The product moves the window's center, bit 5, to the sample.
      const uint32_t later_neighbors = __umulhi(new_sample, (~position.outside_mask & kWindowLaterInScan) << 27);
      remaining = (remaining - position.sample) | (later_neighbors & eligible);
      group.marked |= remaining;
      // The next position does not depend on the sign, so locating it first overlaps the two dependency chains.
      position = locate_next_sample(remaining, significance, 0);
      decode_sign(sign, new_sample, is_significant, signs);
    });
    group.significant = significance.get_mask();
    group.negative = signs.get_mask();
  }

  // Decodes one group's magnitude refinement pass (D.3.3). It reverses the masks, because the lowest set bit is cheaper
  // to isolate than the highest.
  __device__ __forceinline__ void decode_magnitude_refinement(GroupCursor& cursor, uint32_t active) {
    GroupState& group = cursor.get_group();
    const uint32_t samples = active & group.significant & ~group.marked;
    if (!warp_any(samples != 0)) return;

    // These masks have the two bits of each sample's slot, relative to kIdleSlot (Table D.4).
    const uint32_t has_neighbor = dilate_mask(group.significant, cursor.get_significance_masks());
    const uint32_t low_bits = __brev(is_raw_ ? ~0U : group.refined | ~has_neighbor);
    const uint32_t high_bits = __brev(is_raw_ ? 0 : group.refined | has_neighbor);
    const uint32_t idle_offset = make_opaque(ContextSlots::get_offset(kIdleSlot));
    const uint32_t low_offset = make_opaque(ContextSlots::get_offset(is_raw_ ? kRawSlot : kIdleSlot + 1));
    group.refined |= samples;
    uint32_t remaining = __brev(samples);
    uint32_t ones = 0;
    iterate_samples(remaining, 2 * kDecisionBits, [&] {
      SUBBAND_UNROLL
      for (int i = 0; i < 2; ++i) {
        const uint32_t sample = remaining & (0U - remaining);
        remaining -= sample;
        uint32_t offset = has_any(low_bits, sample) ? low_offset : idle_offset;
        add_if(has_any(high_bits, sample), 2 * kSlotBytes, offset);
        uint32_t& context = slots_.get_estimate(offset);
        add_if(mq_.decode_decision(context, context), sample, ones);
      }
    });
    group.marked |= __brev(ones);
  }

  // Decodes one group's cleanup pass (D.3.4).
  __device__ __forceinline__ void decode_cleanup(GroupCursor& cursor, uint32_t active) {
    GroupState& group = cursor.get_group();
    uint32_t remaining = active & ~(group.significant | group.refined | group.marked);
    if (!warp_any(remaining != 0)) return;

    // `runs` marks the top samples of the columns that use run-length coding.
    uint32_t runs = remaining & ~dilate_mask(group.significant, cursor.get_significance_masks());
    runs &= runs << 1;
    runs &= (runs << 2) & kTopRow;
    if (!warp_any(remaining != (runs << 1) - (runs >> 3))) {
      reserve_bits(kDecisionBits);
      if (mq_.try_skip_zeros(slots_.get_slot(kRunLengthSlot), count_ones(runs))) remaining = 0;
      if (!warp_any(remaining != 0)) return;
    }

    WindowedMask significance(group.significant, cursor.get_significance_masks());
    WindowedMask signs(group.negative, cursor.get_sign_masks());
    SamplePosition position = locate_next_sample(remaining, significance, runs);
    iterate_samples(remaining, (2 * kDecisionBits) + 4, [&] {
      const bool is_significant = mq_.decode_decision(position.estimate, *position.context);
      const bool is_run = has_any(runs, position.sample);
      uint32_t sample = is_run && !is_significant ? position.sample >> 3 : position.sample;
      if (!warp_any(is_significant)) {
        remaining &= sample - 1;
        position = locate_next_sample(remaining, significance, runs);
        return;
      }
      // All samples of a run have the same empty window, so this sign context is valid wherever the run is interrupted.
      const SignContext sign = prepare_sign(position, signs);
      if (warp_any(is_run && is_significant)) {
        if (mq_.decode_uniform(is_run && is_significant)) sample >>= 2;
        if (mq_.decode_uniform(is_run && is_significant)) sample >>= 1;
      }
      remaining &= sample - 1;
      const uint32_t new_sample = make_opaque(is_significant ? sample : 0);
      significance.set_sample(new_sample, mask_factor_);
      // The next column now has a significant neighbor and cannot be a run. Its top is one of the next four samples.
      runs &= ~__umulhi(new_sample, 0xF0000000);
      position = locate_next_sample(remaining, significance, runs);
      decode_sign(sign, new_sample, is_significant, signs);
    });
    group.significant = significance.get_mask();
    group.negative = signs.get_mask();
  }

  __device__ __forceinline__ void finish_plane(GroupCursor& cursor, uint32_t significant_before) {
    GroupState& group = cursor.get_group();
    const uint32_t ones = (group.marked & significant_before) | (group.significant ^ significant_before);
    const uint32_t index = cursor.get_index();
    const bool is_stored = index < grid_.group_count && plane_ < plane_count_;
    if (is_stored) masks_[((plane_ + 1) * grid_.group_count) + index] = reverse_bytes(ones);
    if (is_stored && plane_ == 0) masks_[index] = reverse_bytes(group.negative);
    group.marked = 0;
  }

  // Decodes the segmentation symbol (D.5), and returns false if it is present and not 0xA.
  __device__ __forceinline__ bool check_segmentation_symbol() {
    const bool is_present = is_active_ && has_any(style_, block_style::kSegmentationSymbols);
    if (!warp_any(is_present)) return true;
    reserve_bits(2 * kDecisionBits);
    uint32_t symbol = 0;
    SUBBAND_NO_UNROLL
    for (int i = 0; i < 4; ++i) symbol = (2 * symbol) + (mq_.decode_uniform(is_present) ? 1 : 0);
    // OpenJPEG truncates about one unterminated codeword in 200 too early, so that its last few decisions decode
    // incorrectly. The symbol is not checked where it depends on bits past the end.
    const bool is_unreliable = has_any(style_, kTruncatedStyleFlag) && mq_.get_remaining_bits() < int{kDecisionBits};
    return !is_present || is_unreliable || symbol == 0xA;
  }

  // All threads refill when any thread must, which needs far fewer refills than refilling each thread separately.
  __device__ __forceinline__ void reserve_bits(uint32_t bit_count) {
    // The body runs at most once. Writing it as a loop keeps nvcc from predicating it into the hot path.
    while (warp_any(mq_.has_fewer_bits_than(bit_count))) [[unlikely]] {
      mq_.refill();
    }
  }

  // Calls `iteration`, which may need `bit_count` bits each time, until `remaining` is 0 in every thread.
  template <class Iteration>
  __device__ __forceinline__ void iterate_samples(const uint32_t& remaining, uint32_t bit_count,
                                                  const Iteration& iteration) {
    bool has_more = false;
    do {
      reserve_bits(bit_count);
      do {
        iteration();
        has_more = warp_any(remaining != 0);
      } while (has_more & !warp_any(mq_.has_fewer_bits_than(bit_count)));
    } while (has_more);
  }

  __device__ __forceinline__ SamplePosition locate_next_sample(uint32_t remaining, const WindowedMask& significance,
                                                               uint32_t runs) const {
    SamplePosition position;
    position.scan_index = count_leading_zeros(remaining);
    position.sample = shift_right_clamped(kFirstSample, position.scan_index);
    position.outside_mask = broadcast_byte(outside_bytes_, position.scan_index);
    position.window = significance.extract_window(position.scan_index, position.outside_mask);
    const uint32_t context = (runs & position.sample) != 0
                                 ? kRunLengthContext
                                 : tables_.contexts.zero_contexts[(position.window & zero_window_) | orientation_bits_];
    position.context = &slots_.get_context(zero_offset_, context);
    // A selection would wait for the load at the end of an iteration, instead of at its first use in the next.
    position.estimate = load_shared_if(remaining != 0, *position.context);
    return position;
  }

  // Forms the sign coding context (D.3.2).
  __device__ __forceinline__ SignContext prepare_sign(const SamplePosition& position, const WindowedMask& signs) const {
    const uint32_t negative = signs.extract_window(position.scan_index, position.outside_mask) & sign_window_;
    const uint32_t entry = tables_.contexts.sign_contexts[((position.window & sign_window_) >> 1) + negative];
    uint32_t* const context = &slots_.get_context(sign_offset_, make_opaque(entry & (kSignXorBit - 1)));
    return {context, *context, make_opaque(entry)};
  }

  // `new_sample` is 0 unless `is_significant`.
  __device__ __forceinline__ void decode_sign(const SignContext& sign, uint32_t new_sample, bool is_significant,
                                              WindowedMask& signs) {
    const bool symbol = mq_.decode_decision(is_significant ? sign.estimate : 0, *sign.context);
    signs.set_sample(make_opaque(symbol != (sign.table_entry >= kSignXorBit) ? new_sample : 0), mask_factor_);
  }

  const BlockJob& job_;
  const GroupGrid& grid_;
  uint32_t* masks_;
  ThreadMqDecoder& mq_;
  ContextSlots slots_;
  const DecoderTables& tables_;
  uint32_t style_;
  uint32_t plane_count_;
  uint32_t orientation_bits_;
  uint32_t mask_factor_;
  uint32_t outside_bytes_;
  // The current bit-plane, counted from each code-block's least significant coded one.
  uint32_t plane_ = 0;
  // Whether the code-block has the current pass, and whether that pass bypasses the MQ decoder (D.6).
  bool is_active_ = false;
  bool is_raw_ = false;
  // The window bits and the first slots that the current pass uses for zero coding and sign coding.
  uint32_t zero_window_ = 0;
  uint32_t sign_window_ = 0;
  uint32_t zero_offset_ = 0;
  uint32_t sign_offset_ = 0;
};

}  // namespace
}  // namespace subband::cuda
