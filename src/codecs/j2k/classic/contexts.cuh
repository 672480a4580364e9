// The tables of the CUDA decoder, and the states of a thread's contexts (T.800 Table D.7).
#pragma once

#include <cstddef>
#include <cstdint>

#include "codecs/j2k/classic/context_tables.h"
#include "codecs/j2k/classic/groups.cuh"
#include "codecs/j2k/classic/mq_decoder.cuh"
#include "codecs/j2k/classic/tables.h"

namespace subband::cuda {
namespace {

// Each thread block copies these to shared memory.
struct alignas(16) DecoderTables {
  TransitionTable transitions;
  ContextTables contexts;
  // If these were compile-time constants, the compiler would use slower instructions in every iteration.
  uint32_t one = 1;
  uint32_t mask_factor = 1 << WindowedMask::kMaskShift;
  uint32_t outside_bytes = WindowedMask::kOutsideBytes;
};

constexpr DecoderTables make_decoder_tables() { return {make_transition_table(), make_context_tables()}; }

// A slot has one context's estimate for each thread of a thread block. The zero coding contexts come first.
constexpr uint32_t kRunLengthSlot = kRunLengthContext / kContextStep;
// All decisions of a raw pass (D.6) use this slot.
constexpr uint32_t kRawSlot = 10;
constexpr uint32_t kFirstSignSlot = kFirstSignContext / kContextStep;
// This slot is always 0, for threads without a sample. The three magnitude refinement contexts follow it.
constexpr uint32_t kIdleSlot = 16;
constexpr uint32_t kSlotCount = 20;

constexpr uint32_t kDefaultEstimate = make_linked_estimate(0);
constexpr uint32_t kNoNeighborsEstimate = make_linked_estimate(get_initial_context_state(0));
constexpr uint32_t kRunLengthEstimate = make_linked_estimate(get_initial_context_state(kRunLengthContext));

constexpr uint32_t kDecoderThreads = 128;
constexpr uint32_t kSlotBytes = kDecoderThreads * sizeof(uint32_t);

// The slots of the calling thread, in shared memory.
class ContextSlots {
 public:
  // `slots` has kSlotCount * kDecoderThreads words.
  __device__ __forceinline__ explicit ContextSlots(uint32_t* slots) : slots_(reinterpret_cast<std::byte*>(slots)) {
    get_slot(kRawSlot) = kLinkedRawEstimate;
    get_slot(kIdleSlot) = 0;
  }

  static __device__ __forceinline__ uint32_t get_offset(uint32_t slot) {
    return (slot * kSlotBytes) + (4 * threadIdx.x);
  }

  // `table_entry` is a context of ContextTables, relative to the slot at `first_offset`.
  [[nodiscard]] __device__ __forceinline__ uint32_t& get_context(uint32_t first_offset, uint32_t table_entry) const {
    return get_estimate(first_offset + (table_entry * (kSlotBytes / kContextStep)));
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t& get_estimate(uint32_t offset) const {
    return *reinterpret_cast<uint32_t*>(slots_ + offset);
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t& get_slot(uint32_t slot) const {
    return get_estimate(get_offset(slot));
  }

  __device__ __forceinline__ void reset_estimates() const {
    SUBBAND_UNROLL
    for (uint32_t slot = 1; slot < kSlotCount; ++slot) {
      if (slot != kRawSlot && slot != kIdleSlot) get_slot(slot) = kDefaultEstimate;
    }
    get_slot(0) = kNoNeighborsEstimate;
    get_slot(kRunLengthSlot) = kRunLengthEstimate;
  }

 private:
  std::byte* slots_;
};

}  // namespace
}  // namespace subband::cuda
