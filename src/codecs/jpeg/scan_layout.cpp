#include "codecs/jpeg/scan_layout.h"

#include <algorithm>
#include <bitset>

#include "base/byte_reader.h"
#include "base/fail.h"
#include "codecs/jpeg/errors.h"
#include "codecs/jpeg/segments.h"

namespace subband::jpeg {
namespace {

struct MarkerSegment {
  uint8_t code;
  size_t offset;
  std::span<const uint8_t> body;
};

// Reads marker segments, and retains the tables and the restart interval that they define.
class TableReader {
 public:
  // Reads `bytes` from `offset` on. Tables from earlier input stay defined.
  void set_input(std::span<const uint8_t> bytes, size_t offset) {
    bytes_ = bytes;
    offset_ = offset;
  }

  // Returns the next SOF, SOS or EOI, or nothing at the end of the input.
  std::optional<MarkerSegment> read_until_structure_marker() {
    while (const auto segment = read_segment()) {
      const auto& [code, offset, body] = *segment;
      if (code == marker::kSos || code == marker::kEoi || marker::is_frame_header(code)) return segment;
      if (code == marker::kDht && !huffman_tables.read_segment(body))
        throw_corrupt(offset, format_text("the DHT segment of {} bytes is malformed", body.size()));
      if (code == marker::kDqt) read_quantization_tables(offset, body);
      if (code == marker::kDri) {
        if (body.size() != 2) throw_corrupt(offset, format_text("the DRI segment has {} bytes, not 2", body.size()));
        restart_interval = load_big_endian<uint16_t>(body.data());
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] size_t get_offset() const { return offset_; }

  HuffmanDestinations huffman_tables;
  // Each holds 64 big-endian values of one or two bytes, or is empty.
  std::span<const uint8_t> quantization_tables[4];
  uint32_t restart_interval = 0;
  // The first bytes between segments that are not padding, if there are any.
  size_t stray_offset = 0;
  size_t stray_size = 0;

 private:
  std::optional<MarkerSegment> read_segment() {
    const size_t start = find_marker(bytes_, offset_);
    if (start == bytes_.size()) return std::nullopt;
    size_t gap_end = start;
    while (gap_end > offset_ && bytes_[gap_end - 1] == 0xFF) --gap_end;
    const auto gap = bytes_.subspan(offset_, gap_end - offset_);
    if (stray_size == 0 && std::ranges::any_of(gap, [](uint8_t byte) { return byte != 0; })) {
      stray_offset = offset_;
      stray_size = gap.size();
    }
    const uint8_t code = bytes_[start + 1];
    offset_ = start + 2;
    if (code == marker::kTem || code == marker::kEoi || marker::is_restart(code)) return MarkerSegment{code, start, {}};
    const bool is_known =
        code == marker::kCom || (code >= marker::kSof0 && code < marker::kApp0 + 16 && code != marker::kSoi &&
                                 code != 0xC8 && code != 0xDE && code != 0xDF);
    if (!is_known) throw_corrupt(start, format_text("marker 0x{:02X} is not allowed here", code));
    if (bytes_.size() - offset_ < 2) throw make_truncation_error(bytes_.size());
    const size_t size = std::max<size_t>(load_big_endian<uint16_t>(&bytes_[offset_]), 2);
    if (bytes_.size() - offset_ < size) throw make_truncation_error(bytes_.size());
    offset_ += size;
    return MarkerSegment{code, start, bytes_.subspan(start + 4, size - 2)};
  }

  void read_quantization_tables(size_t offset, std::span<const uint8_t> body) {
    while (!body.empty()) {
      const size_t size = body[0] >> 4 != 0 ? 2 * kBlockCoefficients : kBlockCoefficients;
      const uint32_t destination = body[0] & 15;
      if (destination >= 4) throw_corrupt(offset, format_text("Tq is {} in a DQT segment, not 0 to 3", destination));
      if (size >= body.size())
        throw_corrupt(offset, format_text("a DQT table has {} bytes, not {}", body.size() - 1, size));
      quantization_tables[destination] = body.subspan(1, size);
      body = body.subspan(1 + size);
    }
  }

  std::span<const uint8_t> bytes_;
  size_t offset_ = 0;
};

void read_abbreviated_tables(std::span<const uint8_t> bytes, TableReader& reader) {
  try {
    if (bytes.size() < 2 || bytes[0] != 0xFF || bytes[1] != marker::kSoi)
      fail(ErrorCode::invalid_data, "it does not start with SOI");
    reader.set_input(bytes, 2);
    if (const auto segment = reader.read_until_structure_marker(); segment && segment->code != marker::kEoi)
      fail(ErrorCode::invalid_data, "it has marker 0x{:02X} at byte {}", segment->code, segment->offset);
  } catch (const Error& error) {
    if (!is_corruption(error)) throw;
    throw_invalid_tables(error);
  }
  // SOI resets the restart interval (T.81 B.2.4.4).
  reader.restart_interval = 0;
  reader.stray_size = 0;
}

HuffmanSpecification select_huffman_table(const TableReader& reader, TableType type, uint32_t destination,
                                          size_t offset) {
  const HuffmanSpecification table = reader.huffman_tables.get_specification(type, destination);
  if (!is_valid(table)) {
    throw_corrupt(offset, format_text("{} Huffman table {} is {}", type == TableType::ac ? "AC" : "DC", destination,
                                      table.bytes.empty() ? "not defined" : "not a valid code"));
  }
  return table;
}

void select_tables(const DecodeJob& job, const TableReader& reader, uint8_t destinations, size_t offset,
                   ScanComponent& component) {
  const TableType first_type = job.is_lossless() ? TableType::lossless : TableType::dc;
  component.dc_table = select_huffman_table(reader, first_type, destinations >> 4, offset);
  if (job.is_lossless()) return;
  component.ac_table = select_huffman_table(reader, TableType::ac, destinations & 15, offset);
  const uint32_t destination = job.components[component.index].quantization_destination;
  if (destination >= 4 || reader.quantization_tables[destination].empty())
    throw make_missing_quantization_table_error(offset);
  const auto values = reader.quantization_tables[destination];
  if (values.size() == kBlockCoefficients) {
    std::ranges::copy(values, component.quantization_table.begin());
  } else {
    for (size_t i = 0; i < kBlockCoefficients; ++i)
      component.quantization_table[i] = load_big_endian<uint16_t>(&values[2 * i]);
  }
}

// T.81 A.2.
void compute_mcu_geometry(const DecodeJob& job, size_t offset, Scan& scan) {
  const uint32_t unit_size = job.is_lossless() ? 1 : 8;
  const ScanComponent& first = scan.components[0];
  bool has_equal_tables = true;
  // NOLINTNEXTLINE(bugprone-too-small-loop-variable): there are at most kMaxComponents.
  for (uint8_t i = 0; i < scan.component_count; ++i) {
    ScanComponent& component = scan.components[i];
    if (scan.component_count > 1) {
      component.units_x = job.components[component.index].factor_x;
      component.units_y = job.components[component.index].factor_y;
    }
    const uint32_t unit_count = component.units_x * component.units_y;
    if (scan.units_per_mcu + unit_count > kMaxUnitsPerMcu)
      throw_corrupt(offset, format_text("the scan's MCU has over {} data units", kMaxUnitsPerMcu));
    std::fill_n(scan.unit_components + scan.units_per_mcu, unit_count, i);
    scan.units_per_mcu += unit_count;
    has_equal_tables &= component.dc_table == first.dc_table && component.ac_table == first.ac_table;
  }
  scan.table_period = has_equal_tables ? 1 : scan.units_per_mcu;
  scan.mcu_columns = ceil_div(job.width, unit_size * job.components[first.index].subsampling_x * first.units_x);
  scan.mcu_rows = ceil_div(job.height, unit_size * job.components[first.index].subsampling_y * first.units_y);
}

void read_lossless_parameters(const DecodeJob& job, std::span<const uint8_t> fields, size_t offset, Scan& scan) {
  scan.predictor = fields[0];
  scan.point_transform = fields[2] & 15;
  if (scan.predictor < 1 || scan.predictor > 7)
    throw_corrupt(offset, format_text("the scan's predictor is {}, not 1 to 7", scan.predictor));
  if (fields[1] != 0 || fields[2] >> 4 != 0)
    throw_corrupt(offset,
                  format_text("the lossless scan has Se={} and Ah={}, but both must be 0", fields[1], fields[2] >> 4));
  if (scan.point_transform >= job.precision) {
    throw_corrupt(offset, format_text("the scan's point transform is {}, but the precision is {} bits",
                                      scan.point_transform, job.precision));
  }
  if (scan.restart_interval % scan.mcu_columns != 0) {
    throw_corrupt(offset, format_text("the restart interval is {}, which is not a multiple of the {} MCUs in a row",
                                      scan.restart_interval, scan.mcu_columns));
  }
}

// T.81 B.2.3. Like libjpeg, it ignores Ss, Se, Ah and Al in a sequential scan.
void read_scan_header(const DecodeJob& job, const TableReader& reader, const MarkerSegment& segment,
                      std::bitset<kMaxComponents>& is_coded, Scan& scan) {
  const auto& [code, offset, body] = segment;
  scan.component_count = body.empty() ? 0 : body[0];
  if (scan.component_count - 1 >= kMaxComponents || body.size() != 4 + (2 * size_t{scan.component_count}))
    throw_corrupt(offset,
                  format_text("the scan header has {} bytes for {} components", body.size(), scan.component_count));
  for (uint32_t i = 0; i < scan.component_count; ++i) {
    // Some writers give several components one identifier. Those are taken in order.
    const uint8_t identifier = body[1 + (2 * i)];
    uint8_t index = 0;
    while (index < job.component_count && (is_coded[index] || job.components[index].identifier != identifier)) ++index;
    if (index == job.component_count)
      throw_corrupt(offset, format_text("the scan's component identifier {} is unknown or repeated", identifier));
    is_coded.set(index);
    scan.components[i].index = index;
    select_tables(job, reader, body[2 + (2 * i)], offset, scan.components[i]);
  }
  compute_mcu_geometry(job, offset, scan);
  scan.restart_interval = reader.restart_interval != 0 ? reader.restart_interval : scan.get_mcu_count();
  if (job.is_lossless()) read_lossless_parameters(job, body.last(3), offset, scan);
  scan.data_offset = reader.get_offset();
}

void reject_stray_bytes(const TableReader& reader) {
  if (reader.stray_size != 0)
    throw_corrupt(reader.stray_offset, format_text("{} extraneous bytes precede a marker", reader.stray_size));
}

[[noreturn]] void throw_unexpected_marker(const MarkerSegment& segment) {
  throw_corrupt(segment.offset, format_text("marker 0x{:02X} is not allowed here", segment.code));
}

}  // namespace

ScanLayout::ScanLayout(const DecodeJob& job) {
  TableReader reader;
  if (!job.tables.empty()) read_abbreviated_tables(job.tables, reader);
  reader.set_input(job.bytes, 2);
  std::bitset<kMaxComponents> is_coded;
  const auto read_scan = [&] {
    const auto segment = reader.read_until_structure_marker();
    if (!segment || segment->code == marker::kEoi) throw make_truncation_error(job.bytes.size());
    if (segment->code != marker::kSos) throw_unexpected_marker(*segment);
    read_scan_header(job, reader, *segment, is_coded, scans[scan_count]);
    ++scan_count;
  };
  // The frame header, which headers.cpp has parsed.
  reader.read_until_structure_marker();
  read_scan();
  if (reader.stray_size != 0) warning = format_stray_warning(reader.stray_offset, reader.stray_size);
  reader.stray_size = 0;
  try {
    while (is_coded.count() < job.component_count) {
      reader.set_input(job.bytes, find_scan_end(job.bytes, reader.get_offset()));
      read_scan();
    }
    reject_stray_bytes(reader);
  } catch (const Error& later_error) {
    if (!is_corruption(later_error)) throw;
    error = later_error;
  }
}

std::string check_stream_end(const DecodeJob& job, size_t offset) {
  if (job.bytes.size() - offset >= 2 && job.bytes[offset + 1] == marker::kEoi) return {};
  TableReader reader;
  reader.set_input(job.bytes, offset);
  const auto segment = reader.read_until_structure_marker();
  reject_stray_bytes(reader);
  if (!segment) return format_missing_end_warning(job.bytes.size());
  if (segment->code != marker::kEoi) throw_unexpected_marker(*segment);
  return {};
}

}  // namespace subband::jpeg
