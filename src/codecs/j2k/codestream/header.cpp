#include "codecs/j2k/codestream/header.h"

#include <algorithm>
#include <string_view>

#include "base/byte_reader.h"
#include "base/fail.h"
#include "base/text.h"
#include "codecs/j2k/codestream/markers.h"
#include "codecs/j2k/codestream/tile_part_index.h"
#include "codecs/j2k/codestream/tile_part_search.h"
#include "codecs/j2k/plan/jobs.h"
#include "core/request.h"

namespace subband::j2k {
namespace {

// Returns the feature of T.801 or a later part that the marker `code` signals, or an empty string.
std::string_view get_unsupported_feature(uint16_t code) {
  switch (code) {
    case 0xFF54: return "volumetric data (Part 10)";
    case 0xFF5A:
    case 0xFF5B: return "precinct-dependent quantization (Part 2)";
    case 0xFF65: return "a secured codestream (Part 8)";
    case 0xFF70: return "a variable DC offset (Part 2)";
    case 0xFF71: return "visual masking (Part 2)";
    case 0xFF72:
    case 0xFF73: return "an arbitrary wavelet decomposition (Part 2)";
    case 0xFF74:
    case 0xFF75:
    case 0xFF77:
    case 0xFF78: return "a multiple component transform (Part 2)";
    case 0xFF79: return "an arbitrary wavelet kernel (Part 2)";
    default: return {};
  }
}

std::string_view get_segment_name(uint16_t code) {
  switch (code) {
    case marker::kCap: return "CAP marker segment";
    case marker::kSiz: return "SIZ marker segment";
    case marker::kCod: return "COD marker segment";
    case marker::kCoc: return "COC marker segment";
    case marker::kQcd: return "QCD marker segment";
    case marker::kQcc: return "QCC marker segment";
    case marker::kRgn: return "RGN marker segment";
    case marker::kPoc: return "POC marker segment";
    case marker::kPpm: return "PPM marker segment";
    case marker::kPpt: return "PPT marker segment";
    case marker::kNlt: return "NLT marker segment";
    default: return {};
  }
}

// Unknown marker codes are accepted, because a decoder must skip their segments (T.800 A.1).
bool starts_header_segment(uint16_t code) {
  return code > 0xFF00 && code < 0xFFFF && code != marker::kSoc && code != marker::kSiz && code != marker::kEoc &&
         (code < marker::kSot || code > marker::kSod);
}

void validate_axis(const ByteReader& reader, char axis_name, GridAxis& axis) {
  if (axis.image.begin >= axis.image.end) {
    reader.fail_invalid("has {0}siz {1}; expected more than {0}Osiz {2}", axis_name, axis.image.end, axis.image.begin);
  }
  if (axis.tile_origin > axis.image.begin || uint64_t{axis.tile_origin} + axis.tile_size <= axis.image.begin) {
    reader.fail_invalid("has {0}TOsiz {1} and {0}Tsiz {2}; the first tile must contain {0}Osiz {3}", axis_name,
                        axis.tile_origin, axis.tile_size, axis.image.begin);
  }
  axis.tile_count = ceil_div(axis.image.end - axis.tile_origin, axis.tile_size);
}

void check_limits(const ByteReader& reader, const ReferenceGrid& grid, const Limits& limits) {
  double samples_per_pixel = 0;
  for (const Component& component : grid.components)
    samples_per_pixel += 1.0 / (component.subsampling_x * component.subsampling_y);
  const uint64_t tile_count = uint64_t{grid.x.tile_count} * grid.y.tile_count;
  check_image_size(grid.x.image.size(), grid.y.image.size(), samples_per_pixel, tile_count, limits);
  if (tile_count > kMaxTiles) reader.fail_invalid("defines {} tiles; the maximum is {}", tile_count, kMaxTiles);
}

ReferenceGrid read_siz(ByteReader reader, const Limits& limits) {
  ReferenceGrid grid;
  reader.read_u16();  // Rsiz is ignored, because the other marker segments show which features are used.
  grid.x.image.end = reader.read_u32();
  grid.y.image.end = reader.read_u32();
  grid.x.image.begin = reader.read_u32();
  grid.y.image.begin = reader.read_u32();
  grid.x.tile_size = reader.read_u32();
  grid.y.tile_size = reader.read_u32();
  grid.x.tile_origin = reader.read_u32();
  grid.y.tile_origin = reader.read_u32();
  validate_axis(reader, 'X', grid.x);
  validate_axis(reader, 'Y', grid.y);
  const uint32_t component_count = reader.read_u16();
  if (component_count == 0 || component_count > kMaxComponents ||
      reader.get_remaining_size() != size_t{3} * component_count) {
    reader.fail_invalid("has Csiz {} and {} bytes of component parameters; expected 1 to {} components of 3 bytes each",
                        component_count, reader.get_remaining_size(), kMaxComponents);
  }
  grid.components.resize(component_count);
  for (Component& component : grid.components) {
    const uint8_t ssiz = reader.read_u8();
    component = {static_cast<uint8_t>((ssiz & 0x7F) + 1), (ssiz & 0x80) != 0, reader.read_u8(), reader.read_u8()};
    if (component.bits > kMaxSampleBits)
      reader.fail_invalid("has a bit depth (Ssiz) of {}; expected 1 to {}", component.bits, kMaxSampleBits);
    if (component.subsampling_x == 0 || component.subsampling_y == 0) {
      reader.fail_invalid("has XRsiz {} and YRsiz {}; expected 1 to 255", component.subsampling_x,
                          component.subsampling_y);
    }
  }
  check_limits(reader, grid, limits);
  return grid;
}

PacketOrder read_progression_order(ByteReader& reader) {
  const uint8_t order = reader.read_u8();
  if (order > static_cast<uint8_t>(PacketOrder::cprl))
    reader.fail_invalid("has progression order {}; expected 0 to 4", order);
  return static_cast<PacketOrder>(order);
}

CodingStyle read_coding_style(ByteReader& reader, bool has_precincts) {
  CodingStyle style;
  style.level_count = reader.read_u8();
  if ((style.level_count & 0x80) != 0) reader.fail_unsupported(get_unsupported_feature(0xFF72));
  if (style.level_count > kMaxLevels)
    reader.fail_invalid("has {} decomposition levels; expected 0 to {}", style.level_count, kMaxLevels);
  const int log2_width = reader.read_u8() + 2;
  const int log2_height = reader.read_u8() + 2;
  if (log2_width + log2_height > 12)
    reader.fail_invalid("has code-blocks of 2^{} x 2^{} samples; expected at most 2^12 in total", log2_width,
                        log2_height);
  style.block_size = {static_cast<uint8_t>(log2_width), static_cast<uint8_t>(log2_height)};
  style.block_style = reader.read_u8();
  // This clears the style bits to which T.814 Tables A.3 and A.4 assign no meaning.
  const bool has_ht = (style.block_style & kHtBlocks) != 0;
  style.block_style &= has_ht ? ~(block_style::kBypass | block_style::kTerminateEachPass) : ~kMixedBlocks;
  const uint8_t wavelet = reader.read_u8();
  if (wavelet > 1) reader.fail_unsupported(get_unsupported_feature(0xFF79));
  style.is_reversible = wavelet == 1;
  for (size_t level = 0; level <= style.level_count; ++level) {
    const uint8_t packed_size = has_precincts ? reader.read_u8() : 0xFF;
    const Log2Size precinct_size{static_cast<uint8_t>(packed_size & 15), static_cast<uint8_t>(packed_size >> 4)};
    if (level != 0 && (precinct_size.x == 0 || precinct_size.y == 0))
      reader.fail_invalid("has PPx {} and PPy {} at resolution level {}; only level 0 allows 0", precinct_size.x,
                          precinct_size.y, level);
    style.precinct_sizes[level] = precinct_size;
  }
  return style;
}

void read_cod(ByteReader& reader, Header& header) {
  const uint8_t scod = reader.read_u8();
  if (scod > 7)
    reader.fail_unsupported(format_text("code-block anchor offsets or single-sample overlap (Part 2, Scod {})", scod));
  TileStyle tile_style;
  tile_style.uses_eph = (scod & 4) != 0;
  tile_style.order = read_progression_order(reader);
  tile_style.layer_count = reader.read_u16();
  if (tile_style.layer_count == 0) reader.fail_invalid("has 0 layers; expected 1 to 65535");
  const uint8_t mct = reader.read_u8();
  if (mct > 1) reader.fail_unsupported(get_unsupported_feature(0xFF74));
  tile_style.uses_mct = mct == 1;
  header.defaults.style = read_coding_style(reader, (scod & 1) != 0);
  header.tile_style = tile_style;
  header.scod = scod;
}

Quantization read_quantization(ByteReader& reader) {
  Quantization quantization;
  const uint8_t sqcd = reader.read_u8();
  const int quantization_style = sqcd & 31;
  if (quantization_style > 2) {
    reader.fail_unsupported(
        format_text("trellis-coded or dead-zone quantization (Part 2, quantization style {})", quantization_style));
  }
  quantization.guard_bits = sqcd >> 5;
  quantization.is_derived = quantization_style == 1;
  const size_t step_count = std::clamp<size_t>(
      quantization_style == 0 ? reader.get_remaining_size() : reader.get_remaining_size() / 2, 1, kMaxBands);
  quantization.step_count = static_cast<uint8_t>(step_count);
  for (size_t band = 0; band < step_count; ++band) {
    quantization.steps[band] =
        quantization_style == 0 ? static_cast<uint16_t>(reader.read_u8() >> 3 << 11) : reader.read_u16();
  }
  return quantization;
}

uint32_t read_component_index(ByteReader& reader, const ReferenceGrid& grid) {
  return grid.components.size() > 256 ? reader.read_u16() : reader.read_u8();
}

ComponentSettings& get_component_settings(const ByteReader& reader, uint32_t component, const ReferenceGrid& grid,
                                          Header& header) {
  if (component >= grid.components.size())
    reader.fail_invalid("has component index {}; expected 0 to {}", component, grid.components.size() - 1);
  return header.by_component[component];
}

void read_poc(ByteReader& reader, const ReferenceGrid& grid, std::vector<ProgressionVolume>& volumes) {
  const auto component_count = static_cast<uint32_t>(grid.components.size());
  do {
    ProgressionVolume volume;
    volume.resolutions.begin = reader.read_u8();
    volume.components.begin = read_component_index(reader, grid);
    volume.layer_end = reader.read_u16();
    volume.resolutions.end = reader.read_u8();
    const uint32_t end = read_component_index(reader, grid);
    volume.components.end = end == 0 ? component_count : std::min(end, component_count);
    volume.order = read_progression_order(reader);
    volumes.push_back(volume);
  } while (reader.get_remaining_size() != 0);
}

void read_nlt(ByteReader& reader, const ReferenceGrid& grid, Header& header) {
  constexpr uint16_t kAllComponents = 0xFFFF;
  const uint16_t index = reader.read_u16();
  ComponentSettings& settings =
      index == kAllComponents ? header.defaults : get_component_settings(reader, index, grid, header);
  const int bits = (reader.read_u8() & 0x7F) + 1;
  const uint8_t type = reader.read_u8();
  if (type != 0 && type != 3)
    reader.fail_unsupported(format_text("a gamma or lookup table nonlinearity (Part 2, type {})", type));
  const int component_bits = grid.components[index == kAllComponents ? 0 : index].bits;
  if (type == 3 && bits != component_bits) {
    reader.fail_unsupported(
        format_text("a nonlinearity that changes the bit depth from {} to {} (Part 2)", component_bits, bits));
  }
  settings.sign_magnitude = type == 3;
}

void read_cap(ByteReader& reader) {
  constexpr uint32_t kParts2And15 = 1U << (32 - 2) | 1U << (32 - 15);
  if (const uint32_t pcap = reader.read_u32(); (pcap & ~kParts2And15) != 0) {
    reader.fail_unsupported(format_text("a part of JPEG 2000 other than 1, 2 and 15 (Pcap {:08X})", pcap));
  }
}

// Parses the marker segments of one header.
class SegmentReader {
 public:
  SegmentReader(RangeReader& range_reader, ByteInterval range) : range_reader_(range_reader), remaining_(range) {}

  // Parses marker segments up to `end_marker`. Returns false if the data ends first.
  bool read_until(uint16_t end_marker, const ReferenceGrid& grid, Header& header) {
    while (remaining_.size() != 0) {
      const uint16_t code = read_marker();
      if (code >= 0xFF30 && code <= 0xFF3F) continue;  // These markers have no marker segment (T.800 A.1.3).
      if (code == end_marker || (end_marker == marker::kSot && is_corrupt_first_sot(code, grid, header))) {
        join_packed_headers(header);
        return true;
      }
      if (!starts_header_segment(code)) {
        fail(ErrorCode::invalid_data, "a header has {:04X} at byte {}; expected a marker segment", code,
             marker_offset_);
      }
      parse_segment(code, read_segment_body(), end_marker == marker::kSot, grid, header);
    }
    return false;
  }

  uint16_t read_marker() {
    marker_offset_ = remaining_.begin;
    return read_u16();
  }

  ByteInterval read_segment_body() {
    const uint16_t length = read_u16();
    if (length < 2)
      fail(ErrorCode::invalid_data, "the marker segment at byte {} has length {}; expected at least 2", marker_offset_,
           length);
    return consume_bytes(length - 2U);
  }

  ByteReader make_reader(std::string_view name, ByteInterval body) {
    return {range_reader_.peek(body.begin, body.size()).first(body.size()), name, marker_offset_};
  }

  [[nodiscard]] ByteInterval get_remaining() const { return remaining_; }

 private:
  // Returns whether `code` is a corrupt first SOT marker, which `scan_tile_parts` then reports. If the first tile-part
  // is still ahead, the corruption is in the main header instead.
  bool is_corrupt_first_sot(uint16_t code, const ReferenceGrid& grid, const Header& header) {
    if (starts_header_segment(code) || !header.tile_style || !header.defaults.quantization) return false;
    const auto next = find_tile_part(range_reader_, {marker_offset_, remaining_.end}, grid.get_tile_count());
    if (!next) return false;
    const SotSegment sot = read_sot_segment(range_reader_, *next).value_or(SotSegment{});
    return sot.tile_index != 0 || sot.part_index != 0;
  }

  ByteInterval consume_bytes(uint64_t size) {
    if (size > remaining_.size()) {
      fail(ErrorCode::truncated, "a header is truncated at byte {}, in the marker segment at byte {}", remaining_.end,
           marker_offset_);
    }
    remaining_.begin += size;
    return {remaining_.begin - size, remaining_.begin};
  }

  uint16_t read_u16() { return load_big_endian<uint16_t>(range_reader_.peek(consume_bytes(2).begin, 2).data()); }

  void parse_segment(uint16_t code, ByteInterval body, bool is_main, const ReferenceGrid& grid, Header& header) {
    if (code == (is_main ? marker::kTlm : marker::kPlt) && body.size() > 1) {
      header.length_segments.push_back({body.begin + 1, body.end});
    }
    const std::string_view name = get_segment_name(code);
    if (name.empty()) {
      const std::string_view feature = get_unsupported_feature(code);
      if (!feature.empty())
        ByteReader({}, format_text("{:04X} marker segment", code), marker_offset_).fail_unsupported(feature);
      return;
    }
    ByteReader reader = make_reader(name, body);
    const auto read_settings = [&]() -> ComponentSettings& {
      return get_component_settings(reader, read_component_index(reader, grid), grid, header);
    };
    switch (code) {
      case marker::kCap: return read_cap(reader);
      case marker::kCod: return read_cod(reader, header);
      case marker::kCoc: {
        ComponentSettings& settings = read_settings();
        settings.style = read_coding_style(reader, (reader.read_u8() & 1) != 0);
        return;
      }
      case marker::kQcd: header.defaults.quantization = read_quantization(reader); return;
      case marker::kQcc: {
        ComponentSettings& settings = read_settings();
        settings.quantization = read_quantization(reader);
        return;
      }
      case marker::kRgn: {
        ComponentSettings& settings = read_settings();
        if (const uint8_t srgn = reader.read_u8(); srgn != 0) {
          reader.fail_unsupported(format_text("a rectangular or elliptic region of interest (Part 2, Srgn {})", srgn));
        }
        settings.roi_shift = reader.read_u8();
        return;
      }
      case marker::kPoc: return read_poc(reader, grid, header.progression_volumes);
      case marker::kNlt: return read_nlt(reader, grid, header);
      default:
        if (code != (is_main ? marker::kPpm : marker::kPpt))
          reader.fail_invalid("is not allowed in {} header", is_main ? "the main" : "a tile-part");
        const uint8_t index = reader.read_u8();
        const auto bytes = reader.read_remaining();
        packed_segments_.emplace(index, std::vector<uint8_t>(bytes.begin(), bytes.end()));
    }
  }

  void join_packed_headers(Header& header) {
    for (const auto& [index, bytes] : packed_segments_) {
      if (!header.packed_headers) header.packed_headers.emplace();
      header.packed_headers->insert(header.packed_headers->end(), bytes.begin(), bytes.end());
    }
  }

  RangeReader& range_reader_;
  ByteInterval remaining_;
  // The offset of the current marker, for error messages.
  uint64_t marker_offset_ = 0;
  // The PPM or PPT payloads, ordered by their Zppm or Zppt index.
  std::multimap<uint8_t, std::vector<uint8_t>> packed_segments_;
};

void apply_overrides(const ComponentSettings& settings, TileComponentCoding& coding) {
  if (settings.style) coding.style = &*settings.style;
  if (settings.quantization) coding.quantization = &*settings.quantization;
  coding.roi_shift = settings.roi_shift.value_or(coding.roi_shift);
  coding.sign_magnitude = settings.sign_magnitude.value_or(coding.sign_magnitude);
}

}  // namespace

MainHeader read_main_header(RangeReader& range_reader, ByteInterval codestream, const Limits& limits) {
  SegmentReader segments(range_reader, codestream);
  if (segments.read_marker() != marker::kSoc || segments.read_marker() != marker::kSiz) {
    fail(ErrorCode::invalid_data, "the codestream at byte {} does not start with SOC and SIZ (FF4F FF51)",
         codestream.begin);
  }
  MainHeader main_header;
  main_header.grid =
      read_siz(segments.make_reader(get_segment_name(marker::kSiz), segments.read_segment_body()), limits);
  if (!segments.read_until(marker::kSot, main_header.grid, main_header)) {
    fail(ErrorCode::truncated, "the codestream is truncated at byte {}, before its first SOT marker", codestream.end);
  }
  main_header.tile_parts = {segments.get_remaining().begin - 2, codestream.end};
  if (!main_header.tile_style || !main_header.defaults.quantization) {
    fail(ErrorCode::invalid_data, "the main header, which ends at byte {}, has no {} marker segment",
         main_header.tile_parts.begin, main_header.tile_style ? "QCD" : "COD");
  }
  return main_header;
}

ByteInterval read_tile_part_header(RangeReader& range_reader, ByteInterval tile_part, const ReferenceGrid& grid,
                                   Header& header) {
  SegmentReader segments(range_reader, {tile_part.begin + marker::kSotSize, tile_part.end});
  segments.read_until(marker::kSod, grid, header);
  return segments.get_remaining();
}

TileComponentCoding resolve_coding(const MainHeader& main_header, const Header& tile_header, uint32_t component) {
  TileComponentCoding coding;
  for (const Header* header : {static_cast<const Header*>(&main_header), &tile_header}) {
    apply_overrides(header->defaults, coding);
    const auto entry = header->by_component.find(component);
    if (entry != header->by_component.end()) apply_overrides(entry->second, coding);
  }
  return coding;
}

}  // namespace subband::j2k
