#include "codecs/j2k/container/boxes.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "base/byte_reader.h"
#include "base/fail.h"
#include "base/icc.h"
#include "base/signatures.h"
#include "base/text.h"
#include "codecs/j2k/codestream/parameters.h"

namespace subband::j2k {
namespace {

constexpr std::array<uint8_t, 4> kCodestreamStart{0xFF, 0x4F, 0xFF, 0x51};
constexpr std::array<uint8_t, 12> kSignatureBox{0, 0, 0, 12, 'j', 'P', ' ', ' ', 0x0D, 0x0A, 0x87, 0x0A};
// Only metadata boxes can be larger: the largest possible palette takes 1.3 MB.
constexpr uint64_t kMaxHeaderBoxBytes = uint64_t{2} << 20;
// Labels are truncated, because each XML box in an association box gets a copy.
constexpr uint64_t kMaxLabelBytes = 256;

// Maps EnumCS (T.800 Table I.10, T.801 Table M.25).
ColorSpace get_enumerated_color_space(uint32_t code) {
  switch (code) {
    case 16:                          // sRGB
    case 20:                          // e-sRGB
    case 21: return ColorSpace::rgb;  // ROMM-RGB
    case 15:                          // Bi-level, with 1 for white
    case 17: return ColorSpace::gray;
    case 3:   // Full-range BT.601
    case 24:  // e-sYCC
    case 18: return ColorSpace::ycbcr;
    case 12: return ColorSpace::cmyk;
    case 14: return ColorSpace::lab;
    default: return ColorSpace::unknown;
  }
}

// Parses the parameterized color space of T.814 D.4.3, which uses the code points of H.273.
ColorSpace read_parameterized_color_space(ByteReader& reader) {
  reader.read_u32();  // The color primaries and transfer characteristics are ignored.
  const uint16_t matrix = reader.read_u16();
  const bool is_full_range = (reader.read_u8() & 0x80) != 0;
  if (matrix == 0) return ColorSpace::rgb;
  return (matrix == 5 || matrix == 6) && is_full_range ? ColorSpace::ycbcr : ColorSpace::unknown;
}

int get_entry_bytes(const ChannelInfo& column) { return (column.bits + 7) / 8; }

// A valid entry is zero-extended to a byte boundary, or sign-extended if it is signed.
bool exceeds_depth(uint64_t entry, const ChannelInfo& column) {
  const uint64_t padding = entry >> column.bits;
  const uint64_t all_ones = (uint64_t{1} << ((8 * get_entry_bytes(column)) - column.bits)) - 1;
  const bool is_negative = column.is_signed && (entry >> (column.bits - 1) & 1) != 0;
  return padding != 0 && !(is_negative && padding == all_ones);
}

Palette read_palette(ByteReader reader, std::vector<std::string>& warnings) {
  Palette palette;
  palette.entry_count = reader.read_u16();
  palette.columns.resize(reader.read_u8());
  if (palette.entry_count == 0 || palette.columns.empty()) {
    reader.fail_invalid("has {} entries (NE) and {} columns (NPC); expected at least 1 of each", palette.entry_count,
                        palette.columns.size());
  }
  for (ChannelInfo& column : palette.columns) {
    const uint8_t depth = reader.read_u8();
    column = {.bits = (depth & 0x7F) + 1, .is_signed = (depth & 0x80) != 0};
    if (column.bits > kMaxSampleBits)
      reader.fail_invalid("has a column of {} bits; expected 1 to {}", column.bits, kMaxSampleBits);
  }
  const size_t count = palette.entry_count * palette.columns.size();
  if (count > reader.get_remaining_size())
    reader.fail_invalid("has {} bytes of entries; expected at least {}", reader.get_remaining_size(), count);
  palette.values.resize(count);
  bool exceeds_declared_depth = false;
  for (size_t entry = 0; entry < palette.entry_count; ++entry) {
    for (size_t index = 0; index < palette.columns.size(); ++index) {
      const uint64_t value = reader.read_uint(static_cast<size_t>(get_entry_bytes(palette.columns[index])));
      exceeds_declared_depth |= exceeds_depth(value, palette.columns[index]);
      palette.values[(index * palette.entry_count) + entry] = static_cast<int64_t>(value);
    }
  }
  // Some writers declare the bit depth of the indices instead of the entries. All columns are widened, so that they
  // share one scale.
  if (exceeds_declared_depth)
    warnings.emplace_back(
        "the palette's entries are wider than their declared depth, which is rounded up to a multiple of 8 bits");
  for (size_t index = 0; ChannelInfo& column : palette.columns) {
    if (exceeds_declared_depth) column.bits = 8 * get_entry_bytes(column);
    if (column.bits > kMaxSampleBits)
      reader.fail_invalid("has entries of {} bits; expected 1 to {}", column.bits, kMaxSampleBits);
    const int unused_bits = column.is_signed ? 64 - column.bits : 0;
    for (int64_t& value : std::span(palette.values).subspan(palette.entry_count * index++, palette.entry_count))
      value = value << unused_bits >> unused_bits;
  }
  return palette;
}

std::vector<ChannelSource> read_mapping(ByteReader reader) {
  if (reader.get_remaining_size() / 4 > kMaxComponents)
    reader.fail_invalid("has {} channels; the limit is {}", reader.get_remaining_size() / 4, kMaxComponents);
  std::vector<ChannelSource> mapping(reader.get_remaining_size() / 4);
  for (ChannelSource& source : mapping) {
    source.component = reader.read_u16();
    const uint8_t type = reader.read_u8();
    const uint8_t column = reader.read_u8();
    if (type > 1) reader.fail_invalid("has mapping type (MTYP) {}; expected 0 or 1", type);
    if (type == 1) source.palette_column = column;
  }
  return mapping;
}

std::vector<ChannelDefinition> read_definitions(ByteReader reader) {
  std::vector<ChannelDefinition> definitions;
  for (int count = reader.read_u16(); count != 0; --count)
    definitions.push_back({reader.read_u16(), reader.read_u16(), reader.read_u16()});
  return definitions;
}

std::optional<PixelDensity> read_density(ByteReader reader) {
  if (reader.get_remaining_size() < 10) return std::nullopt;
  const std::array<double, 4> terms{1.0 * reader.read_u16(), 1.0 * reader.read_u16(), 1.0 * reader.read_u16(),
                                    1.0 * reader.read_u16()};
  if (std::ranges::count(terms, 0.0) != 0) return std::nullopt;
  PixelDensity density;
  density.y = terms[0] / terms[1] * std::pow(10.0, static_cast<int8_t>(reader.read_u8()));
  density.x = terms[2] / terms[3] * std::pow(10.0, static_cast<int8_t>(reader.read_u8()));
  return density;
}

class BoxReader {
 public:
  BoxReader(RangeReader& range_reader, const Limits& limits, Info& info, Container& container)
      : range_reader_(range_reader), limits_(limits), info_(info), container_(container) {}

  void read_file(ByteInterval remaining) {
    info_.format = Format::jp2;
    // Fewer bytes than a box header at the end of the file are padding, for example from DICOM.
    while (remaining.size() >= 8) {
      const ByteInterval start = remaining;
      auto box = read_box_header(range_reader_, remaining);
      if (!has_codestream_) {
        if (box && box->type == make_fourcc("jp2c") && box->missing_bytes != 0) record_truncation(*box);
        const bool has_header = std::ranges::count(parsed_header_types_, make_fourcc("jp2h")) != 0;
        apply_correction(correct_top_level_box(range_reader_, start, has_header, limits_), box, remaining);
      }
      if (box && box->type == make_fourcc("jp2c")) {
        record_codestream(*box);
      } else if (box && box->missing_bytes == 0) {
        read_top_level_box(*box);
      } else {
        return handle_incomplete_box(box ? box->offset : remaining.begin, box || remaining.size() < 16);
      }
      container_.boxes_end = remaining.begin;
    }
    if (!has_codestream_) handle_incomplete_box(remaining.begin, true);
  }

 private:
  void apply_correction(const std::optional<BoxHeader>& corrected, std::optional<BoxHeader>& box,
                        ByteInterval& remaining) {
    if (!corrected) return;
    if (container_.corrected_boxes.empty()) {
      container_.warnings.push_back(
          format_text("the `{}` box at byte {} has a wrong length; its end is corrected to byte {}",
                      read_type_name(corrected->offset), corrected->offset, corrected->contents.end));
    }
    box = container_.corrected_boxes.emplace_back(*corrected);
    remaining.begin = corrected->contents.end;
  }

  // Handles an incomplete box at `offset`. After the codestream it does not affect the image, so it is only a warning.
  void handle_incomplete_box(uint64_t offset, bool is_truncated) {
    if (has_codestream_) {
      container_.warnings.push_back(
          format_text("the data at byte {} is not a complete box; the rest of the file is ignored", offset));
    } else if (is_truncated) {
      fail(ErrorCode::truncated, "the file is truncated: its last complete box ends at byte {}, before any codestream",
           offset);
    } else {
      fail(ErrorCode::invalid_data, "the `{}` box at byte {} declares a length smaller than its header",
           read_type_name(offset), offset);
    }
  }

  void record_codestream(const BoxHeader& box) {
    if (has_codestream_) {
      if (!std::exchange(has_more_codestreams_, true)) {
        container_.warnings.emplace_back("the file has several codestreams; only the first is read");
      }
      return;
    }
    has_codestream_ = true;
    container_.codestream = box.contents;
  }

  // The planner ignores this error if the codestream has all its packets and EOC.
  void record_truncation(const BoxHeader& box) {
    container_.truncation_error.emplace(
        ErrorCode::truncated,
        format_text("the file is truncated at byte {}: the codestream box at byte {} lacks {} bytes", box.contents.end,
                    box.offset, box.missing_bytes));
  }

  ByteReader make_reader(const BoxHeader& box, std::string_view name, uint64_t max_bytes = kMaxHeaderBoxBytes) {
    const uint64_t size = std::min(box.contents.size(), max_bytes);
    return {range_reader_.peek(box.contents.begin, size).first(size), name, box.offset};
  }

  ByteReader make_metadata_reader(const BoxHeader& box, std::string_view name) {
    metadata_bytes_ += box.contents.end - box.offset;
    if (metadata_bytes_ > limits_.metadata_bytes) {
      fail(ErrorCode::limit_exceeded,
           "the {} at byte {} increases the metadata to {} bytes; the limit `metadata_bytes` is {}", name, box.offset,
           metadata_bytes_, limits_.metadata_bytes);
    }
    return make_reader(box, name, UINT64_MAX);
  }

  void read_top_level_box(const BoxHeader& box) {
    switch (box.type) {
      case make_fourcc("ftyp"):
        if (make_reader(box, "file type box", 4).read_u32() == make_fourcc("jph ")) info_.format = Format::jph;
        return;
      case make_fourcc("jp2h"):
      case make_fourcc("jpch"):
      case make_fourcc("jplh"):
        // The first codestream header and compositing layer header boxes override the JP2 header box (T.801 M.11.6 and
        // M.11.7).
        if (std::ranges::count(parsed_header_types_, box.type) != 0) return;
        parsed_header_types_.push_back(box.type);
        return read_header_box(box, 1);
      case make_fourcc("ftbl"):
        if (!has_codestream_)
          make_reader(box, "fragment table box", 0).fail_unsupported("a codestream in fragments (Part 2)");
        return;
      case make_fourcc("moov"):
        if (!has_codestream_) make_reader(box, "movie box", 0).fail_unsupported("Motion JPEG 2000 (Part 3)");
        return;
      default: return read_metadata_box(box, {}, 0);
    }
  }

  // Returns the type of the box at `offset`, with a question mark for each unprintable byte.
  std::string read_type_name(uint64_t offset) {
    std::string name;
    for (const uint8_t byte : range_reader_.peek(offset + 4, 4).first(4))
      name += byte >= 0x20 && byte < 0x7F ? static_cast<char>(byte) : '?';
    return name;
  }

  void check_depth(uint64_t offset, uint64_t depth) const {
    // The fixed cap prevents a stack overflow if the caller raises `box_depth`.
    if (depth <= std::min<uint64_t>(limits_.box_depth, 1024)) return;
    fail(ErrorCode::limit_exceeded, "the box at byte {} has nesting depth {}; the limit `box_depth` is {}", offset,
         depth, limits_.box_depth);
  }

  void read_metadata_box(const BoxHeader& box, std::string label, uint64_t depth) {
    if (box.type == make_fourcc("xml ")) {
      metadata_bytes_ += label.size();
      const auto text = make_metadata_reader(box, "XML box").read_remaining();
      info_.xml.push_back({std::move(label), {text.begin(), text.end()}});
    } else if (box.type == make_fourcc("uuid") && box.contents.size() >= 16) {
      ByteReader reader = make_metadata_reader(box, "UUID box");
      UuidBox& uuid = info_.uuids.emplace_back();
      std::ranges::copy(reader.read_bytes(16), uuid.id.begin());
      const auto data = reader.read_remaining();
      uuid.data.assign(data.begin(), data.end());
    } else if (box.type == make_fourcc("asoc")) {
      check_depth(box.contents.begin, depth + 1);
      ByteInterval remaining = box.contents;
      for (auto child = read_box_header(range_reader_, remaining); child && child->missing_bytes == 0;
           child = read_box_header(range_reader_, remaining)) {
        if (child->type == make_fourcc("lbl ")) {
          const auto text = make_reader(*child, "label box", kMaxLabelBytes).read_remaining();
          label.assign(text.begin(), std::ranges::find(text, 0));
        }
        read_metadata_box(*child, label, depth + 1);
      }
    }
  }

  void read_header_box(const BoxHeader& parent, uint64_t depth) {
    ByteInterval remaining = parent.contents;
    check_depth(remaining.begin, depth);
    while (remaining.size() >= 8) {
      const ByteInterval start = remaining;
      auto box = read_box_header(range_reader_, remaining);
      apply_correction(correct_header_box(range_reader_, start, parent.type), box, remaining);
      if (!box || box->missing_bytes != 0) {
        fail(ErrorCode::invalid_data, "the `{}` box at byte {} does not fit its parent box, which ends at byte {}",
             read_type_name(start.begin), start.begin, start.end);
      }
      switch (box->type) {
        case make_fourcc("ihdr"): {
          ByteReader reader = make_reader(*box, "image header box");
          const uint32_t height = reader.read_u32();
          container_.ihdr_size = {reader.read_u32(), height};
          break;
        }
        case make_fourcc("colr"): read_color_box(*box); break;
        case make_fourcc("pclr"):
          container_.palette = read_palette(make_reader(*box, "palette box"), container_.warnings);
          break;
        case make_fourcc("cmap"): container_.mapping = read_mapping(make_reader(*box, "component mapping box")); break;
        case make_fourcc("cdef"):
          container_.definitions = read_definitions(make_reader(*box, "channel definition box"));
          break;
        case make_fourcc("resc"): info_.capture_resolution = read_density(make_reader(*box, "resolution box")); break;
        case make_fourcc("resd"): info_.display_resolution = read_density(make_reader(*box, "resolution box")); break;
        case make_fourcc("res "):
        case make_fourcc("cgrp"): read_header_box(*box, depth + 1); break;
        default: read_metadata_box(*box, {}, depth);  // `bpcc` is skipped, because the bit depths come from SIZ.
      }
    }
  }

  // Uses the first recognized color specification (T.800 I.5.3.3). An RGB ICC profile that follows a YCbCr
  // specification describes the converted RGB samples, as in a JPEG file.
  void read_color_box(const BoxHeader& box) {
    container_.has_color_box = true;
    if (container_.jp2_color_box.size() == 0 && box.contents.size() >= 7) {
      const uint8_t method = range_reader_.peek(box.contents.begin, 1).front();
      if (method == 1 || method == 2) container_.jp2_color_box = box.contents;
    }
    const bool is_ycbcr = info_.color == ColorSpace::ycbcr;
    if ((info_.color != ColorSpace::unknown && !is_ycbcr) || !info_.icc.empty()) return;
    ByteReader reader = make_metadata_reader(box, "color specification box");
    if (is_ycbcr && reader.get_remaining_size() < 3) return;
    const uint8_t method = reader.read_u8();
    reader.read_u16();  // PREC and APPROX are ignored.
    if (is_ycbcr) {
      const auto profile = reader.read_remaining();
      if ((method == 2 || method == 3) && get_profile_color_space(profile) == ColorSpace::rgb)
        info_.icc.assign(profile.begin(), profile.end());
      return;
    }
    if (method == 1) info_.color = get_enumerated_color_space(reader.read_u32());
    if (info_.color == ColorSpace::lab && reader.get_remaining_size() >= 24) {
      for (int axis = 0; axis < 3; ++axis) info_.lab_axes.push_back({1.0 * reader.read_u32(), 1.0 * reader.read_u32()});
    }
    if (method == 5) info_.color = read_parameterized_color_space(reader);
    if (method == 2 || method == 3) {
      const auto profile = reader.read_remaining();
      info_.icc.assign(profile.begin(), profile.end());
      info_.color = get_profile_color_space(profile);
    }
  }

  RangeReader& range_reader_;
  const Limits& limits_;
  Info& info_;
  Container& container_;
  bool has_codestream_ = false;
  bool has_more_codestreams_ = false;
  std::vector<uint32_t> parsed_header_types_;
  uint64_t metadata_bytes_ = 0;
};

}  // namespace

Container read_container(RangeReader& range_reader, uint64_t file_size, const Limits& limits, Info& info) {
  if (file_size == 0) fail(ErrorCode::invalid_data, "the file is empty");
  const auto start = range_reader.peek(0, std::min<uint64_t>(file_size, kSignatureBox.size()));
  const auto has_prefix = [&](std::span<const uint8_t> magic) {
    return std::equal(magic.begin(), magic.begin() + std::min(magic.size(), start.size()), start.begin());
  };
  Container container;
  if (has_prefix(kCodestreamStart)) {
    container.codestream = {0, file_size};
    container.boxes_end = file_size;
  } else if (has_prefix(kSignatureBox)) {
    BoxReader(range_reader, limits, info, container).read_file({0, file_size});
  } else {
    const auto format_hex = [](uint8_t byte) { return format_text("{:02X}", byte); };
    fail(ErrorCode::invalid_data, "this is not a JPEG 2000 file, nor JPEG XR or JPEG: it has {} at byte 0{}",
         join_strings(start | std::views::take(8) | std::views::transform(format_hex), " "),
         describe_other_format({reinterpret_cast<const char*>(start.data()), start.size()}));
  }
  return container;
}

}  // namespace subband::j2k
