#include "codecs/jpeg/cpu_decoder.h"

#include <algorithm>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "base/thread_pool.h"
#include "codecs/jpeg/cpu/reconstruction.h"
#include "codecs/jpeg/errors.h"
#include "codecs/jpeg/stray_bytes.h"

namespace subband::jpeg {

struct StreamIndex {
  struct ScanIndex {
    [[nodiscard]] bool has_geometry_of(const Scan& other) const {
      const auto get_fields = [](const Scan& one) {
        return std::tie(one.data_offset, one.component_count, one.mcu_columns, one.mcu_rows, one.restart_interval);
      };
      return get_fields(scan) == get_fields(other) &&
             std::ranges::equal(scan.components, other.components, {}, &ScanComponent::index, &ScanComponent::index);
    }

    // Its Huffman specifications point into an earlier request's bytes, and must not be used.
    Scan scan;
    // The memory of `data`.
    std::unique_ptr<uint8_t[]> bytes;
    EntropyData data;
    std::vector<DecoderState> states;
    FirstColumns first_columns;
  };

  ScanIndex scans[kMaxComponents];
  std::string warning;
};

namespace {

Error make_scan_error(const DecodeJob& job, const EntropyData& data, const ScanStatus& status) {
  const EntropyData::Interval& interval = data.get_interval(status.interval);
  const EntropyData::Interval& next = data.get_interval(status.interval + 1);
  const size_t byte_index = ceil_div<uint64_t>(status.bit_offset, 8);
  const size_t offset = get_stuffed_offset(job.bytes, interval.stream_offset, byte_index - interval.offset);
  if (status.error == ScanError::truncated) {
    if (next.stream_offset == job.bytes.size()) return make_truncation_error(job.bytes.size());
    return make_corruption_error(ErrorCode::truncated, offset,
                                 format_text("a marker precedes the last MCU of restart interval {}", status.interval));
  }
  std::string reason = "a run of zeros passes the last coefficient of its block";
  if (status.error == ScanError::invalid_code) reason = "bad Huffman code";
  if (status.error == ScanError::surplus_bytes) {
    reason = format_text("{} extraneous bytes follow the last MCU of restart interval {}", next.offset - byte_index,
                         status.interval);
  }
  return make_corruption_error(ErrorCode::invalid_data, offset, reason);
}

// Decodes a sequential or lossless stream that has no stray bytes.
class HuffmanStreamDecoder {
 public:
  HuffmanStreamDecoder(const DecodeJob& job, std::span<const PixelView> outputs, size_t thread_count)
      : job_(job), layout_(job), writer_(job, outputs), max_thread_count_(thread_count) {
    if (job.index_cache == nullptr) return;
    index_ = job.index_cache->get_index();
    if (!index_ && !job.allow_corrupt_data) new_index_ = std::make_shared<StreamIndex>();
  }

  std::string decode() {
    for (uint32_t i = 0; i < layout_.scan_count; ++i) index_ ? decode_indexed_scan(i) : decode_entire_scan(i);
    std::string warning = index_ ? index_->warning : check_stream_structure();
    fill_missing_components();
    writer_.write_remaining_rows(used_thread_count_);
    if (new_index_) {
      new_index_->warning = warning;
      job_.index_cache->set_index(std::move(new_index_));
    }
    return warning;
  }

 private:
  void report_corruption(const Error& error) {
    if (!job_.allow_corrupt_data) throw error;
    if (partial_warning_.empty()) partial_warning_ = format_partial_warning(error);
  }

  // Calls `decode_units(mcus, consume)`, which passes at least the data units of `mcus` to `consume`.
  void reconstruct_scan(uint32_t scan_index, size_t thread_count, const auto& decode_units) {
    const Scan& scan = layout_.scans[scan_index];
    used_thread_count_ = std::max(used_thread_count_, thread_count);
    const auto run = [&](auto& reconstructor) {
      decode_units(reconstructor.get_needed_mcus(),
                   [&](std::span<const UnitRun> runs) { reconstructor.consume_units(runs); });
    };
    if (job_.is_lossless()) {
      SampleReconstructor reconstructor(job_, scan, writer_,
                                        index_ ? &index_->scans[scan_index].first_columns : nullptr, arena_);
      run(reconstructor);
      reconstructor.predict_samples(thread_count);
      if (new_index_) new_index_->scans[scan_index].first_columns = reconstructor.release_first_columns();
    } else {
      using enum BlockReconstructor::PixelOutput;
      const auto pixel_output = thread_count == 1 ? in_order : concurrent;
      BlockReconstructor reconstructor(job_, scan, writer_,
                                       scan.component_count == job_.component_count ? pixel_output : none, arena_);
      run(reconstructor);
    }
  }

  void decode_entire_scan(uint32_t scan_index) {
    const Scan& scan = layout_.scans[scan_index];
    StreamIndex::ScanIndex* const index = new_index_ ? &new_index_->scans[scan_index] : nullptr;
    const size_t end_offset =
        scan_index + 1 < layout_.scan_count ? layout_.scans[scan_index + 1].data_offset : job_.bytes.size();
    const size_t buffer_size = end_offset - scan.data_offset + kReadPadding;
    if (index != nullptr) index->bytes = std::make_unique_for_overwrite<uint8_t[]>(buffer_size);
    uint8_t* const buffer = index != nullptr ? index->bytes.get() : arena_.allocate<uint8_t>(buffer_size).data();
    const size_t thread_count = select_thread_count(scan.get_mcu_count() * scan.units_per_mcu,
                                                    job_.is_lossless() ? 1 : kBlockCoefficients, max_thread_count_);
    EntropyData data = unstuff_scan(job_.bytes.first(end_offset), scan, buffer, thread_count);
    if (data.error != ScanError::none) {
      report_corruption(make_corruption_error(
          ErrorCode::invalid_data, data.error_offset,
          format_text("marker 0x{:02X} is not the expected restart marker", job_.bytes[data.error_offset + 1])));
    }
    const ScanInput input(scan, data);
    const ScanOptions options{thread_count, job_.allow_corrupt_data, index != nullptr ? &index->states : nullptr};
    reconstruct_scan(scan_index, thread_count, [&](Box, const UnitConsumer& consume) {
      if (const ScanStatus status = decode_scan(input, options, consume); status.error != ScanError::none)
        report_corruption(make_scan_error(job_, data, status));
    });
    data_end_offset_ = data.intervals.back().stream_offset;
    if (index == nullptr) return;
    index->scan = scan;
    index->data = std::move(data);
  }

  void decode_indexed_scan(uint32_t scan_index) {
    const Scan& scan = layout_.scans[scan_index];
    const StreamIndex::ScanIndex& index = index_->scans[scan_index];
    const auto throw_changed = [&] {
      fail(ErrorCode::io, "the JPEG scan at byte {} has changed since the image was opened", scan.data_offset);
    };
    if (!index.has_geometry_of(scan)) throw_changed();
    const ScanInput input(scan, index.data);
    const auto unit_count = static_cast<uint64_t>(job_.get_region_fraction() * static_cast<double>(input.unit_count));
    const size_t thread_count = select_thread_count(unit_count, input.unit_size, max_thread_count_);
    reconstruct_scan(scan_index, thread_count, [&](Box mcus, const UnitConsumer& consume) {
      if (!decode_scan_region(input, index.states, mcus, thread_count, consume)) throw_changed();
    });
  }

  std::string check_stream_structure() {
    std::string warning;
    if (layout_.error) {
      report_corruption(*layout_.error);
    } else {
      try {
        warning = check_stream_end(job_, data_end_offset_);
      } catch (const Error& error) {
        if (!is_corruption(error)) throw;
        report_corruption(error);
      }
    }
    if (!partial_warning_.empty()) return partial_warning_;
    return layout_.warning.empty() ? warning : layout_.warning;
  }

  // A component without a scan has the middle value.
  void fill_missing_components() {
    for (uint32_t c = 0; c < job_.component_count; ++c) {
      SamplePlane& plane = writer_.planes[c];
      if (plane.data != nullptr) continue;
      const Sampling& sampling = writer_.get_sampling(c);
      const Box blocks = sampling.blocks;
      const uint32_t size = get_block_size(sampling.scale);
      // A ring of one row.
      plane =
          SamplePlane({{blocks.x.begin * size, blocks.x.end * size}, {0, 2}}, writer_.get_sample_bytes(), 1, arena_);
      plane.fill_row(0, 1U << (job_.precision - 1));
    }
  }

  const DecodeJob& job_;
  ScanLayout layout_;
  PixelWriter writer_;
  size_t max_thread_count_;
  size_t used_thread_count_ = 1;
  ArenaScope arena_;
  std::shared_ptr<const StreamIndex> index_;
  std::shared_ptr<StreamIndex> new_index_;
  size_t data_end_offset_ = 0;
  std::string partial_warning_;
};

// libjpeg-turbo supplies the coefficients, and each component is then treated as a scan of its own.
std::string decode_with_libjpeg(const DecodeJob& job, std::span<const PixelView> outputs, size_t thread_count) {
  ArenaScope arena;
  int16_t* const coefficients = arena.allocate<int16_t>(job.coefficient_count).data();
  const std::string warning = read_coefficients(job, coefficients);
  thread_count = select_thread_count(job.coefficient_count / kBlockCoefficients, kBlockCoefficients, thread_count);
  PixelWriter writer(job, outputs);
  // NOLINTNEXTLINE(bugprone-too-small-loop-variable): there are at most kMaxComponents.
  for (uint8_t c = 0; c < job.component_count; ++c) {
    const Component& component = job.components[c];
    int16_t* const table = coefficients + component.coefficient_offset;
    Scan scan;
    scan.component_count = scan.units_per_mcu = 1;
    scan.mcu_columns = component.block_columns;
    scan.components[0].index = c;
    for (uint32_t i = 0; i < kBlockCoefficients; ++i)
      scan.components[0].quantization_table[i] = static_cast<uint16_t>(table[kRasterIndices[i]]);
    BlockReconstructor reconstructor(job, scan, writer, BlockReconstructor::PixelOutput::none, arena);
    const Box blocks = reconstructor.get_needed_mcus();
    if (blocks.empty()) continue;
    // Each call of `consume_units` ends with partly filled vectors.
    constexpr uint32_t kMinBlocksPerTask = 128;
    const uint32_t rows_per_task = ceil_div(kMinBlocksPerTask, blocks.x.size());
    parallel_for(ceil_div(blocks.y.size(), rows_per_task), thread_count, [&](size_t task) {
      const size_t first_row = blocks.y.begin + (task * rows_per_task);
      ArenaScope task_arena;
      const auto runs = task_arena.allocate<UnitRun>(std::min<size_t>(rows_per_task, blocks.y.end - first_row));
      int16_t* zigzag = task_arena.allocate<int16_t>(runs.size() * blocks.x.size() * kBlockCoefficients).data();
      for (size_t i = 0; i < runs.size(); ++i, zigzag += blocks.x.size() * kBlockCoefficients) {
        const uint64_t first_block = ((first_row + i) * component.block_columns) + blocks.x.begin;
        convert_to_zigzag(table + ((1 + first_block) * kBlockCoefficients), blocks.x.size(), zigzag);
        runs[i] = {zigzag, first_block, blocks.x.size()};
      }
      reconstructor.consume_units(runs);
    });
  }
  writer.write_remaining_rows(thread_count);
  return warning;
}

}  // namespace

std::string decode_on_host(const DecodeJob& job, std::span<const PixelView> outputs, size_t thread_count) {
  if (job.needs_libjpeg()) return decode_with_libjpeg(job, outputs, thread_count);
  return decode_despite_stray_bytes(
      job, [&](const DecodeJob& attempt) { return HuffmanStreamDecoder(attempt, outputs, thread_count).decode(); });
}

}  // namespace subband::jpeg
