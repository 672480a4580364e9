// From the data units of one scan to the sample planes of its components, on the CPU.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "base/arena.h"
#include "codecs/jpeg/cpu/idct_queue.h"
#include "codecs/jpeg/cpu/pixel_writer.h"
#include "codecs/jpeg/cpu/scan_decoder.h"

namespace subband::jpeg {

// The IDCT of the blocks that a request needs.
class BlockReconstructor {
 public:
  // If the scan has all components, pixels are written while their samples are still cached.
  enum class PixelOutput : uint8_t {
    none,
    // One thread delivers the data units in scan order, and the planes are short rings.
    in_order,
    // The thread that completes an MCU row writes its pixels.
    concurrent,
  };

  // Allocates the scan's planes in `writer`.
  BlockReconstructor(const DecodeJob& job, const Scan& scan, PixelWriter& writer, PixelOutput pixel_output,
                     ArenaScope& arena);

  [[nodiscard]] Box get_needed_mcus() const { return mcus_; }
  // Thread-safe, except with `PixelOutput::in_order`.
  void consume_units(std::span<const UnitRun> runs);

 private:
  // The position of a data unit within its MCU.
  struct UnitTarget {
    const SamplePlane* plane;
    uint32_t queue;
    // In samples.
    uint32_t x;
    uint32_t y;
    uint32_t mcu_width;
    uint32_t mcu_height;
  };

  void add_row_units(std::span<IdctQueue> queues, const UnitRun& run, uint32_t mcu_row) const;
  void finish_row_units(const UnitRun& run, uint32_t mcu_row);

  const Scan& scan_;
  PixelWriter& writer_;
  Box mcus_;
  UnitTarget targets_[kMaxUnitsPerMcu] = {};
  // Components with equal parameters share a queue, which leaves fewer vectors partly filled.
  IdctParameters parameters_[kMaxComponents];
  uint32_t queue_count_ = 0;
  uint32_t mcu_pixel_height_;
  // For `in_order`: how many MCU rows the rings take between two writes, and the first that they do not take yet.
  uint32_t batch_row_count_ = UINT32_MAX;
  uint32_t batch_end_row_ = UINT32_MAX;
  // For `concurrent`: how many of the needed data units of each row in `mcus_` have their samples.
  std::vector<std::atomic<uint32_t>> finished_unit_counts_;
};

// For each component of a lossless scan, the first sample of each row, before the point transform is undone.
using FirstColumns = std::array<std::vector<uint16_t>, kMaxComponents>;

// Lossless prediction (T.81 H.1.2). The first column is a prefix sum of its own. With predictor 1, each row then is
// one too; with the others, a row depends on all rows above it in its restart interval.
class SampleReconstructor {
 public:
  // Allocates the scan's planes in `writer`. `known_columns` is null if all of the scan's data units will arrive.
  SampleReconstructor(const DecodeJob& job, const Scan& scan, PixelWriter& writer, const FirstColumns* known_columns,
                      ArenaScope& arena);

  [[nodiscard]] Box get_needed_mcus() const { return mcus_; }
  // Thread-safe. It only copies the differences into the planes.
  void consume_units(std::span<const UnitRun> runs);
  // Turns the differences into samples.
  void predict_samples(size_t thread_count);
  FirstColumns release_first_columns() { return std::move(first_columns_); }

 private:
  void copy_row_units(const UnitRun& run, uint32_t mcu_row);
  void predict_rows(uint32_t scan_component, Range mcu_rows) const;

  const DecodeJob& job_;
  const Scan& scan_;
  PixelWriter& writer_;
  const FirstColumns* known_columns_;
  FirstColumns first_columns_;
  // For each MCU row, whether corrupt data has left some of it without values.
  std::vector<uint8_t> is_row_missing_;
  uint32_t rows_per_interval_;
  Box mcus_;
};

}  // namespace subband::jpeg
