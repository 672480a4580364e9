#include "transcode/output_metadata.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/fail.h"
#include "base/icc.h"
#include "base/text.h"
#include "codecs/j2k/codec.h"
#include "codecs/j2k/writer/boxes.h"
#include "codecs/j2k/writer/gdal_layout.h"
#include "codecs/jpeg/stray_bytes.h"
#include "codecs/registry.h"
#include "core/request.h"
#include "transcode/source_metadata.h"

namespace subband {
namespace {

constexpr std::string_view kOmissionPrefix = "left out: ";
constexpr std::string_view kNoBoxesNote = "a raw codestream has no ICC profile, metadata or opacity channel definition";

ColorSpace get_stored_color(const Info& info, Color color) {
  if (info.channels < 3 || (color != Color::rgb && color != Color::ycbcr)) return info.color;
  return color == Color::rgb ? ColorSpace::rgb : ColorSpace::ycbcr;
}

}  // namespace

bool is_omitted_metadata_note(std::string_view note) {
  return note.starts_with(kOmissionPrefix) || note == kNoBoxesNote;
}

bool requires_decoded_pixels(const Info& info, Color color, const TranscodeOptions& options) {
  if (j2k::is_jpeg2000(info.format) || options.format == Format::jxr || color == Color::stored ||
      (options.format == Format::j2k && options.container_has_color))
    return false;
  const ColorSpace space = get_stored_color(info, color);
  if (space == ColorSpace::ycbcr && !can_convert_ycbcr(info.channel_info)) return false;
  // The layouts that Pillow misreads are among those that GDAL cannot open.
  return !j2k::get_gdal_color_note(info.components, space).empty();
}

OutputMetadata::OutputMetadata(const Info& info, Color color, const TranscodeOptions& options,
                               std::vector<std::string>& notes)
    : options_(options), notes_(notes) {
  picture.color = get_stored_color(info, color);
  if (info.format == Format::jxr && picture.color == ColorSpace::ycbcr && !can_convert_ycbcr(info.channel_info)) {
    picture.color = ColorSpace::gray;
    notes_.emplace_back("sYCC cannot describe fixed-point YCbCr, so its channels become separate bands");
  }
  if (info.format == Format::jpeg && picture.color == ColorSpace::cmyk &&
      (options.format != Format::j2k || color != Color::stored))
    fail(ErrorCode::unsupported, "CMYK JPEG cannot be transcoded: readers would not invert its samples");
  picture.alpha = info.channel_info.back().alpha;
  // JPEG and JPEG XR readers ignore a profile for another color space, but JPH readers would apply it.
  const bool is_ycbcr = picture.color == ColorSpace::ycbcr;
  if (j2k::is_jpeg2000(info.format) ||
      get_profile_color_space(info.icc) == (is_ycbcr ? ColorSpace::rgb : picture.color)) {
    (is_ycbcr ? rgb_profile_ : picture.icc) = info.icc;
  } else if (!info.icc.empty()) {
    notes_.emplace_back(info.format == Format::jpeg
                            ? "the ICC profile is for another color space, and is left out of the color box"
                            : "the ICC profile is for another color space, and is left out");
  }
  picture.capture_resolution = info.capture_resolution;
  picture.display_resolution = info.display_resolution;
  picture.xml = info.xml;
  picture.uuids = info.uuids;
  for (const ComponentInfo& component : info.components) {
    picture.planes.push_back({.width = component.width,
                              .height = component.height,
                              .is_signed = component.is_signed,
                              .bits = component.bits,
                              .subsampling_x = component.subsampling_x,
                              .subsampling_y = component.subsampling_y});
  }
  const auto is_subsampled = [](const Samples& plane) { return plane.subsampling_x * plane.subsampling_y > 1; };
  if (!j2k::is_jpeg2000(info.format) && std::ranges::any_of(picture.planes, is_subsampled))
    notes_.emplace_back("chroma keeps its size, and JPEG 2000 readers upsample it differently: RGB differs a little");
  const std::string_view gdal_note = j2k::get_gdal_color_note(info.components, picture.color);
  if (!j2k::is_jpeg2000(info.format) && options.format != Format::j2k && !gdal_note.empty())
    notes_.emplace_back(gdal_note);
}

// Throws if the copy's metadata would exceed `limits.metadata_bytes`, since the copy could then not be read.
std::vector<uint8_t> OutputMetadata::write_source_bytes_box(std::span<const SourceRange> ranges) const {
  if (ranges.empty()) return {};
  const auto& profile = rgb_profile_.empty() ? picture.icc : rgb_profile_;
  std::vector<uint8_t> box;
  ByteWriter writer(box);
  j2k::write_uuid_box(make_source_bytes_box(ranges, picture.uuids, profile), writer);
  constexpr size_t kMaxBoxHeaderSize = 32;
  uint64_t metadata_bytes = box.size() + profile.size() + kMaxBoxHeaderSize;
  for (const UuidBox& uuid : picture.uuids) metadata_bytes += uuid.data.size() + kMaxBoxHeaderSize;
  for (const XmlBox& xml : picture.xml) metadata_bytes += xml.text.size() + xml.label.size() + kMaxBoxHeaderSize;
  if (metadata_bytes > options_.limits.metadata_bytes) {
    fail(ErrorCode::limit_exceeded,
         "the source has {} bytes of metadata and trailing data, and the limit `metadata_bytes` is {}", metadata_bytes,
         options_.limits.metadata_bytes);
  }
  return box;
}

void OutputMetadata::record_omissions(std::span<const std::string_view> kinds) {
  for (const std::string_view kind : kinds) {
    std::string note = format_text("{}{}", kOmissionPrefix, kind);
    if (std::ranges::find(notes_, note) == notes_.end()) notes_.push_back(std::move(note));
  }
}

void OutputMetadata::add_jpeg_segments(const jpeg::DecodeJob& job) {
  const auto segments = jpeg::split_segments(job.bytes);
  if (options_.format == Format::j2k) return record_omissions(get_metadata_kinds(segments));
  // An empty EXIF or XMP box is invalid, and the segment is in the source bytes box.
  std::erase_if(picture.uuids, [](const UuidBox& uuid) { return uuid.data.empty(); });
  if (auto iptc = make_iptc_box(segments)) picture.uuids.push_back(std::move(*iptc));
  source_bytes_box_ = write_source_bytes_box(get_metadata_ranges(segments));
}

void OutputMetadata::add_stray_bytes(const jpeg::DecodeJob& job, Bytes& output) {
  const auto segments = jpeg::split_segments_exactly(job);
  if (!segments) return;
  if (options_.format == Format::j2k) return record_omissions(get_metadata_kinds(*segments));
  const auto file = std::make_shared<std::vector<uint8_t>>();
  ByteWriter writer(*file);
  writer.append(output.data.first(source_bytes_offset_));
  writer.append(write_source_bytes_box(get_metadata_ranges(*segments)));
  writer.append(output.data.subspan(source_bytes_offset_ + source_bytes_box_.size()));
  output = {*file, file};
}

std::vector<uint8_t> OutputMetadata::make_boxes(const j2k::ReferenceGrid& grid, bool uses_mct) {
  const size_t component_count = grid.components.size();
  ColorSpace assumed_space =
      component_count == 3 || (component_count == 4 && uses_mct) ? ColorSpace::rgb : ColorSpace::unknown;
  if (component_count == 3 && j2k::has_subsampled_chroma(grid)) assumed_space = ColorSpace::ycbcr;
  std::vector<uint8_t> boxes;
  if (options_.format != Format::j2k) {
    if (picture.color == ColorSpace::unknown && j2k::has_subsampled_chroma(grid)) picture.color = ColorSpace::gray;
    ByteWriter writer(boxes);
    j2k::write_boxes(picture, grid, options_.format, writer, rgb_profile_);
    source_bytes_offset_ = boxes.size();
    writer.append(source_bytes_box_);
    return boxes;
  }
  // If readers assume no color space, they return the stored samples, which is correct for gray and RGB.
  const ColorSpace space = picture.color;
  const bool is_gray_or_rgb = space == ColorSpace::gray || space == ColorSpace::rgb;
  if (space != assumed_space && space != ColorSpace::unknown &&
      !(is_gray_or_rgb && assumed_space == ColorSpace::unknown) && !options_.container_has_color) {
    fail(ErrorCode::invalid_argument,
         "a raw codestream would not be read as {}: use the format jph, or set container_has_color", to_string(space));
  }
  if (!picture.icc.empty() || !rgb_profile_.empty() || !picture.xml.empty() || !picture.uuids.empty() ||
      picture.alpha != Alpha::none) {
    notes_.emplace_back(kNoBoxesNote);
  }
  return boxes;
}

std::vector<uint8_t> OutputMetadata::make_boxes_from_source(const Bytes& source, const j2k::FileHeaders& headers,
                                                            const j2k::MainHeader& main_header) {
  // An earlier transcoding may have stored a trailer both in the source bytes box and after the codestream.
  auto trailing_ranges = find_trailing_ranges(source, headers);
  if (!trailing_ranges.empty()) {
    for (const RecoveredRange& recovered : recover_source_bytes(*headers.info))
      std::erase_if(trailing_ranges,
                    [&](const SourceRange& range) { return std::ranges::equal(range.bytes, recovered.bytes); });
  }
  if (options_.format != Format::j2k) source_bytes_box_ = write_source_bytes_box(trailing_ranges);
  if (headers.info->format != Format::j2k && options_.format != Format::j2k) {
    const auto color = picture.color != headers.info->color ? std::optional(picture.color) : std::nullopt;
    auto boxes = j2k::copy_boxes(source.data, headers.container, options_.format, color);
    ByteWriter(boxes).append(source_bytes_box_);
    return boxes;
  }
  for (uint32_t channel = 0; channel < headers.container.mapping.size(); ++channel) {
    if (headers.container.get_channel_source(channel).component != channel && !options_.container_has_color) {
      fail(ErrorCode::invalid_argument,
           "a raw codestream would lose the order of the channels (channel {} is component {}): use the format jph, or "
           "set container_has_color",
           channel, headers.container.get_channel_source(channel).component);
    }
  }
  return make_boxes(main_header.grid, main_header.tile_style->uses_mct);
}

}  // namespace subband
