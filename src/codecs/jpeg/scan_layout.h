// The scans of a sequential or lossless Huffman stream (T.81 B.2), found without entropy decoding.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "codecs/jpeg/decode_job.h"
#include "codecs/jpeg/huffman_tables.h"
#include "subband/error.h"

namespace subband::jpeg {

// T.81 B.2.3. A data unit is a block in a DCT scan, and a sample in a lossless one.
inline constexpr uint32_t kMaxUnitsPerMcu = 10;

struct ScanComponent {
  // The index in `DecodeJob::components`.
  uint8_t index = 0;
  // Its data units in one MCU, which are in raster order. Both are 1 in a scan of one component.
  uint8_t units_x = 1;
  uint8_t units_y = 1;
  // Both are valid, except that a lossless scan has no `ac_table`.
  HuffmanSpecification dc_table;
  HuffmanSpecification ac_table;
  // In zigzag order. Unused in a lossless scan.
  std::array<uint16_t, kBlockCoefficients> quantization_table;
};

struct Scan {
  uint32_t component_count = 0;
  ScanComponent components[kMaxComponents];
  uint32_t mcu_columns = 0;
  uint32_t mcu_rows = 0;
  uint32_t units_per_mcu = 0;
  // For each data unit of an MCU, its index in `components`.
  uint8_t unit_components[kMaxUnitsPerMcu] = {};
  // The sequence of Huffman tables repeats after this many data units: 1 if all components have equal tables, and
  // otherwise `units_per_mcu`.
  uint32_t table_period = 0;
  // In MCUs. The scan's MCU count if it has no restart markers. In a lossless scan, a multiple of `mcu_columns`.
  uint64_t restart_interval = 0;
  // Of a lossless scan: the predictor (1 to 7) and Pt.
  uint8_t predictor = 0;
  uint8_t point_transform = 0;
  // Where the entropy-coded data starts in `DecodeJob::bytes`. It ends at the first marker other than RSTm.
  size_t data_offset = 0;

  [[nodiscard]] uint64_t get_mcu_count() const { return uint64_t{mcu_columns} * mcu_rows; }
  [[nodiscard]] uint64_t get_interval_count() const { return ceil_div(get_mcu_count(), restart_interval); }
};

// Each component is in one scan at most. The layout points into `DecodeJob::bytes` and `DecodeJob::tables`.
struct ScanLayout {
  // Throws for an error before the first scan's data. Reads entropy-coded data only to find a further scan.
  explicit ScanLayout(const DecodeJob& job);

  [[nodiscard]] std::span<const Scan> get_scans() const { return {scans, scan_count}; }

  Scan scans[kMaxComponents];
  uint32_t scan_count = 0;
  // Why some components have no scan. It follows any error in `scans`.
  std::optional<Error> error;
  // About stray bytes before the first scan, or empty.
  std::string warning;
};

// Checks the segments from `offset`, where the last scan's data ends, up to EOI. Throws, or returns a warning or "".
std::string check_stream_end(const DecodeJob& job, size_t offset);

}  // namespace subband::jpeg
