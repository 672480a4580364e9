// A reference EBCOT Tier-1 encoder that follows the flow charts of T.800 sample by sample and supports every code-block
// style.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <utility>
#include <vector>

#include "codecs/j2k/classic/tables.h"
#include "codecs/j2k/plan/jobs.h"

namespace subband::test {

// The MQ encoder of T.800 C.2, for one codeword segment.
class MqEncoder {
 public:
  void put(uint32_t& state, bool symbol) {
    const uint32_t estimate = classic::kEstimates[state % classic::kMpsSense];
    const uint32_t qe = estimate >> 16;
    const bool less_probable = symbol != (state >= classic::kMpsSense);
    interval_ -= qe;
    if (less_probable == (interval_ < qe)) {
      code_ += qe;
    } else {
      interval_ = qe;
    }
    if (interval_ >= 0x8000) return;
    state = ((estimate >> (less_probable ? 8 : 0)) & classic::kStateBits) ^ (state & classic::kMpsSense);
    while (interval_ < 0x8000) {
      interval_ <<= 1;
      code_ <<= 1;
      if (--count_ == 0) put_byte();
    }
  }

  std::vector<uint8_t> finish() {
    const uint32_t end = code_ + interval_;
    code_ |= 0xFFFF;
    if (code_ >= end) code_ -= 0x8000;
    for (int i = 0; i < 2; ++i) {
      code_ <<= count_;
      put_byte();
    }
    if (bytes_.back() == 0xFF) bytes_.pop_back();
    return {bytes_.begin() + 1, bytes_.end()};
  }

 private:
  void put_byte() {
    if (bytes_.back() != 0xFF && code_ >= 0x8000000) {
      ++bytes_.back();
      code_ &= 0x7FFFFFF;
    }
    count_ = bytes_.back() == 0xFF ? 7 : 8;
    bytes_.push_back(static_cast<uint8_t>(code_ >> (27 - count_)));
    code_ &= (1U << (27 - count_)) - 1;
  }

  uint32_t interval_ = 0x8000;
  uint32_t code_ = 0;
  int count_ = 12;
  std::vector<uint8_t> bytes_{0};
};

class ClassicWriter {
 public:
  // `values` are in row-major order, and must fit in the job's bit-planes below its all-zero ones.
  ClassicWriter(const BlockJob& job, const std::vector<int64_t>& values)
      : job_(job), plane_(job.bit_planes - job.zero_bit_planes - 1) {
    for (const int64_t value : values) samples_.push_back({static_cast<uint64_t>(std::llabs(value)), value < 0});
    for (int pass = 0; pass < job.pass_count; ++pass) code_pass(pass);
    data_.insert(data_.end(), codeword_.begin(), codeword_.end());
  }

  // The bytes in the format of `BlockJob::data`.
  [[nodiscard]] const std::vector<uint8_t>& data() const { return data_; }
  [[nodiscard]] size_t get_codeword_length() const { return codeword_.size(); }

  // Returns the midpoint reconstruction of each value after the coded passes, in the format that `BlockJob` specifies.
  [[nodiscard]] std::vector<int64_t> compute_midpoints() const {
    std::vector<int64_t> values;
    for (const Sample& sample : samples_) {
      const bool in_region = job_.roi_shift != 0 && (sample.magnitude >> job_.roi_shift) != 0;
      const int shift = in_region ? job_.roi_shift : 0;
      const int lowest = std::max(sample.last_plane - shift, 0);
      const uint64_t doubled = ((2 * (sample.magnitude >> shift >> lowest)) + 1) << lowest;
      const auto magnitude = static_cast<int64_t>(sample.significant ? doubled >> (1 - job_.fraction_bits) : 0);
      values.push_back(sample.negative ? -magnitude : magnitude);
    }
    return values;
  }

 private:
  struct Sample {
    uint64_t magnitude;
    bool negative;
    bool significant = false;
    bool refined = false;
    int last_plane = -1;
  };

  [[nodiscard]] bool has_style(uint8_t style) const { return (job_.style & style) != 0; }
  Sample& get_sample(int x, int y) { return samples_[(y * job_.width) + x]; }
  bool get_bit(int x, int y) { return ((get_sample(x, y).magnitude >> plane_) & 1) != 0; }

  // Returns 1 or -1 for a significant neighbor, otherwise 0.
  int get_neighbor_sign(int x, int y, int dx, int dy) {
    if (x + dx < 0 || x + dx >= job_.width || y + dy < 0 || y + dy >= job_.height) return 0;
    if (has_style(block_style::kVerticallyCausal) && y % 4 == 3 && dy == 1) return 0;
    const Sample& sample = get_sample(x + dx, y + dy);
    if (!sample.significant) return 0;
    return sample.negative ? -1 : 1;
  }

  uint32_t get_context_label(int x, int y) {
    const auto count_pair = [&](int dx, int dy) {
      return std::abs(get_neighbor_sign(x, y, dx, dy)) + std::abs(get_neighbor_sign(x, y, -dx, -dy));
    };
    return classic::get_zero_coding_label(job_.orientation, count_pair(1, 0), count_pair(0, 1),
                                          count_pair(1, 1) + count_pair(1, -1));
  }

  // `label` is a context label of T.800 Annex D.
  void put(uint32_t label, bool symbol) {
    if (!raw_) return mq_.put(states_[label], symbol);
    if (raw_free_bits_ == 0) {
      raw_free_bits_ = !raw_bytes_.empty() && raw_bytes_.back() == 0xFF ? 7 : 8;
      raw_bytes_.push_back(0);
    }
    raw_bytes_.back() |= uint32_t{symbol} << --raw_free_bits_;
  }

  void put_sign(int x, int y) {
    const uint32_t entry =
        classic::compute_sign_context(get_neighbor_sign(x, y, -1, 0) + get_neighbor_sign(x, y, 1, 0),
                                      get_neighbor_sign(x, y, 0, -1) + get_neighbor_sign(x, y, 0, 1));
    const bool flip = !raw_ && entry >= classic::kSignXorBit;
    put(9 + (entry % classic::kSignXorBit / classic::kContextStep), get_sample(x, y).negative != flip);
    get_sample(x, y).significant = true;
    get_sample(x, y).last_plane = plane_;
  }

  // Applies run-length coding if the stripe column qualifies (T.800 D.3.4). Returns the first row that remains to be
  // coded.
  int put_run(int x, int top) {
    for (int y = top; y < top + 4; ++y) {
      if (y >= job_.height || get_sample(x, y).significant || get_context_label(x, y) != 0) return top;
    }
    int row = 0;
    while (row < 4 && !get_bit(x, top + row)) ++row;
    put(17, row < 4);
    if (row == 4) return top + 4;
    put(18, row >= 2);
    put(18, row % 2 != 0);
    put_sign(x, top + row);
    return top + row + 1;
  }

  void code_sample(int pass_type, int x, int y) {
    Sample& sample = get_sample(x, y);
    if (sample.last_plane == plane_ || sample.significant != (pass_type == 1) ||
        (pass_type == 0 && get_context_label(x, y) == 0))
      return;
    sample.last_plane = plane_;
    if (pass_type == 1)
      return put(std::exchange(sample.refined, true) ? 16 : 14 + std::min(get_context_label(x, y), 1U), get_bit(x, y));
    put(get_context_label(x, y), get_bit(x, y));
    if (get_bit(x, y)) put_sign(x, y);
  }

  void code_pass(int pass) {
    const int pass_type = (pass + 2) % 3;
    if (pass == 0 || has_style(block_style::kResetContexts))
      states_ = {4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 3, 46};
    raw_ = has_style(block_style::kBypass) && pass >= 10 && pass_type != 2;
    for (int top = 0; top < job_.height; top += 4) {
      for (int x = 0; x < job_.width; ++x) {
        for (int y = pass_type == 2 ? put_run(x, top) : top; y < std::min<int>(top + 4, job_.height); ++y)
          code_sample(pass_type, x, y);
      }
    }
    if (pass_type == 2) {
      --plane_;
      for (int i = 0; i < 4 && has_style(block_style::kSegmentationSymbols); ++i) put(18, i % 2 == 0);
    }
    const bool switches_coder = has_style(block_style::kBypass) && pass >= 9 && pass_type != 0;
    if (switches_coder || has_style(block_style::kTerminateEachPass) || pass + 1 == job_.pass_count) end_segment();
  }

  void end_segment() {
    const std::vector<uint8_t> bytes = raw_ ? std::exchange(raw_bytes_, {}) : std::exchange(mq_, {}).finish();
    raw_free_bits_ = 0;
    codeword_.insert(codeword_.end(), bytes.begin(), bytes.end());
    for (int i = 0; i < 4 && has_style(block_style::kBypass | block_style::kTerminateEachPass); ++i) {
      data_.push_back(static_cast<uint8_t>(bytes.size() >> (8 * i)));
    }
  }

  BlockJob job_;
  int plane_;
  std::vector<Sample> samples_;
  std::array<uint32_t, 19> states_{};
  MqEncoder mq_;
  bool raw_ = false;
  std::vector<uint8_t> raw_bytes_;
  int raw_free_bits_ = 0;
  std::vector<uint8_t> codeword_;
  std::vector<uint8_t> data_;
};

}  // namespace subband::test
