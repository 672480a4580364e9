#include "codecs/jpeg/stray_bytes.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <memory>
#include <utility>

#include "base/interrupt.h"
#include "codecs/jpeg/block_parser.h"
#include "codecs/jpeg/entropy_data.h"
#include "codecs/jpeg/errors.h"
#include "codecs/jpeg/huffman_tables.h"

namespace subband::jpeg {
namespace {

struct ComponentState {
  // In a scan of this component alone.
  size_t block_count = 0;
  // For each coefficient, the lowest bit that scans have coded so far.
  std::array<std::optional<uint8_t>, kBlockCoefficients> lowest_bits;
  // For each block of a progressive stream, one bit for each AC coefficient that is nonzero.
  std::vector<uint64_t> nonzero_masks;
};

// Each member function that returns bool returns false if the stream is invalid.
class StreamParser {
 public:
  explicit StreamParser(const DecodeJob& job) : job_(job), reader_(job.bytes) {}

  std::optional<std::vector<Segment>> parse() {
    for (const Segment& segment : split_segments(job_.tables)) {
      if (segment.marker == marker::kDht && !tables_.read_segment(segment.get_body())) return std::nullopt;
    }
    while (!is_complete_) {
      const auto segment = reader_.read_next();
      if (!segment || segment->marker == marker::kEoi) return std::nullopt;
      segments_.push_back(*segment);
      if (!read_segment(segment->marker, segment->get_body())) return std::nullopt;
    }
    // Random bytes sometimes parse as MCUs. That is accepted if the writer evidently leaves stray bytes elsewhere too.
    if (!read_after_last_scan() || ambiguous_count_ > stray_count_) return std::nullopt;
    return std::move(segments_);
  }

 private:
  bool read_segment(uint8_t code, std::span<const uint8_t> body) {
    if (marker::is_frame_header(code)) return read_frame_header(code, body);
    if (code == marker::kDht) return tables_.read_segment(body);
    if (code == marker::kDri && body.size() == 2) restart_interval_ = (size_t{body[0]} << 8) | body[1];
    if (code != marker::kSos) return true;
    const auto scan = read_scan_header(body);
    const auto data = reader_.read_next();
    if (!scan || !data || !parse_scan(*scan, *data)) return false;
    is_complete_ = std::ranges::all_of(components_, [](const ComponentState& component) {
      return std::ranges::all_of(component.lowest_bits, [](std::optional<uint8_t> bit) { return bit == 0; });
    });
    return true;
  }

  bool read_frame_header(uint8_t code, std::span<const uint8_t> body) {
    if (code > marker::kSof3 || !components_.empty() || body.size() != 6 + (3 * size_t{job_.component_count}))
      return false;
    is_progressive_ = code == marker::kSof2;
    components_.resize(job_.component_count);
    for (uint32_t index = 0; index < job_.component_count; ++index) {
      ComponentState& component = components_[index];
      const Component& geometry = job_.components[index];
      const uint32_t block_size = job_.is_lossless() ? 1 : 8;
      component.block_count = size_t{ceil_div(job_.width, block_size * geometry.subsampling_x)} *
                              ceil_div(job_.height, block_size * geometry.subsampling_y);
      // A block takes at least one bit, which bounds `nonzero_masks` by the stream's size.
      if (component.block_count / 8 > job_.bytes.size()) return false;
    }
    return true;
  }

  [[nodiscard]] std::shared_ptr<const HuffmanTable> get_table(TableType type, uint32_t destination) const {
    const HuffmanSpecification specification = tables_.get_specification(type, destination);
    return is_valid(specification) ? get_huffman_table(specification) : nullptr;
  }

  static bool is_scan_header(std::span<const uint8_t> body) {
    return body.size() > 4 && body.size() == 4 + (2 * size_t{body[0]});
  }

  // T.81 B.2.3.
  std::optional<ScanSyntax> read_scan_header(std::span<const uint8_t> body) {
    if (!is_scan_header(body)) return std::nullopt;
    const size_t component_count = body[0];
    const auto progression = body.last(3);
    const uint32_t first = is_progressive_ ? progression[0] : 0;
    const uint32_t last = is_progressive_ ? progression[1] : kLastCoefficient;
    const uint8_t high_bit = is_progressive_ ? progression[2] >> 4 : 0;
    const uint8_t low_bit = is_progressive_ ? progression[2] & 15 : 0;
    if (first > last || last > kLastCoefficient || (high_bit != 0 && low_bit != high_bit - 1)) return std::nullopt;
    ScanSyntax scan;
    scan.low_bit = low_bit;
    // Like a first DC scan, a lossless one has one difference for each data unit.
    if (job_.is_lossless()) scan.type = ScanSyntax::Type::dc_first;
    if (is_progressive_ && first == 0) {
      if (last != 0) return std::nullopt;
      scan.type = high_bit == 0 ? ScanSyntax::Type::dc_first : ScanSyntax::Type::dc_refinement;
    } else if (is_progressive_) {
      if (component_count != 1) return std::nullopt;
      scan.type = high_bit == 0 ? ScanSyntax::Type::ac_first : ScanSyntax::Type::ac_refinement;
      scan.first = first;
      scan.last = last;
    }
    // Some writers give several components one identifier. libjpeg takes those in order.
    std::bitset<kMaxComponents> is_selected;
    for (size_t selector = 1; selector < 2 * component_count; selector += 2) {
      size_t index = 0;
      while (index < components_.size() && (is_selected[index] || job_.components[index].identifier != body[selector]))
        ++index;
      if (index == components_.size()) return std::nullopt;
      is_selected.set(index);
      ComponentState& component = components_[index];
      for (auto& bit : std::span(component.lowest_bits).subspan(first, last + 1 - first)) {
        if (high_bit == 0 ? bit.has_value() : bit != high_bit) return std::nullopt;
        bit = low_bit;
      }
      const size_t blocks_per_mcu =
          component_count == 1 ? 1 : job_.components[index].factor_x * job_.components[index].factor_y;
      const uint8_t destinations = body[selector + 1];
      scan.blocks.insert(scan.blocks.end(), blocks_per_mcu,
                         {get_table(job_.is_lossless() ? TableType::lossless : TableType::dc, destinations >> 4),
                          job_.is_lossless() ? nullptr : get_table(TableType::ac, destinations & 15)});
      const Component& geometry = job_.components[index];
      scan.mcu_count = component_count == 1 ? component.block_count
                                            : size_t{geometry.block_columns} * geometry.block_rows / blocks_per_mcu;
      if (first != 0) component.nonzero_masks.resize(component.block_count);
      if (first != 0) scan.nonzero_masks = component.nonzero_masks;
    }
    return scan;
  }

  bool parse_scan(const ScanSyntax& scan, const Segment& data) {
    const size_t interval_size = restart_interval_ != 0 ? restart_interval_ : scan.mcu_count;
    size_t offset = 0;
    for (size_t first_mcu = 0, interval = 0;; first_mcu += interval_size, ++interval) {
      const size_t end_mcu = std::min(first_mcu + interval_size, scan.mcu_count);
      const size_t end = find_marker(data.bytes, offset);
      bits_.assign(data.bytes.subspan(offset, end - offset));
      const auto byte_count = parse_interval(scan, first_mcu, end_mcu, job_.bytes.subspan(data.offset + end));
      if (!byte_count) return false;
      const size_t data_end = get_stuffed_offset(data.bytes, offset, *byte_count);
      const bool has_restart = end != data.bytes.size() && data.bytes[end + 1] == marker::kRst0 + (interval % 8);
      add_segment(SegmentKind::entropy_data, data.offset + offset, data.offset + data_end);
      if (end_mcu == scan.mcu_count) {
        add_segment(SegmentKind::stray, data.offset + data_end, data.offset + data.bytes.size());
        // More restart intervals mean that the frame header's size is wrong.
        return !has_restart || end + 2 == data.bytes.size();
      }
      if (!has_restart) return false;
      add_segment(SegmentKind::stray, data.offset + data_end, data.offset + end);
      offset = end + 2;
      add_segment(SegmentKind::entropy_data, data.offset + end, data.offset + offset);
    }
  }

  // Returns how many of the bytes in `bits_` the MCUs take. `following` starts with the next marker, or is empty.
  std::optional<size_t> parse_interval(const ScanSyntax& scan, size_t first_mcu, size_t end_mcu,
                                       std::span<const uint8_t> following) {
    constexpr size_t kMcusPerInterruptCheck = 1 << 14;
    BlockParser parser(scan, bits_);
    for (size_t index = first_mcu; index < end_mcu; ++index) {
      if ((index + 1) % kMcusPerInterruptCheck == 0) Interrupt::check();
      parser.parse_mcu(index);
      if (!parser.is_valid()) return std::nullopt;
    }
    if (parser.is_in_eob_run()) return std::nullopt;
    const auto bytes = bits_.get_bytes();
    const size_t byte_count = bits_.count_bytes_read();
    const auto surplus = bytes.subspan(byte_count);
    if (surplus.empty()) return byte_count;
    // The interval ended within a run of one value, such as the zeros of an incomplete download.
    if (byte_count >= 2 && std::ranges::count(bytes.first(byte_count).last(2), surplus.front()) == 2)
      return std::nullopt;
    if (std::ranges::count(surplus, 0) == std::ssize(surplus)) return byte_count;
    if (!bits_.is_at_padding()) return std::nullopt;
    // The remainder of a scan never ends at SOI or at a reserved marker.
    const bool may_end_scan = following.empty() || (following[1] >= marker::kDht && following[1] != marker::kSoi);
    if (!may_end_scan || !parser.parse_surplus_mcus()) {
      ++stray_count_;
    } else if (!is_progressive_ || is_ambiguous_progressive_surplus(scan, parser, surplus.size())) {
      ++ambiguous_count_;
    }
    return byte_count;
  }

  // The MCUs of a progressive scan take a few bits, so arbitrary bytes often parse as MCUs, and that proves little.
  static bool is_ambiguous_progressive_surplus(const ScanSyntax& scan, const BlockParser& parser, size_t surplus_size) {
    // Whether libjpeg notices fewer bytes depends only on the state of its bit buffer.
    constexpr size_t kBitBufferSize = 8;
    // A refinement scan has one bit for each nonzero coefficient, so it fails to parse if this scan is corrupt.
    const bool is_checked_later = scan.type == ScanSyntax::Type::ac_first && scan.low_bit != 0;
    return !is_checked_later && surplus_size >= kBitBufferSize && parser.is_valid();
  }

  // Unless the following segments lead to EOI, all bytes after the last MCU are one trailer.
  bool read_after_last_scan() {
    const size_t image_segment_count = segments_.size() - (segments_.back().kind == SegmentKind::stray ? 1 : 0);
    bool has_end_marker = false;
    while (auto segment = reader_.read_next()) {
      // The image seemed complete only because an earlier scan header is corrupt.
      if (segment->marker == marker::kSos && is_scan_header(segment->get_body())) return false;
      has_end_marker |= segment->marker == marker::kEoi;
      if (segment->is_coding_data() && !has_end_marker) segment->kind = SegmentKind::stray;
      segments_.push_back(*segment);
    }
    if (!has_end_marker && image_segment_count != segments_.size()) {
      const size_t offset = segments_[image_segment_count].offset;
      segments_.resize(image_segment_count);
      add_segment(SegmentKind::trailer, offset, job_.bytes.size());
    }
    return true;
  }

  void add_segment(SegmentKind kind, size_t begin, size_t end) {
    if (begin == end) return;
    if (kind == SegmentKind::entropy_data && segments_.back().kind == kind) {
      begin = segments_.back().offset;
      segments_.pop_back();
    }
    segments_.push_back({kind, 0, begin, job_.bytes.subspan(begin, end - begin)});
  }

  const DecodeJob& job_;
  SegmentReader reader_;
  HuffmanDestinations tables_;
  std::vector<ComponentState> components_;
  size_t restart_interval_ = 0;
  bool is_progressive_ = false;
  bool is_complete_ = false;
  IntervalBitReader bits_;
  std::vector<Segment> segments_;
  // The restart intervals whose surplus bytes do not parse as MCUs, and those whose surplus bytes do.
  size_t stray_count_ = 0;
  size_t ambiguous_count_ = 0;
};

// Returns a warning, or nothing if the stream has no stray bytes, or is corrupt even without them.
std::optional<std::string> decode_without_stray_bytes(DecodeJob job, const auto& decode) {
  const auto segments = split_segments_exactly(job);
  if (!segments) return std::nullopt;
  std::vector<uint8_t> stream{0xFF, marker::kSoi};
  std::string warning;
  for (const Segment& segment : *segments) {
    if (segment.marker == marker::kEoi) break;
    if (segment.is_coding_data()) {
      stream.insert(stream.end(), segment.bytes.begin(), segment.bytes.end());
    } else if (segment.kind == SegmentKind::trailer) {
      warning =
          format_text("{}: {} other bytes follow", format_missing_end_warning(segment.offset), segment.bytes.size());
    } else if (segment.kind == SegmentKind::stray && warning.empty()) {
      warning = format_stray_warning(segment.offset, segment.bytes.size());
    }
  }
  if (warning.empty()) return std::nullopt;
  stream.push_back(0xFF);
  stream.push_back(marker::kEoi);
  job.bytes = stream;
  // An index of the copy would not match the source.
  job.index_cache = nullptr;
  try {
    decode(job);
  } catch (const Error& error) {
    // The first attempt's error has the source's byte offsets.
    if (!is_corruption(error)) throw;
    return std::nullopt;
  }
  return warning;
}

}  // namespace

std::string decode_despite_stray_bytes(const DecodeJob& job,
                                       const std::function<std::string(const DecodeJob&)>& decode) {
  DecodeJob strict = job;
  strict.allow_corrupt_data = false;
  try {
    return decode(strict);
  } catch (const Error& error) {
    if (!is_corruption(error)) throw;
    if (auto warning = decode_without_stray_bytes(strict, decode)) return std::move(*warning);
    if (!job.allow_corrupt_data) throw;
  }
  return decode(job);
}

std::optional<std::vector<Segment>> split_segments_exactly(const DecodeJob& job) { return StreamParser(job).parse(); }

}  // namespace subband::jpeg
