#include "codecs/jpeg/cpu/scan_decoder.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <atomic>
#include <chrono>

#include "base/interrupt.h"
#include "base/thread_pool.h"
#include "codecs/jpeg/cpu/dc_prediction.h"
#include "codecs/jpeg/cpu/segment_decoder.h"

namespace subband::jpeg {
namespace {

// The data units that a segment should have. The blocks of a round then stay in the L2 cache. With several threads,
// segments are longer, because the threads take turns to join them.
uint64_t get_segment_size(uint32_t unit_size, size_t thread_count) {
  return (unit_size == 1 ? uint64_t{16384} : uint64_t{640}) * (thread_count > 1 ? 2 : 1);
}

// Segments are equal in bytes, so some have many more data units than the average.
size_t get_lane_capacity(const ScanInput& input, size_t thread_count) {
  return std::min(4 * get_segment_size(input.unit_size, thread_count), input.unit_count);
}

std::vector<ScanSegment> split_scan(const ScanInput& input, size_t thread_count) {
  uint64_t round_count = ceil_div(input.unit_count, kMaxLanes * get_segment_size(input.unit_size, thread_count));
  // With the nearest multiple of `thread_count`, no thread is idle during the last rounds.
  round_count = std::max<uint64_t>((round_count + (thread_count / 2)) / thread_count, 1) * thread_count;
  // Below this, finding the points of synchronization takes longer than lockstep saves.
  const bool is_short =
      input.unit_count < get_segment_size(input.unit_size, 1) / 2 || input.tables.index_bits != kStepIndexBits;
  const uint64_t segment_count = is_short ? 1 : kMaxLanes * round_count;
  const uint64_t target_bytes = std::max<uint64_t>(ceil_div<uint64_t>(input.data.size(), segment_count), 64);
  std::vector<ScanSegment> segments;
  segments.reserve(segment_count);
  const auto add_segment = [&](const ScanSegment& segment) {
    if (!segments.empty()) segments.back().end_bit = segment.start.bit_offset;
    segments.push_back(segment);
  };
  for (uint64_t interval = 0; interval + 1 < input.data.intervals.size(); ++interval) {
    const uint64_t begin = input.data.intervals[interval].offset;
    const uint64_t size = input.data.intervals[interval + 1].offset - begin;
    if (segments.empty() || segments.back().is_speculative ||
        begin + (size / 2) - (segments.back().start.bit_offset / 8) >= target_bytes) {
      add_segment({.start = {8 * begin, interval * input.units_per_interval}, .interval = interval});
    }
    if (2 * size <= 3 * target_bytes) continue;
    const uint64_t count = ceil_div(size, target_bytes);
    for (uint64_t i = 1; i < count; ++i)
      add_segment({.start = {8 * (begin + (size * i / count)), 0}, .interval = interval, .is_speculative = true});
  }
  segments.back().end_bit = 8 * input.data.size();
  return segments;
}

// The true position in a scan. Only the thread whose turn it is uses it.
struct ScanProgress {
  DecoderState state;
  uint64_t interval = 0;
  ScanStatus status;
  // Other threads read this, to skip needless work.
  std::atomic<bool> is_finished = false;
};

// A thread's decoders. A round decodes up to kMaxLanes consecutive segments, and then joins them to the true position:
// one more lane decodes from there until it reaches a checkpoint of the next segment in the same state. That lane
// also decodes whatever the segments have left, so it alone finds errors, and the result equals a serial decode.
class RoundDecoder {
 public:
  RoundDecoder(const ScanInput& input, const ScanOptions& options, const UnitConsumer& consume, ScanProgress& progress,
               ArenaScope& arena)
      : input_(input),
        options_(options),
        consume_(consume),
        progress_(progress),
        capacity_(get_lane_capacity(input, options.thread_count)),
        decoders_{{input, capacity_, arena}, {input, capacity_, arena}, {input, capacity_, arena}},
        units_(arena.allocate<int16_t>(capacity_ * input.unit_size).data()),
        lane_(input) {
    runs_.reserve(4 * kMaxLanes);
  }

  // `has_turn` says that the true position is known, and at about the start of the first segment.
  void decode_segments(std::span<const ScanSegment> segments, bool has_turn) {
    decoder_count_ = segments.size();
    for (size_t i = 0; i < decoder_count_; ++i) {
      const bool resumes = i == 0 && has_turn;
      decoders_[i].start(
          resumes
              ? ScanSegment{.start = progress_.state, .end_bit = segments[i].end_bit, .interval = progress_.interval}
              : segments[i]);
    }
    SegmentDecoder::decode_in_lockstep({decoders_, decoder_count_});
    if (has_turn || input_.is_lossless()) return;
    // With these sums, joining does not touch the blocks, and DC prediction follows when the turn has passed on.
    for (size_t i = 0; i < decoder_count_; ++i) {
      const auto checkpoints = decoders_[i].get_checkpoints();
      window_sums_[i].clear();
      for (size_t window = 0; window + 1 < checkpoints.size(); ++window) {
        window_sums_[i].emplace_back(input_.scan, decoders_[i].get_units(checkpoints[window]),
                                     checkpoints[window + 1].unit - checkpoints[window].unit);
      }
    }
  }

  void join_segments(bool is_last_round) {
    for (size_t i = 0; i < decoder_count_; ++i) join_segment(decoders_[i], window_sums_[i]);
    advance_to(is_last_round ? UINT64_MAX : decoders_[decoder_count_ - 1].get_segment().end_bit);
  }

  void deliver_runs() {
    for (auto& [blocks, count, state] : unpredicted_windows_) predict_dc(input_.scan, blocks, count, state);
    unpredicted_windows_.clear();
    if (!runs_.empty()) consume_(runs_);
    runs_.clear();
    used_unit_count_ = 0;
    Interrupt::check();
  }

 private:
  struct UnpredictedWindow {
    int16_t* blocks;
    uint64_t block_count;
    DecoderState start;
  };

  [[nodiscard]] uint64_t get_interval_end_unit() const {
    return std::min((progress_.interval + 1) * input_.units_per_interval, input_.unit_count);
  }

  // `sums` is empty, or has an element for each window of `decoder`.
  void join_segment(const SegmentDecoder& decoder, std::span<const DcDifferenceSums> sums) {
    const ScanSegment& segment = decoder.get_segment();
    const DecoderState& state = progress_.state;
    const uint32_t period = input_.scan.table_period;
    auto checkpoints = decoder.get_checkpoints();
    for (;; checkpoints = checkpoints.subspan(1)) {
      if (checkpoints.size() < 2) return;
      const Checkpoint& first = checkpoints.front();
      advance_to(first.bit_offset);
      if (progress_.is_finished) return;
      if (state.bit_offset != first.bit_offset) continue;
      if (segment.is_speculative ? progress_.interval == segment.interval && state.unit % period == first.unit % period
                                 : state.unit == first.unit) {
        break;
      }
    }
    for (size_t i = 1; i < checkpoints.size(); ++i) {
      const uint64_t unit_count = checkpoints[i].unit - checkpoints[i - 1].unit;
      // A speculative lane has decoded surplus bytes.
      if (unit_count > get_interval_end_unit() - state.unit) return;
      const uint64_t interval = progress_.interval;
      commit_units(decoder.get_units(checkpoints[i - 1]), unit_count, checkpoints[i].bit_offset,
                   sums.empty() ? nullptr : &sums[sums.size() - (checkpoints.size() - i)]);
      if (progress_.is_finished || (segment.is_speculative && progress_.interval != interval)) return;
    }
  }

  // Decodes up to the first data unit that starts at or after `target_bit`.
  void advance_to(uint64_t target_bit) {
    while (!progress_.is_finished && progress_.state.bit_offset < target_bit) {
      const size_t size =
          std::min<uint64_t>(get_interval_end_unit() - progress_.state.unit, lane_.get_max_window_size());
      if (used_unit_count_ + size > capacity_) deliver_runs();
      int16_t* const units = units_ + (used_unit_count_ * input_.unit_size);
      lane_.open_window(progress_.state, size, units);
      const bool is_usable = decode_window(target_bit);
      used_unit_count_ += lane_.count_units();
      if (is_usable) {
        commit_units(units, lane_.count_units(), lane_.state.bit_offset);
      } else if (!progress_.is_finished) {
        add_units(units, lane_.count_units());
        add_units(nullptr, get_interval_end_unit() - progress_.state.unit);
        enter_next_interval();
      }
    }
  }

  // Returns false if the rest of the restart interval cannot be decoded.
  bool decode_window(uint64_t target_bit) {
    const uint64_t end_bit = input_.data.get_begin_bit(progress_.interval + 1);
    LoopState* const state = &lane_.state;
    // With this margin the loop passes neither.
    state->bit_limit = (std::max<uint64_t>(std::min(target_bit, end_bit), 64) / 8 * 8) - 64;
    for (;;) {
      if (state->bit_offset < state->bit_limit)
        run_decoding_loop(input_.data.bytes, input_.tables.index_bits, &state, 1);
      if (lane_.is_window_complete() || (state->bit_offset >= target_bit && lane_.is_at_unit_start())) return true;
      const ScanError error = lane_.decode_symbols(end_bit);
      if (error == ScanError::none) continue;
      report_error(error, state->bit_offset);
      if (error == ScanError::truncated || progress_.is_finished) return false;
      lane_.skip_corrupt_symbol();
      if (state->bit_offset > end_bit) return false;
    }
  }

  void report_error(ScanError error, uint64_t bit_offset) {
    if (progress_.status.error == ScanError::none) progress_.status = {error, progress_.interval, bit_offset};
    if (!options_.allow_corrupt_data) progress_.is_finished = true;
  }

  void add_units(int16_t* units, uint64_t unit_count, const DcDifferenceSums* sums = nullptr) {
    if (unit_count == 0) return;
    if (sums != nullptr) {
      unpredicted_windows_.push_back({units, unit_count, progress_.state});
      sums->add_to_predictions(input_.scan, progress_.state);
    } else if (units != nullptr && !input_.is_lossless()) {
      predict_dc(input_.scan, units, unit_count, progress_.state);
    }
    const auto continues_last_run = [&](const UnitRun& last) {
      return last.values == nullptr ? units == nullptr : last.values + (last.unit_count * input_.unit_size) == units;
    };
    if (runs_.empty() || !continues_last_run(runs_.back())) runs_.push_back({units, progress_.state.unit, 0});
    runs_.back().unit_count += unit_count;
    progress_.state.unit += unit_count;
  }

  // Moves the true position over data units that end at `end_bit`.
  void commit_units(int16_t* units, uint64_t unit_count, uint64_t end_bit, const DcDifferenceSums* sums = nullptr) {
    add_units(units, unit_count, sums);
    progress_.state.bit_offset = end_bit;
    if (progress_.state.unit == get_interval_end_unit()) {
      const EntropyData& data = input_.data;
      if (!is_padding(input_, data.get_begin_bit(progress_.interval), end_bit,
                      data.get_begin_bit(progress_.interval + 1)))
        report_error(ScanError::surplus_bytes, end_bit);
      enter_next_interval();
    }
    // Short restart intervals would otherwise give many more states than regions need.
    constexpr uint64_t kMinStateSpacing = 32;
    auto* const states = options_.states;
    if (states != nullptr && (progress_.is_finished || progress_.state.unit - states->back().unit >= kMinStateSpacing))
      states->push_back(progress_.state);
  }

  void enter_next_interval() {
    progress_.state.bit_offset = input_.data.get_begin_bit(++progress_.interval);
    progress_.state.dc_predictions = {};
    if (progress_.state.unit == input_.unit_count) progress_.is_finished = true;
  }

  const ScanInput& input_;
  const ScanOptions& options_;
  const UnitConsumer& consume_;
  ScanProgress& progress_;
  size_t capacity_;
  SegmentDecoder decoders_[kMaxLanes];
  size_t decoder_count_ = 0;
  // What `lane_` has decoded since the last delivery.
  int16_t* units_;
  size_t used_unit_count_ = 0;
  Lane lane_;
  std::vector<UnitRun> runs_;
  std::vector<DcDifferenceSums> window_sums_[kMaxLanes];
  std::vector<UnpredictedWindow> unpredicted_windows_;
};

// Lets the rounds of several threads join their segments in scan order.
class RoundSequencer {
 public:
  // A round belongs to a running thread before any later one does, so waiting for it cannot deadlock.
  size_t claim_round() { return next_round_++; }

  void wait_for_turn(size_t round) const {
    if (turn_ == round) return;
    // A turn is shorter than a thread's wake-up.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
    while (turn_ != round && std::chrono::steady_clock::now() < deadline) hwy::Pause();
    for (size_t turn = 0; (turn = turn_.load()) != round;) turn_.wait(turn);
  }

  void pass_turn(size_t round) {
    turn_ = round + 1;
    turn_.notify_all();
  }

 private:
  std::atomic<size_t> next_round_ = 0;
  std::atomic<size_t> turn_ = 0;
};

template <class Element>
std::span<const Element> get_round(const std::vector<Element>& elements, size_t round) {
  return std::span(elements).subspan(round * kMaxLanes, std::min(kMaxLanes, elements.size() - (round * kMaxLanes)));
}

// Returns ranges of indices in `states` that cover `mcus`, each of about `max_unit_count` data units at most.
std::vector<Range> find_state_ranges(const Scan& scan, std::span<const DecoderState> states, Box mcus,
                                     uint64_t max_unit_count) {
  std::vector<Range> ranges;
  for (uint64_t y = mcus.y.begin; y < mcus.y.end; ++y) {
    const uint64_t begin_unit = ((y * scan.mcu_columns) + mcus.x.begin) * scan.units_per_mcu;
    const uint64_t end_unit = ((y * scan.mcu_columns) + mcus.x.end) * scan.units_per_mcu;
    auto index = static_cast<uint32_t>(std::ranges::upper_bound(states, begin_unit, {}, &DecoderState::unit) -
                                       states.begin() - 1);
    if (!ranges.empty()) index = std::max(index, ranges.back().end);
    for (; states[index].unit < end_unit; ++index) {
      if (ranges.empty() || ranges.back().end != index ||
          states[index].unit - states[ranges.back().begin].unit >= max_unit_count)
        ranges.push_back({index, index});
      ++ranges.back().end;
    }
  }
  return ranges;
}

}  // namespace

size_t select_thread_count(uint64_t unit_count, uint32_t unit_size, size_t thread_count) {
  return std::clamp<uint64_t>(unit_count / (kMaxLanes * get_segment_size(unit_size, 2)), 1, thread_count);
}

ScanStatus decode_scan(const ScanInput& input, const ScanOptions& options, const UnitConsumer& consume) {
  const std::vector<ScanSegment> segments = split_scan(input, options.thread_count);
  const size_t round_count = ceil_div(segments.size(), kMaxLanes);
  ScanProgress progress;
  if (options.states != nullptr) options.states->assign(1, progress.state);
  RoundSequencer sequencer;
  parallel_for(options.thread_count, options.thread_count, [&](size_t) {
    ArenaScope arena;
    RoundDecoder decoder(input, options, consume, progress, arena);
    while (!progress.is_finished) {
      const size_t round = sequencer.claim_round();
      if (round >= round_count) break;
      try {
        decoder.decode_segments(get_round(segments, round), options.thread_count == 1);
        sequencer.wait_for_turn(round);
        decoder.join_segments(round + 1 == round_count);
      } catch (...) {
        sequencer.wait_for_turn(round);
        progress.is_finished = true;
        sequencer.pass_turn(round);
        throw;
      }
      sequencer.pass_turn(round);
      decoder.deliver_runs();
    }
  });
  return progress.status;
}

bool decode_scan_region(const ScanInput& input, std::span<const DecoderState> states, Box mcus, size_t thread_count,
                        const UnitConsumer& consume) {
  if (states.back().unit != input.unit_count) return false;
  const std::vector<Range> ranges = find_state_ranges(input.scan, states, mcus, get_segment_size(input.unit_size, 1));
  std::atomic<bool> is_consistent = true;
  parallel_for(ceil_div(ranges.size(), kMaxLanes), thread_count, [&](size_t round) {
    const auto round_ranges = get_round(ranges, round);
    const size_t capacity = get_lane_capacity(input, 1);
    ArenaScope arena;
    SegmentDecoder decoders[kMaxLanes] = {{input, capacity, arena}, {input, capacity, arena}, {input, capacity, arena}};
    for (size_t i = 0; i < round_ranges.size(); ++i) {
      const DecoderState& first = states[round_ranges[i].begin];
      decoders[i].start({first, UINT64_MAX, states[round_ranges[i].end].unit, first.unit / input.units_per_interval});
    }
    SegmentDecoder::decode_in_lockstep({decoders, round_ranges.size()});
    UnitRun runs[kMaxLanes];
    for (size_t i = 0; i < round_ranges.size(); ++i) {
      DecoderState state = states[round_ranges[i].begin];
      runs[i] = {decoders[i].get_units(state), state.unit, states[round_ranges[i].end].unit - state.unit};
      for (const Checkpoint& next : decoders[i].get_checkpoints().subspan(1)) {
        if (!input.is_lossless()) predict_dc(input.scan, decoders[i].get_units(state), next.unit - state.unit, state);
        state.unit = next.unit;
        if (state.unit % input.units_per_interval == 0) state.dc_predictions = {};
      }
      if (state.unit != states[round_ranges[i].end].unit) is_consistent = false;
    }
    if (is_consistent) consume({runs, round_ranges.size()});
  });
  return is_consistent;
}

}  // namespace subband::jpeg
