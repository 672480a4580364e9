#include "codecs/j2k/writer/segments.h"

#include <algorithm>

#include "base/byte_reader.h"
#include "base/fail.h"
#include "codecs/j2k/codestream/markers.h"

namespace subband::j2k {
namespace {

void write_segment(ByteWriter& writer, uint16_t code, const auto& write_body) {
  writer.write_u16(code);
  const size_t start = writer.size();
  writer.write_u16(0);
  write_body();
  writer.patch_uint(start, writer.size() - start, 2);
}

bool has_setting(const CodestreamParameters& parameters, auto ComponentSettings::* setting) {
  const auto is_set_in = [&](const Header& header) {
    return header.defaults.*setting || std::ranges::any_of(header.by_component, [&](const auto& entry) {
             return (entry.second.*setting).has_value();
           });
  };
  return is_set_in(parameters.main_header) ||
         std::ranges::any_of(parameters.tile_headers, [&](const auto& entry) { return is_set_in(entry.second); });
}

// Returns Ccap15 (T.814 Table A.2), or nothing for a codestream without HT code-blocks.
std::optional<uint16_t> compute_ccap15(const CodestreamParameters& parameters) {
  constexpr uint16_t kDeclared = 0x8000;
  constexpr uint16_t kRegionOfInterest = 0x1000;
  constexpr uint16_t kHeterogeneous = 0x0800;
  constexpr uint16_t kIrreversible = 0x0020;
  constexpr int kMaxHtRoiShift = 37;  // T.814 A.5
  bool has_ht = false;
  uint16_t flags = (parameters.tile_headers.empty() ? 0 : kHeterogeneous) |
                   (has_setting(parameters, &ComponentSettings::roi_shift) ? kRegionOfInterest : 0);
  int bit_planes = 0;
  const auto add_header = [&](const Header& header) {
    for (uint32_t component = 0; component < parameters.main_header.grid.components.size(); ++component) {
      const auto [style, quantization, roi_shift, sign_magnitude] =
          resolve_coding(parameters.main_header, header, component);
      has_ht = has_ht || (style->block_style & kHtBlocks) != 0;
      flags |= ((style->block_style & kHtBlocks) == 0 ? kDeclared : 0) | (style->is_reversible ? 0 : kIrreversible);
      if (roi_shift > kMaxHtRoiShift && (style->block_style & kHtBlocks) != 0) {
        fail(ErrorCode::unsupported, "the region of interest shift (RGN) is {} bit-planes; HTJ2K allows {}", roi_shift,
             kMaxHtRoiShift);
      }
      for (const uint16_t step : std::span(quantization->steps).first(quantization->step_count)) {
        bit_planes = std::max(bit_planes, quantization->guard_bits + (step >> 11) - 1 + roi_shift);
      }
    }
  };
  add_header(parameters.main_header);
  for (const auto& [index, header] : parameters.tile_headers) add_header(header);
  if (!has_ht) return std::nullopt;
  return flags | (bit_planes <= 27 ? std::max(bit_planes - 8, 0) : std::min(19 + ceil_div(bit_planes - 27, 4), 31));
}

void write_grid(const ReferenceGrid& grid, ByteWriter& writer) {
  for (const uint32_t field : {grid.x.image.end, grid.y.image.end, grid.x.image.begin, grid.y.image.begin,
                               grid.x.tile_size, grid.y.tile_size, grid.x.tile_origin, grid.y.tile_origin}) {
    writer.write_u32(field);
  }
  writer.write_u16(grid.components.size());
  for (const Component& component : grid.components) {
    writer.append(std::array{make_depth_field(component), component.subsampling_x, component.subsampling_y});
  }
}

bool has_precincts(const CodingStyle& style) {
  return std::ranges::any_of(std::span(style.precinct_sizes).first(style.level_count + 1U),
                             [](Log2Size size) { return size.x != 15 || size.y != 15; });
}

void write_coding_style(const CodingStyle& style, ByteWriter& writer) {
  writer.write_u8(style.level_count);
  writer.write_u8(style.block_size.x - 2U);
  writer.write_u8(style.block_size.y - 2U);
  writer.write_u8(style.block_style);
  writer.write_u8(style.is_reversible ? 1 : 0);
  if (!has_precincts(style)) return;
  for (const Log2Size size : std::span(style.precinct_sizes).first(style.level_count + 1U))
    writer.write_u8(size.y << 4 | size.x);
}

void write_quantization(const Quantization& quantization, bool reversible, ByteWriter& writer) {
  const auto steps = std::span(quantization.steps).first(quantization.step_count);
  const bool has_only_exponents = reversible && !quantization.is_derived &&
                                  std::ranges::all_of(steps, [](uint16_t step) { return step % 2048 == 0; });
  writer.write_u8(quantization.guard_bits << 5 |
                  (has_only_exponents ? 0 : 2 - static_cast<int>(quantization.is_derived)));
  for (const uint16_t step : steps) has_only_exponents ? writer.write_u8(step >> 8) : writer.write_u16(step);
}

void write_progression_changes(const CodestreamParameters& parameters, ByteWriter& writer) {
  const size_t index_bytes = parameters.main_header.grid.components.size() > 256 ? 2 : 1;
  for (const ProgressionVolume& volume : parameters.progression_changes) {
    writer.write_u8(volume.resolutions.begin);
    writer.write_uint(volume.components.begin, index_bytes);
    writer.write_u16(volume.layer_end);
    writer.write_u8(volume.resolutions.end);
    // A one-byte CEpoc of 0 means 256.
    writer.write_uint(index_bytes == 1 ? volume.components.end % 256 : volume.components.end, index_bytes);
    writer.write_u8(static_cast<uint8_t>(volume.order));
  }
}

void write_tlm(std::span<const TlmEntry> tile_parts, ByteWriter& writer) {
  constexpr size_t kEntriesPerSegment = (65535 - 4) / 6;
  // Each TLM entry has a 16-bit Ttlm and a 32-bit Ptlm.
  constexpr uint8_t kStlm = 0x60;
  if (tile_parts.size() > 256 * kEntriesPerSegment) {
    fail(ErrorCode::invalid_argument, "the codestream has {} tile-parts; TLM can list at most {}", tile_parts.size(),
         256 * kEntriesPerSegment);
  }
  for (size_t first = 0; first < tile_parts.size(); first += kEntriesPerSegment) {
    write_segment(writer, marker::kTlm, [&] {
      writer.write_u8(first / kEntriesPerSegment);
      writer.write_u8(kStlm);
      for (const TlmEntry part : tile_parts.subspan(first, std::min(kEntriesPerSegment, tile_parts.size() - first))) {
        writer.write_u16(part.tile_index);
        writer.write_u32(part.bytes);
      }
    });
  }
}

}  // namespace

void write_coding_segments(const CodestreamParameters& parameters, const Header& header, ByteWriter& writer) {
  const MainHeader& main_header = parameters.main_header;
  const size_t index_bytes = main_header.grid.components.size() > 256 ? 2 : 1;
  const auto write_nlt = [&](const ComponentSettings& settings, uint32_t index, const Component& component) {
    if (!settings.sign_magnitude) return;
    write_segment(writer, marker::kNlt, [&] {
      writer.write_u16(index);
      writer.write_u8(make_depth_field(component));
      writer.write_u8(*settings.sign_magnitude ? 3 : 0);
    });
  };
  if (header.tile_style) {
    write_segment(writer, marker::kCod, [&] {
      const TileStyle& tile = *header.tile_style;
      writer.write_u8((has_precincts(*header.defaults.style) ? 1 : 0) | (parameters.writes_sop ? 2 : 0) |
                      (tile.uses_eph ? 4 : 0));
      writer.write_u8(static_cast<uint8_t>(tile.order));
      writer.write_u16(tile.layer_count);
      writer.write_u8(tile.uses_mct ? 1 : 0);
      write_coding_style(*header.defaults.style, writer);
    });
  }
  if (header.defaults.quantization) {
    const bool reversible = (header.defaults.style ? header.defaults.style : main_header.defaults.style)->is_reversible;
    write_segment(writer, marker::kQcd, [&] { write_quantization(*header.defaults.quantization, reversible, writer); });
  }
  write_nlt(header.defaults, 0xFFFF, main_header.grid.components.front());
  for (const auto& entry : header.by_component) {
    const uint32_t component = entry.first;
    const ComponentSettings& component_settings = entry.second;
    const auto write_component_segment = [&](bool is_present, uint16_t code, const auto& write_body) {
      if (!is_present) return;
      write_segment(writer, code, [&] {
        writer.write_uint(component, index_bytes);
        write_body();
      });
    };
    write_component_segment(component_settings.style.has_value(), marker::kCoc, [&] {
      writer.write_u8(has_precincts(*component_settings.style) ? 1 : 0);
      write_coding_style(*component_settings.style, writer);
    });
    write_component_segment(component_settings.quantization.has_value(), marker::kQcc, [&] {
      write_quantization(*component_settings.quantization,
                         resolve_coding(main_header, header, component).style->is_reversible, writer);
    });
    write_component_segment(component_settings.roi_shift.has_value(), marker::kRgn,
                            [&] { writer.write_u16(*component_settings.roi_shift); });
    write_nlt(component_settings, component, main_header.grid.components[component]);
  }
}

void write_main_header(const CodestreamParameters& parameters, ByteWriter& writer) {
  const std::optional<uint16_t> capabilities = compute_ccap15(parameters);
  writer.write_u16(marker::kSoc);
  write_segment(writer, marker::kSiz, [&] {
    constexpr uint16_t kNonLinearityOfPart2 = 0x8200;
    writer.write_u16(parameters.profile | (capabilities ? 0x4000 : 0) |
                     (has_setting(parameters, &ComponentSettings::sign_magnitude) ? kNonLinearityOfPart2 : 0));
    write_grid(parameters.main_header.grid, writer);
  });
  if (capabilities) {
    write_segment(writer, marker::kCap, [&] {
      writer.write_u32(1U << (32 - 15));
      writer.write_u16(*capabilities);
    });
  }
  write_coding_segments(parameters, parameters.main_header, writer);
  if (!parameters.progression_changes.empty())
    write_segment(writer, marker::kPoc, [&] { write_progression_changes(parameters, writer); });
  if (parameters.comment.empty()) return;
  write_segment(writer, marker::kCom, [&] {
    constexpr uint16_t kLatinText = 1;
    writer.write_u16(kLatinText);
    writer.append(parameters.comment);
  });
}

void append_tile_part_lengths(std::span<const uint8_t> tiles, std::vector<TlmEntry>& tile_parts) {
  for (; !tiles.empty(); tiles = tiles.subspan(tile_parts.back().bytes))
    tile_parts.push_back({load_big_endian<uint16_t>(&tiles[4]), load_big_endian<uint32_t>(&tiles[6])});
}

FilePrefix::FilePrefix(std::vector<uint8_t> boxes, std::span<const uint8_t> main_header, size_t tlm_entry_count)
    : bytes_(std::move(boxes)), boxes_end_(bytes_.size()) {
  ByteWriter writer(bytes_);
  if (boxes_end_ != 0) {
    writer.write_u32(0);
    writer.append(std::string_view("jp2c"));
  }
  writer.append(main_header);
  tlm_offset_ = writer.size();
  write_tlm(std::vector<TlmEntry>(tlm_entry_count), writer);
}

void FilePrefix::patch_lengths(uint64_t tile_bytes, std::span<const TlmEntry> tile_parts) {
  ByteWriter writer(bytes_);
  // An LBox of 0 extends the box to the end of the file (T.800 I.4).
  const uint64_t length = writer.size() - boxes_end_ + tile_bytes + kEndOfCodestream.size();
  if (boxes_end_ != 0) writer.patch_uint(boxes_end_, length > UINT32_MAX ? 0 : length, 4);
  if (tlm_offset_ == writer.size()) return;
  bytes_.resize(tlm_offset_);
  write_tlm(tile_parts, writer);
}

}  // namespace subband::j2k
