// Decodes several segments of a scan in lockstep, some of them from a guessed state. ../README.md explains the method.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/arena.h"
#include "codecs/jpeg/cpu/lane.h"

namespace subband::jpeg {

struct ScanSegment {
  Checkpoint start;
  // Decoding stops at about the first data unit that starts at or after `end_bit`, and never passes `end_unit`.
  uint64_t end_bit = 0;
  uint64_t end_unit = UINT64_MAX;
  // The restart interval of `start`.
  uint64_t interval = 0;
  // Whether `start` is an arbitrary byte of the interval, and not known to start a data unit.
  bool is_speculative = false;
};

// It reports no errors: at anything irregular, the result simply ends at the last checkpoint.
class SegmentDecoder {
 public:
  // `capacity` is in data units.
  SegmentDecoder(const ScanInput& input, size_t capacity, ArenaScope& arena);

  void start(const ScanSegment& segment);
  // Runs started decoders, at most kMaxLanes, to the ends of their segments.
  static void decode_in_lockstep(std::span<SegmentDecoder> decoders);

  [[nodiscard]] const ScanSegment& get_segment() const { return segment_; }
  // The data units between the first and the last of these are decoded. No two have a restart interval's end strictly
  // between them. Unless the segment is speculative, a checkpoint at such an end has the next interval's bit offset.
  [[nodiscard]] std::span<const Checkpoint> get_checkpoints() const { return checkpoints_.first(checkpoint_count_); }
  [[nodiscard]] int16_t* get_units(const Checkpoint& checkpoint) const {
    return units_ + ((checkpoint.unit - segment_.start.unit) * input_.unit_size);
  }

 private:
  void enter_interval(uint64_t interval);
  // These return whether the lane continues.
  bool begin_window(Checkpoint checkpoint);
  bool end_window();
  bool handle_stop();

  const ScanInput& input_;
  size_t capacity_;
  int16_t* units_;
  std::span<Checkpoint> checkpoints_;
  size_t checkpoint_count_ = 0;
  ScanSegment segment_;
  uint64_t interval_ = 0;
  uint64_t interval_end_bit_ = 0;
  uint64_t interval_end_unit_ = 0;
  uint32_t guess_count_ = 0;
  // Where the loop last resumed, and how many stops in a row came soon after that.
  uint64_t resume_bit_ = 0;
  uint32_t dense_stop_count_ = 0;
  bool is_running_ = false;
  Lane lane_;
};

}  // namespace subband::jpeg
