#include "codecs/jpeg/cpu/segment_decoder.h"

#include <algorithm>

namespace subband::jpeg {
namespace {

// The first windows after a guess are short, so that a checkpoint soon follows the point of synchronization.
constexpr uint64_t kMinWindowSize = 12;

}  // namespace

SegmentDecoder::SegmentDecoder(const ScanInput& input, size_t capacity, ArenaScope& arena)
    : input_(input),
      capacity_(capacity),
      units_(arena.allocate<int16_t>(capacity * input.unit_size).data()),
      checkpoints_(arena.allocate<Checkpoint>(2 + (2 * capacity / std::min(kMinWindowSize, input.units_per_interval)))),
      lane_(input) {}

void SegmentDecoder::start(const ScanSegment& segment) {
  segment_ = segment;
  checkpoint_count_ = 0;
  guess_count_ = 0;
  // A speculative lane does not know the interval's last data unit, and must not decode its padding.
  if (segment.is_speculative) {
    constexpr uint64_t kMarginBits = 80;
    const uint64_t interval_end_bit = input_.data.get_begin_bit(segment.interval + 1);
    segment_.end_bit = std::min(segment.end_bit, std::max(interval_end_bit, kMarginBits) - kMarginBits);
  }
  segment_.end_unit = std::min({segment.end_unit, segment.start.unit + capacity_, input_.unit_count});
  enter_interval(segment.interval);
  is_running_ = begin_window(segment.start);
}

void SegmentDecoder::enter_interval(uint64_t interval) {
  interval_ = interval;
  interval_end_bit_ = input_.data.get_begin_bit(interval + 1);
  interval_end_unit_ =
      segment_.is_speculative ? UINT64_MAX : std::min((interval + 1) * input_.units_per_interval, input_.unit_count);
  // The loop may pass the end of the interval. `end_window` then discards the window.
  lane_.state.bit_limit = (std::min(segment_.end_bit, interval_end_bit_) / 8 * 8) + 8;
}

bool SegmentDecoder::begin_window(Checkpoint checkpoint) {
  checkpoints_[checkpoint_count_++] = checkpoint;
  if (checkpoint.bit_offset >= segment_.end_bit || checkpoint.unit >= segment_.end_unit ||
      checkpoint_count_ == checkpoints_.size()) {
    return false;
  }
  uint64_t size = std::min(segment_.end_unit, interval_end_unit_) - checkpoint.unit;
  if (segment_.is_speculative) size = std::min(size, std::max(checkpoint.unit / 2, kMinWindowSize));
  lane_.open_window(checkpoint, std::min<uint64_t>(size, lane_.get_max_window_size()), get_units(checkpoint));
  return true;
}

bool SegmentDecoder::end_window() {
  Checkpoint end{lane_.state.bit_offset, checkpoints_[checkpoint_count_ - 1].unit + lane_.count_units()};
  if (end.bit_offset > interval_end_bit_) return false;
  if (end.unit == interval_end_unit_) {
    if (!is_padding(input_, input_.data.get_begin_bit(interval_), end.bit_offset, interval_end_bit_)) return false;
    end.bit_offset = interval_end_bit_;
    enter_interval(interval_ + 1);
  }
  return begin_window(end);
}

bool SegmentDecoder::handle_stop() {
  constexpr uint32_t kMaxGuesses = 32;
  // Leaving and entering the loop takes as long as several symbols. So where a DCT scan has many long codes in a row,
  // as noise does at a high quality, this function decodes the following symbols too.
  constexpr uint64_t kDenseStopBits = 24;
  constexpr uint64_t kSerialBits = 2048;
  const uint64_t stop_bit = lane_.state.bit_offset;
  dense_stop_count_ = stop_bit - resume_bit_ < kDenseStopBits ? dense_stop_count_ + 1 : 0;
  const uint64_t serial_end_bit = dense_stop_count_ >= 3 && !input_.is_lossless() ? stop_bit + kSerialBits : 0;
  const auto is_past_end = [&] { return lane_.state.bit_offset >= segment_.end_bit; };
  do {
    if (lane_.is_window_complete() || (is_past_end() && lane_.is_at_unit_start())) return end_window();
    if (const ScanError error = lane_.decode_symbols(interval_end_bit_, serial_end_bit); error != ScanError::none) {
      if (!segment_.is_speculative || error == ScanError::truncated || ++guess_count_ == kMaxGuesses) return false;
      // The guess was wrong, or the stream is corrupt. In both cases the data units so far are of no use.
      checkpoint_count_ = 0;
      return begin_window({lane_.state.bit_offset + 1, 0});
    }
  } while (is_past_end() || lane_.state.bit_offset < serial_end_bit);
  resume_bit_ = lane_.state.bit_offset;
  return true;
}

void SegmentDecoder::decode_in_lockstep(std::span<SegmentDecoder> decoders) {
  SegmentDecoder* running[kMaxLanes];
  LoopState* states[kMaxLanes];
  size_t count = 0;
  for (SegmentDecoder& decoder : decoders) {
    if (!decoder.is_running_) continue;
    running[count] = &decoder;
    states[count++] = &decoder.lane_.state;
  }
  const ScanInput& input = decoders.front().input_;
  const bool has_full_tables = input.tables.index_bits == kStepIndexBits;
  while (count != 0) {
    const size_t stopped =
        run_decoding_loop(input.data.bytes, input.tables.index_bits, states, has_full_tables ? count : 1);
    if (running[stopped]->handle_stop()) continue;
    running[stopped]->is_running_ = false;
    --count;
    running[stopped] = running[count];
    states[stopped] = states[count];
  }
}

}  // namespace subband::jpeg
