// The state of a code-block that the CPU is decoding, and the steps between its coding passes (T.800 D.3 to D.6). The
// serial and the vector decoder share it, so either can continue a pass that the other has begun.
#if defined(SUBBAND_J2K_CLASSIC_BLOCK_STATE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_BLOCK_STATE_INL_H
#undef SUBBAND_J2K_CLASSIC_BLOCK_STATE_INL_H
#else
#define SUBBAND_J2K_CLASSIC_BLOCK_STATE_INL_H
#endif

#include <cstddef>
#include <cstdint>
#include <new>

#include "base/arena.h"
#include "base/geometry.h"
#include "codecs/j2k/classic/block_output-inl.h"
#include "codecs/j2k/classic/cell_masks-inl.h"
#include "codecs/j2k/classic/serial_mq_decoder-inl.h"
#include "codecs/j2k/classic/unstuffing-inl.h"
#include "codecs/j2k/plan/block_views.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

class alignas(ArenaScope::kAlignment) BlockState {
 public:
  // The masks follow the object in memory, so that a code-block touches few pages. This returns the size of both.
  static HWY_INLINE size_t get_memory_bytes(const BlockJob& job) {
    return sizeof(BlockState) +
           round_up(sizeof(uint16_t) * (CellMasks::get_memory_size(job) + kMaskMargin), ArenaScope::kAlignment);
  }

  static HWY_INLINE BlockState& allocate(size_t memory_bytes, ArenaScope& arena) {
    return *new (arena.allocate<std::byte>(memory_bytes).data()) BlockState;
  }

  // The unstuffed codeword takes `get_codeword_capacity` entries of `words`, from `first_word` on.
  HWY_NOINLINE void initialize(BlockTask& task, uint32_t* words, size_t first_word) {
    task_ = &task;
    style_ = get_extended_style(*task.job);
    pass_ = 0;
    pass_count_ = task.job->pass_count;
    pass_type_ = Pass::cleanup;
    remaining_planes_ = get_coded_plane_count(*task.job);
    has_segmentation_error_ = false;
    orientation = task.job->orientation;
    is_in_lane = false;
    unstuff_codeword(*task.job, words + first_word);
    mq.words = words;
    mq.next_segment = first_word;
    cells.initialize(*task.job, reinterpret_cast<uint16_t*>(this + 1));
  }

  [[nodiscard]] HWY_INLINE bool is_finished() const { return pass_ == pass_count_; }
  [[nodiscard]] HWY_INLINE bool is_ready_for(Pass pass_type) const {
    return pass_type_ == pass_type && !is_in_lane && !is_finished();
  }
  // The count includes the current bit-plane.
  [[nodiscard]] HWY_INLINE uint32_t get_remaining_planes() const { return remaining_planes_; }

  // `CellMasks::find_pass_cells` must follow, unless the serial decoder visits all stripes.
  HWY_INLINE void begin_pass() {
    constexpr uint32_t kStyles = block_style::kBypass | block_style::kResetContexts | block_style::kTerminateEachPass;
    if (pass_ == 0 || (style_ & kStyles) != 0) prepare_mq_state();
    cells.cursor = {0, 0};
  }

  // After the last pass, this also writes the coefficients.
  template <Pass kPass>
  HWY_INLINE void end_pass() {
    if constexpr (kPass == Pass::cleanup) {
      if ((style_ & block_style::kSegmentationSymbols) != 0) check_segmentation_symbol();
    } else if (is_raw) [[unlikely]] {
      mq.contexts = saved_contexts_;
    }
    ++pass_;
    pass_type_ = static_cast<Pass>((static_cast<int>(kPass) + 1) % 3);
    if (kPass == Pass::cleanup || is_finished()) {
      cells.end_plane(pass_ > 1 && kPass != Pass::significance);
      --remaining_planes_;
    }
    if (is_finished()) write_output();
  }

 private:
  HWY_NOINLINE void prepare_mq_state() {
    if (starts_segment(pass_, pass_type_, style_)) mq.begin_segment();
    if (pass_ == 0 || (style_ & block_style::kResetContexts) != 0) mq.reset_contexts();
    is_raw = pass_type_ != Pass::cleanup && is_past_bypass_start(pass_, style_);
    if (is_raw) {
      saved_contexts_ = mq.contexts;
      mq.contexts.fill(SerialStateTable::make_state(kRawRow, 1));
    }
  }

  HWY_NOINLINE void write_output() {
    finish_block(*task_, {cells.complete_output(), static_cast<size_t>(cells.pitch), cells.mask_stride},
                 has_segmentation_error_);
  }

  // D.5. The symbol is not checked where kTruncatedStyleFlag makes it unreliable.
  HWY_NOINLINE void check_segmentation_symbol() {
    SerialMqDecoder decoder(mq);
    bool is_correct = true;
    for (int pair = 0; pair < 2; ++pair) is_correct &= decoder.decode_uniform_pair(mq) == 2;
    decoder.save_registers(mq);
    has_segmentation_error_ |= !is_correct && ((style_ & kTruncatedStyleFlag) == 0 || mq.get_code_position() <= mq.end);
  }

  BlockTask* task_;
  uint32_t style_;
  uint32_t pass_;
  uint32_t pass_count_;
  uint32_t remaining_planes_;
  Pass pass_type_;
  bool has_segmentation_error_;

 public:
  Orientation orientation;
  // A pass that bypasses the MQ decoder (D.6) has kRawRow in every context, and its signs have no XOR bit.
  bool is_raw;
  bool is_in_lane;
  MqState mq;
  CellMasks cells;

 private:
  MqState::Contexts saved_contexts_;
};

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
