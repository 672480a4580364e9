#include "codecs/j2k/writer/boxes.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "base/fail.h"
#include "base/icc.h"
#include "codecs/j2k/container/file_headers.h"
#include "codecs/j2k/writer/parameters.h"

namespace subband::j2k {
namespace {

using std::literals::operator""sv;

void write_box(ByteWriter& writer, std::string_view type, const auto& write_contents) {
  const size_t start = writer.size();
  writer.write_u32(0);
  writer.append(type);
  write_contents();
  if (writer.size() - start > UINT32_MAX)
    fail(ErrorCode::limit_exceeded, "the `{}` box would have {} bytes; the limit is {}", type, writer.size() - start,
         UINT32_MAX);
  writer.patch_uint(start, writer.size() - start, 4);
}

size_t get_color_channel_count(ColorSpace space) {
  if (space == ColorSpace::cmyk) return 4;
  return space == ColorSpace::gray || space == ColorSpace::unknown ? 1 : 3;
}

// JP2 does not allow CMYK, CIELab or unrestricted ICC profiles, and JPH allows the first two only as profiles. They are
// written as in T.801 M.11.7.2, which common readers accept.
void write_color_box(std::span<const uint8_t> icc, ColorSpace space, ByteWriter& writer) {
  write_box(writer, "colr", [&] {
    if (!icc.empty()) {
      writer.write_u8(is_restricted_profile(icc) ? 2 : 3);
      writer.write_u16(0);
      return writer.append(icc);
    }
    constexpr std::array<uint8_t, 6> kCodes{17, 17, 16, 18, 12, 14};
    writer.write_u8(1);
    writer.write_u16(0);
    writer.write_u32(kCodes.at(static_cast<size_t>(space)));
  });
}

void write_channel_definitions(size_t channel_count, size_t color_count, Alpha alpha, ByteWriter& writer) {
  constexpr uint16_t kUnspecified = 0xFFFF;
  write_box(writer, "cdef", [&] {
    writer.write_u16(channel_count);
    for (size_t channel = 0; channel < channel_count; ++channel) {
      const bool is_alpha = alpha != Alpha::none && channel + 1 == channel_count;
      writer.write_u16(channel);
      if (is_alpha) {
        writer.write_u16(alpha == Alpha::straight ? 1 : 2);
        writer.write_u16(0);
      } else {
        writer.write_u16(channel < color_count ? 0 : kUnspecified);
        writer.write_u16(channel < color_count ? channel + 1 : kUnspecified);
      }
    }
  });
}

// Writes a `resc` or `resd` box. Each value is numerator / denominator * 10^exponent, in pixels per meter.
void write_density(std::string_view type, const std::optional<PixelDensity>& density, ByteWriter& writer) {
  if (!density) return;
  write_box(writer, type, [&] {
    std::array<int, 2> exponents{};
    for (size_t axis = 0; const double value : {density->y, density->x}) {
      if (!(value > 1e-100 && value < 1e100)) {
        fail(ErrorCode::invalid_argument, "{}_resolution is {}; expected between 1e-100 and 1e100",
             type == "resc" ? "capture" : "display", value);
      }
      // A denominator of 254 represents an integer number of dots per inch exactly.
      const double dots_per_inch = value * 0.0254;
      const bool is_integer_dpi = dots_per_inch >= 1 && dots_per_inch < 65535 &&
                                  std::abs(dots_per_inch - std::round(dots_per_inch)) < 1e-9 * dots_per_inch;
      const int exponent = is_integer_dpi ? 4 : static_cast<int>(std::ceil(std::log10(value / 65535)));
      writer.write_u16(std::lround(is_integer_dpi ? dots_per_inch : value / std::pow(10.0, exponent)));
      writer.write_u16(is_integer_dpi ? 254 : 1);
      exponents.at(axis++) = exponent;
    }
    for (const int exponent : exponents) writer.write_u8(static_cast<uint8_t>(exponent));
  });
}

void write_header_box(const Picture& picture, const ReferenceGrid& grid, std::span<const uint8_t> rgb_profile,
                      ByteWriter& writer) {
  const ColorSpace space = resolve_color_space(picture, grid);
  const size_t channel_count = grid.components.size();
  const uint8_t depth = make_depth_field(grid.components.front());
  const bool is_uniform =
      std::ranges::all_of(grid.components, [&](Component c) { return make_depth_field(c) == depth; });
  write_box(writer, "ihdr", [&] {
    constexpr uint8_t kJpeg2000 = 7;
    writer.write_u32(grid.y.image.size());
    writer.write_u32(grid.x.image.size());
    writer.write_u16(channel_count);
    writer.write_u8(is_uniform ? depth : 0xFF);
    writer.write_u8(kJpeg2000);
    writer.write_u8(space == ColorSpace::unknown && picture.icc.empty() ? 1 : 0);
    writer.write_u8(0);
  });
  if (!is_uniform) {
    write_box(writer, "bpcc", [&] {
      for (const Component& component : grid.components) writer.write_u8(make_depth_field(component));
    });
  }
  write_color_box(picture.icc, space, writer);
  // Readers use the first color specification, so the RGB profile comes second.
  if (!rgb_profile.empty()) write_color_box(rgb_profile, ColorSpace::rgb, writer);
  if (channel_count != get_color_channel_count(space))
    write_channel_definitions(channel_count, get_color_channel_count(space), picture.alpha, writer);
  if (!picture.capture_resolution && !picture.display_resolution) return;
  write_box(writer, "res ", [&] {
    write_density("resc", picture.capture_resolution, writer);
    write_density("resd", picture.display_resolution, writer);
  });
}

void write_signature(Format format, ByteWriter& writer) {
  const std::string_view brand = format == Format::jph ? "jph " : "jp2 ";
  write_box(writer, "jP  ", [&] { writer.append("\r\n\x87\n"sv); });
  write_box(writer, "ftyp", [&] {
    writer.append(brand);
    writer.write_u32(0);
    writer.append(brand);
  });
}

// The boxes of a parsed file, with corrected lengths.
class SourceBoxes {
 public:
  SourceBoxes(std::span<const uint8_t> file, const Container& container) : file_(file), container_(container) {}

  // The list ends at the first incomplete box.
  [[nodiscard]] std::vector<BoxHeader> list_boxes(ByteInterval remaining) const {
    const Input input(Bytes{file_, nullptr});
    RangeReader range_reader(input);
    const auto& corrected_boxes = container_.corrected_boxes;
    std::vector<BoxHeader> boxes;
    for (;; remaining.begin = boxes.back().contents.end) {
      const auto corrected = std::ranges::lower_bound(corrected_boxes, remaining.begin, {}, &BoxHeader::offset);
      const bool is_corrected =
          remaining.size() != 0 && corrected != corrected_boxes.end() && corrected->offset == remaining.begin;
      const auto box = is_corrected ? *corrected : read_box_header(range_reader, remaining);
      if (!box || box->missing_bytes != 0) return boxes;
      boxes.push_back(*box);
    }
  }

  // Index boxes and the reader requirements box are omitted, because their offsets and coder flags would be stale.
  [[nodiscard]] std::vector<BoxHeader> list_top_level() const {
    constexpr std::array kOmittedTypes{make_fourcc("jP  "), make_fourcc("ftyp"), make_fourcc("rreq"),
                                       make_fourcc("iptr"), make_fourcc("fidx"), make_fourcc("cidx")};
    const uint64_t codestream_begin = container_.codestream.begin;
    auto boxes = list_boxes({0, codestream_begin != 0 ? container_.boxes_end : 0});
    std::erase_if(boxes, [&](const BoxHeader& box) {
      return box.contents.begin == codestream_begin || std::ranges::count(kOmittedTypes, box.type) != 0;
    });
    return boxes;
  }

  // Only the JP2 header box and its resolution box can have corrected children, which bounds the recursion.
  [[nodiscard]] std::vector<BoxHeader> list_children(const BoxHeader& box, size_t depth) const {
    if (depth > 1 || box.type != (depth == 0 ? make_fourcc("jp2h") : make_fourcc("res "))) return {};
    return list_boxes(box.contents);
  }

  [[nodiscard]] std::span<const uint8_t> get_contents(const BoxHeader& box) const {
    return file_.subspan(box.contents.begin, box.contents.size());
  }

  void copy_box(const BoxHeader& box, size_t depth, std::optional<ColorSpace> color, ByteWriter& writer) const {
    const auto children = list_children(box, depth);
    write_box(writer, {reinterpret_cast<const char*>(&file_[box.offset + 4]), 4}, [&] {
      if (children.empty()) return writer.append(get_contents(box));
      for (const BoxHeader& child : children) {
        if (!color || child.type != make_fourcc("colr")) copy_box(child, depth + 1, std::nullopt, writer);
      }
      if (color) replace_color(children, *color, writer);
    });
  }

 private:
  // An RGB ICC profile is preserved. It follows a YCbCr specification, and replaces an enumerated RGB one.
  void replace_color(std::span<const BoxHeader> header, ColorSpace color, ByteWriter& writer) const {
    std::span<const uint8_t> profile;
    for (const BoxHeader& box : header) {
      const auto contents = get_contents(box);
      if (box.type == make_fourcc("colr") && profile.empty() && contents.size() > 3 &&
          get_profile_color_space(contents.subspan(3)) == ColorSpace::rgb) {
        profile = contents.subspan(3);
      }
    }
    if (color == ColorSpace::ycbcr || profile.empty()) write_color_box({}, color, writer);
    if (!profile.empty()) write_color_box(profile, color, writer);
  }

  std::span<const uint8_t> file_;
  const Container& container_;
};

}  // namespace

ColorSpace resolve_color_space(const Picture& picture, const ReferenceGrid& grid) {
  const size_t channel_count = grid.components.size() - (picture.alpha != Alpha::none ? 1 : 0);
  ColorSpace space = picture.color != ColorSpace::unknown ? picture.color : get_profile_color_space(picture.icc);
  if (space == ColorSpace::unknown && channel_count <= 4) {
    space = channel_count < 3 ? ColorSpace::gray : ColorSpace::rgb;
    if (has_subsampled_chroma(grid)) space = ColorSpace::ycbcr;
  }
  if (channel_count < get_color_channel_count(space)) {
    fail(ErrorCode::invalid_argument, "color {} requires {} channels, but the image has {} without alpha",
         to_string(space), get_color_channel_count(space), channel_count);
  }
  if (contradicts_profile(picture.icc, space)) {
    fail(ErrorCode::invalid_argument, "color {} is incompatible with the ICC profile in icc", to_string(space));
  }
  return space;
}

std::vector<uint8_t> copy_boxes(std::span<const uint8_t> file, const Container& container, Format format,
                                std::optional<ColorSpace> color) {
  const SourceBoxes source(file, container);
  std::vector<uint8_t> boxes;
  ByteWriter writer(boxes);
  write_signature(format, writer);
  for (const BoxHeader& box : source.list_top_level()) {
    if (box.type == make_fourcc("jp2c"))
      fail(ErrorCode::unsupported,
           "a file with several codestreams cannot be transcoded: the codestream box at byte {} would be lost",
           box.offset);
    source.copy_box(box, 0, color, writer);
  }
  return boxes;
}

std::vector<BoxHeader> list_copied_boxes(std::span<const uint8_t> file, const Container& container) {
  const SourceBoxes source(file, container);
  std::vector<BoxHeader> boxes;
  for (const BoxHeader& box : source.list_top_level()) {
    boxes.push_back(box);
    for (const BoxHeader& child : source.list_children(box, 0)) {
      boxes.push_back(child);
      for (const BoxHeader& grandchild : source.list_children(child, 1)) boxes.push_back(grandchild);
    }
  }
  return boxes;
}

void write_uuid_box(const UuidBox& uuid, ByteWriter& writer) {
  write_box(writer, "uuid", [&] {
    writer.append(uuid.id);
    writer.append(uuid.data);
  });
}

void write_boxes(const Picture& picture, const ReferenceGrid& grid, Format format, ByteWriter& writer,
                 std::span<const uint8_t> rgb_profile) {
  write_signature(format, writer);
  write_box(writer, "jp2h", [&] { write_header_box(picture, grid, rgb_profile, writer); });
  for (const XmlBox& xml : picture.xml) write_box(writer, "xml ", [&] { writer.append(xml.text); });
  for (const UuidBox& uuid : picture.uuids) write_uuid_box(uuid, writer);
}

}  // namespace subband::j2k
