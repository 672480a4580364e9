#include "codecs/jpeg/cpu/reconstruction.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/thread_pool.h"
#include "codecs/jpeg/sample_arithmetic.h"

namespace subband::jpeg {
namespace {

Box find_needed_mcus(const Scan& scan, const PixelWriter& writer) {
  Box mcus;
  for (const ScanComponent& component : std::span(scan.components, scan.component_count)) {
    const Box blocks = writer.get_sampling(component.index).blocks;
    mcus = get_bounding_union(
        mcus, {{blocks.x.begin / component.units_x, ceil_div<uint32_t>(blocks.x.end, component.units_x)},
               {blocks.y.begin / component.units_y, ceil_div<uint32_t>(blocks.y.end, component.units_y)}});
  }
  return mcus;
}

Box scale_box(Box box, uint32_t factor_x, uint32_t factor_y) {
  return {{box.x.begin * factor_x, box.x.end * factor_x}, {box.y.begin * factor_y, box.y.end * factor_y}};
}

// Calls `visit(run, mcu_row)` for the part of each run in each MCU row, with `first_unit` counted from the row's start.
void for_each_row_run(const Scan& scan, std::span<const UnitRun> runs, size_t unit_size, const auto& visit) {
  const uint64_t units_per_row = uint64_t{scan.mcu_columns} * scan.units_per_mcu;
  for (UnitRun run : runs) {
    auto mcu_row = static_cast<uint32_t>(run.first_unit / units_per_row);
    for (uint64_t first_unit = run.first_unit % units_per_row; run.unit_count != 0; first_unit = 0, ++mcu_row) {
      const uint64_t count = std::min(run.unit_count, units_per_row - first_unit);
      visit(UnitRun{run.values, first_unit, count}, mcu_row);
      if (run.values != nullptr) run.values += count * unit_size;
      run.unit_count -= count;
    }
  }
}

// The MCUs of a row in which a run has a given data unit.
class RunColumns {
 public:
  RunColumns(const UnitRun& run, uint32_t units_per_mcu)
      : begin_(std::div(static_cast<int>(run.first_unit), static_cast<int>(units_per_mcu))),
        end_(std::div(static_cast<int>(run.first_unit + run.unit_count), static_cast<int>(units_per_mcu))) {}

  [[nodiscard]] Range get_columns(uint32_t unit) const {
    return {begin_.quot + (std::cmp_less(unit, begin_.rem) ? 1U : 0U),
            end_.quot + (std::cmp_less(unit, end_.rem) ? 1U : 0U)};
  }

 private:
  std::div_t begin_;
  std::div_t end_;
};

// Replaces the first values of `row` with their prefix sums, a vector at a time. Returns their count.
size_t compute_prefix_sums(uint16_t* row, size_t width) {
  using Vector [[gnu::vector_size(16)]] = uint16_t;
  constexpr size_t kLanes = sizeof(Vector) / sizeof(uint16_t);
  constexpr Vector kZero{};
  Vector carry{};
  size_t x = 0;
  for (; x + kLanes <= width; x += kLanes) {
    Vector sums;
    std::memcpy(&sums, row + x, sizeof sums);
    sums += __builtin_shufflevector(kZero, sums, 7, 8, 9, 10, 11, 12, 13, 14);
    sums += __builtin_shufflevector(kZero, sums, 6, 7, 8, 9, 10, 11, 12, 13);
    sums += __builtin_shufflevector(kZero, sums, 4, 5, 6, 7, 8, 9, 10, 11);
    const Vector samples = sums + carry;
    std::memcpy(row + x, &samples, sizeof samples);
    carry += __builtin_shufflevector(sums, sums, 7, 7, 7, 7, 7, 7, 7, 7);
  }
  return x;
}

// `row` holds its first sample and then differences.
template <uint32_t kPredictor>
void predict_row(uint16_t* __restrict row, const uint16_t* __restrict above, size_t width) {
  const size_t first_x = kPredictor == 1 ? std::max<size_t>(compute_prefix_sums(row, width), 1) : 1;
  uint16_t left = row[first_x - 1];
#pragma GCC unroll 4
  for (size_t x = first_x; x < width; ++x) {
    const int32_t prediction = kPredictor == 1 ? left : predict_sample(kPredictor, left, above[x], above[x - 1]);
    row[x] = left = static_cast<uint16_t>(prediction + row[x]);
  }
}

}  // namespace

BlockReconstructor::BlockReconstructor(const DecodeJob& job, const Scan& scan, PixelWriter& writer,
                                       PixelOutput pixel_output, ArenaScope& arena)
    : scan_(scan),
      writer_(writer),
      mcus_(find_needed_mcus(scan, writer)),
      mcu_pixel_height_(job.components[scan.components[0].index].subsampling_y * scan.components[0].units_y *
                        (8U >> job.reduce)) {
  // Each write first flushes the queues, whose last vectors are partly filled.
  constexpr uint32_t kMinBlocksPerBatch = 400;
  if (pixel_output == PixelOutput::concurrent && !mcus_.empty()) {
    finished_unit_counts_ = std::vector<std::atomic<uint32_t>>(mcus_.y.size());
    writer.begin_concurrent_writes(mcus_.y, mcu_pixel_height_);
  }
  if (pixel_output == PixelOutput::in_order && !mcus_.empty()) {
    // The rings also retain the row before the batch.
    batch_row_count_ = std::bit_ceil(1 + ceil_div(kMinBlocksPerBatch, mcus_.x.size() * scan.units_per_mcu)) - 1;
    batch_end_row_ = mcus_.y.begin + batch_row_count_;
  }
  UnitTarget* target = targets_;
  for (const ScanComponent& component : std::span(scan.components, scan.component_count)) {
    const Scale scale = writer.get_sampling(component.index).scale;
    const uint32_t block_size = get_block_size(scale);
    const uint32_t mcu_width = component.units_x * block_size;
    const uint32_t mcu_height = component.units_y * block_size;
    const uint32_t max_row_count =
        batch_row_count_ != UINT32_MAX ? std::bit_ceil((batch_row_count_ + 1) * mcu_height) : 1U << 31;
    const SamplePlane& plane = writer.planes[component.index] =
        SamplePlane(scale_box(mcus_, mcu_width, mcu_height), writer.get_sample_bytes(), max_row_count, arena);
    parameters_[queue_count_] = {component.quantization_table, scale, job.precision, plane.stride};
    const auto queue = static_cast<uint32_t>(
        std::find(parameters_, parameters_ + queue_count_, parameters_[queue_count_]) - parameters_);
    queue_count_ = std::max(queue_count_, queue + 1);
    for (uint32_t y = 0; y < mcu_height; y += block_size) {
      for (uint32_t x = 0; x < mcu_width; x += block_size) *target++ = {&plane, queue, x, y, mcu_width, mcu_height};
    }
  }
}

void BlockReconstructor::consume_units(std::span<const UnitRun> runs) {
  IdctQueue all_queues[kMaxComponents];
  const std::span queues(all_queues, queue_count_);
  for (uint32_t i = 0; i < queue_count_; ++i) queues[i].parameters = &parameters_[i];
  for_each_row_run(scan_, runs, kBlockCoefficients, [&](const UnitRun& run, uint32_t mcu_row) {
    if (!mcus_.y.contains(mcu_row)) return;
    if (mcu_row >= batch_end_row_) {
      std::ranges::for_each(queues, &IdctQueue::flush);
      writer_.write_rows_above(mcu_row * mcu_pixel_height_);
      batch_end_row_ = mcu_row + batch_row_count_;
    }
    add_row_units(queues, run, mcu_row);
  });
  std::ranges::for_each(queues, &IdctQueue::flush);
  if (finished_unit_counts_.empty()) return;
  for_each_row_run(scan_, runs, kBlockCoefficients,
                   [&](const UnitRun& run, uint32_t mcu_row) { finish_row_units(run, mcu_row); });
}

void BlockReconstructor::finish_row_units(const UnitRun& run, uint32_t mcu_row) {
  const Range needed_units{mcus_.x.begin * scan_.units_per_mcu, mcus_.x.end * scan_.units_per_mcu};
  const auto first_unit = static_cast<uint32_t>(run.first_unit);
  const Range units = intersect({first_unit, first_unit + static_cast<uint32_t>(run.unit_count)}, needed_units);
  if (units.empty() || !mcus_.y.contains(mcu_row)) return;
  if ((finished_unit_counts_[mcu_row - mcus_.y.begin] += units.size()) == needed_units.size())
    writer_.write_mcu_row(mcu_row);
}

void BlockReconstructor::add_row_units(std::span<IdctQueue> queues, const UnitRun& run, uint32_t mcu_row) const {
  static constexpr int16_t kZeroBlock[kBlockCoefficients] = {};
  const size_t units_per_mcu = scan_.units_per_mcu;
  const RunColumns run_columns(run, scan_.units_per_mcu);
  for (uint32_t unit = 0; unit < units_per_mcu; ++unit) {
    const Range columns = intersect(run_columns.get_columns(unit), mcus_.x);
    if (columns.empty()) continue;
    const auto& [plane, queue, x, y, mcu_width, mcu_height] = targets_[unit];
    BlockSequence blocks{{kZeroBlock, plane->get_address((columns.begin * mcu_width) + x, (mcu_row * mcu_height) + y)},
                         0,
                         size_t{mcu_width} * plane->sample_bytes,
                         columns.size()};
    if (run.values != nullptr) {
      blocks.first.coefficients =
          run.values + (((columns.begin * units_per_mcu) + unit - run.first_unit) * kBlockCoefficients);
      blocks.coefficient_step = units_per_mcu * kBlockCoefficients;
    }
    queues[queue].add_blocks(blocks);
  }
}

SampleReconstructor::SampleReconstructor(const DecodeJob& job, const Scan& scan, PixelWriter& writer,
                                         const FirstColumns* known_columns, ArenaScope& arena)
    : job_(job),
      scan_(scan),
      writer_(writer),
      known_columns_(known_columns),
      is_row_missing_(scan.mcu_rows),
      rows_per_interval_(static_cast<uint32_t>(scan.restart_interval / scan.mcu_columns)),
      mcus_(find_needed_mcus(scan, writer)) {
  mcus_.x.begin = 0;
  if (scan.predictor != 1) mcus_.y.begin -= mcus_.y.begin % rows_per_interval_;
  for (uint32_t i = 0; i < scan.component_count; ++i) {
    const ScanComponent& component = scan.components[i];
    writer.planes[component.index] =
        SamplePlane(scale_box(mcus_, component.units_x, component.units_y), 2, 1U << 31, arena);
    if (known_columns == nullptr) first_columns_[i].resize(size_t{scan.mcu_rows} * component.units_y);
  }
}

void SampleReconstructor::consume_units(std::span<const UnitRun> runs) {
  for_each_row_run(scan_, runs, 1, [&](const UnitRun& run, uint32_t mcu_row) {
    if (run.values != nullptr) return copy_row_units(run, mcu_row);
    is_row_missing_[mcu_row] = 1;
  });
}

void SampleReconstructor::copy_row_units(const UnitRun& run, uint32_t mcu_row) {
  const size_t units_per_mcu = scan_.units_per_mcu;
  const RunColumns run_columns(run, scan_.units_per_mcu);
  uint32_t unit = 0;
  for (uint32_t i = 0; i < scan_.component_count; ++i) {
    const ScanComponent& component = scan_.components[i];
    const size_t units_x = component.units_x;
    for (uint32_t position = 0; position < units_x * component.units_y; ++position, ++unit) {
      const uint32_t x = position % component.units_x;
      const uint32_t y = (mcu_row * component.units_y) + (position / component.units_x);
      Range columns = run_columns.get_columns(unit);
      if (columns.empty()) continue;
      const int16_t* const source = run.values + ((columns.begin * units_per_mcu) + unit - run.first_unit);
      if (known_columns_ == nullptr && columns.begin == 0 && x == 0)
        first_columns_[i][y] = static_cast<uint16_t>(*source);
      columns = intersect(columns, mcus_.x);
      if (columns.empty() || !mcus_.y.contains(mcu_row)) continue;
      auto* const destination = reinterpret_cast<int16_t*>(
          writer_.planes[component.index].get_address((columns.begin * component.units_x) + x, y));
      const size_t count = columns.size();
      if (units_per_mcu == 1) {
        std::copy_n(source, count, destination);
      } else {
        for (size_t j = 0; j < count; ++j) destination[j * units_x] = source[j * units_per_mcu];
      }
    }
  }
}

void SampleReconstructor::predict_samples(size_t thread_count) {
  if (known_columns_ == nullptr) {
    for (uint32_t i = 0; i < scan_.component_count; ++i) {
      std::vector<uint16_t>& column = first_columns_[i];
      const size_t interval_height = size_t{rows_per_interval_} * scan_.components[i].units_y;
      for (size_t top = 0; top < column.size(); top += interval_height) {
        auto sample = static_cast<uint16_t>(get_initial_prediction(job_.precision, scan_.point_transform));
        for (size_t y = top; y < std::min(top + interval_height, column.size()); ++y) column[y] = sample += column[y];
      }
    }
  }
  if (mcus_.empty()) return;
  constexpr uint32_t kSamplesPerTask = 1 << 16;
  const uint32_t rows_per_task =
      round_up(ceil_div(kSamplesPerTask, mcus_.x.size()), scan_.predictor == 1 ? 1 : rows_per_interval_);
  parallel_for(size_t{ceil_div(mcus_.y.size(), rows_per_task)} * scan_.component_count, thread_count, [&](size_t task) {
    const auto begin = static_cast<uint32_t>(mcus_.y.begin + (task / scan_.component_count * rows_per_task));
    predict_rows(task % scan_.component_count, {begin, std::min(begin + rows_per_task, mcus_.y.end)});
  });
}

void SampleReconstructor::predict_rows(uint32_t scan_component, Range mcu_rows) const {
  static constexpr std::array kPredictRow{predict_row<1>, predict_row<2>, predict_row<3>, predict_row<4>,
                                          predict_row<5>, predict_row<6>, predict_row<7>};
  const ScanComponent& component = scan_.components[scan_component];
  const SamplePlane& plane = writer_.planes[component.index];
  const std::vector<uint16_t>& first_column =
      (known_columns_ != nullptr ? *known_columns_ : first_columns_)[scan_component];
  const auto get_row = [&](uint32_t y) { return reinterpret_cast<uint16_t*>(plane.get_address(0, y)); };
  const Range rows{mcu_rows.begin * component.units_y, mcu_rows.end * component.units_y};
  const size_t width = plane.box.x.size();
  for (uint32_t y = rows.begin; y < rows.end; ++y) {
    if (is_row_missing_[y / component.units_y] != 0) {
      plane.fill_row(y, get_initial_prediction(job_.precision, scan_.point_transform));
      continue;
    }
    const bool uses_above = scan_.predictor != 1 && y % (rows_per_interval_ * component.units_y) != 0;
    *get_row(y) = first_column[y];
    kPredictRow[uses_above ? scan_.predictor - 1 : 0](get_row(y), uses_above ? get_row(y - 1) : nullptr, width);
  }
  const uint32_t shift = scan_.point_transform;
  if (shift == 0 && job_.precision > 8) return;
  // Like libjpeg-turbo, this truncates to the sample type and not to the precision.
  const uint16_t mask = job_.precision > 8 ? UINT16_MAX : UINT8_MAX;
  for (uint32_t y = rows.begin; y < rows.end; ++y) {
    for (uint16_t& sample : std::span(get_row(y), width)) sample = static_cast<uint16_t>(sample << shift) & mask;
  }
}

}  // namespace subband::jpeg
