// The last stage on the CPU: upsampling, color conversion and the store, from the sample planes of a request.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/arena.h"
#include "codecs/jpeg/cpu/color_row.h"
#include "codecs/jpeg/decode_job.h"

namespace subband::jpeg {

// Part of a component's samples. Each row has margins that kernels may read, and one spare sample at each end.
struct SamplePlane {
  SamplePlane() = default;
  // If `max_row_count`, a power of two, is less than the height of `box`, the rows form a ring.
  SamplePlane(Box box, uint32_t sample_bytes, uint32_t max_row_count, ArenaScope& arena);

  [[nodiscard]] std::byte* get_address(uint32_t x, uint32_t y) const {
    return data + (((y - box.y.begin) & row_mask) * stride) + (size_t{x - box.x.begin} * sample_bytes);
  }
  void fill_row(uint32_t y, uint32_t value) const;

  std::byte* data = nullptr;
  size_t stride = 0;
  Box box;
  uint32_t row_mask = 0;
  uint32_t sample_bytes = 0;
};

class PixelWriter {
 public:
  // `outputs` has one view for pixel output, and otherwise one for each component.
  PixelWriter(const DecodeJob& job, std::span<const PixelView> outputs);

  [[nodiscard]] const Sampling& get_sampling(uint32_t component) const { return samplings_[component]; }
  // Lossless planes have 16 bits at every precision.
  [[nodiscard]] uint32_t get_sample_bytes() const { return job_.is_lossless() || job_.precision > 8 ? 2 : 1; }

  // Writes the pixel rows that remain, as far as they depend only on samples above pixel row `end_row`.
  void write_rows_above(uint32_t end_row);
  void write_remaining_rows(size_t thread_count);

  // Instead of those, any threads can call `write_mcu_row` once for each of `mcu_rows`, as soon as it has its samples.
  // An MCU has `mcu_height` rows of pixels.
  void begin_concurrent_writes(Range mcu_rows, uint32_t mcu_height);
  void write_mcu_row(uint32_t mcu_row);

  // The caller sets each to cover the blocks of its component's `Sampling`.
  SamplePlane planes[kMaxComponents];

 private:
  void extend_edges(Range rows, uint32_t margin) const;
  void write_rows(Range rows) const;
  void write_color_rows(Range rows) const;
  template <class Sample>
  void write_general_rows(Range rows) const;

  const DecodeJob& job_;
  std::span<const PixelView> outputs_;
  Sampling samplings_[kMaxComponents] = {};
  // Set if `write_color_row` can upsample the components.
  std::optional<ChromaUpsampling> chroma_upsampling_;
  bool has_narrow_rows_ = false;
  uint32_t next_row_;
  Range mcu_rows_;
  uint32_t mcu_height_ = 0;
  // For the top boundary of each of `mcu_rows_` and for the bottom one: whether an adjacent row has its samples.
  std::vector<std::atomic<bool>> has_finished_neighbor_;
};

}  // namespace subband::jpeg
