#include "codecs/jxr/codestream.h"

#include <algorithm>
#include <format>

#include "base/fail.h"
#include "base/text.h"
#include "codecs/jxr/state.h"
#include "core/request.h"

namespace subband::jxr {
namespace {

class HeaderReader {
 public:
  HeaderReader(RangeReader& range_reader, ByteInterval range, std::string_view name)
      : range_reader_(range_reader), start_offset_(range.begin), remaining_(range), name_(name) {}

  // Reads up to 32 bits.
  uint32_t read(uint32_t length) {
    for (; bit_count_ < length; bit_count_ += 8) {
      if (remaining_.begin >= remaining_.end) {
        fail(ErrorCode::truncated, "the JPEG XR {} at byte {} is truncated at byte {}", name_, start_offset_,
             remaining_.end);
      }
      buffer_ = (buffer_ << 8) | range_reader_.peek(remaining_.begin++, 1)[0];
    }
    bit_count_ -= length;
    return static_cast<uint32_t>((buffer_ >> bit_count_) & ((uint64_t{1} << length) - 1));
  }
  uint8_t read_u8(uint32_t length) { return static_cast<uint8_t>(read(length)); }
  bool read_flag() { return read(1) != 0; }
  void align() { bit_count_ = 0; }

  // VLW_ESC (T.832 8.2.4). Returns nothing for an escape code.
  std::optional<uint64_t> read_vlw_esc() {
    const uint32_t first = read(8);
    if (first < 0xFB) return (first << 8) | read(8);
    if (first > 0xFC) return std::nullopt;
    const uint64_t high = first == 0xFC ? read(32) : 0;
    return (high << 32) | read(32);
  }

  [[nodiscard]] uint64_t get_offset() const { return remaining_.begin; }

  // `reason` completes the sentence "the JPEG XR NAME at byte N ...".
  template <ErrorCode kCode = ErrorCode::invalid_data, class... Args>
  void require(bool condition, std::format_string<Args&...> reason, Args... args) const {
    if (!condition) fail(kCode, "the JPEG XR {} at byte {} {}", name_, start_offset_, format_text(reason, args...));
  }

 private:
  RangeReader& range_reader_;
  uint64_t start_offset_;
  ByteInterval remaining_;
  std::string_view name_;
  uint64_t buffer_ = 0;
  uint32_t bit_count_ = 0;
};

std::vector<uint32_t> read_tile_boundaries(HeaderReader& reader, uint32_t tile_count, bool is_short) {
  std::vector<uint32_t> boundaries{0};
  while (boundaries.size() < tile_count) boundaries.push_back(boundaries.back() + reader.read(is_short ? 8 : 16));
  return boundaries;
}

void finish_tile_boundaries(const HeaderReader& reader, std::vector<uint32_t>& boundaries, uint64_t pixels) {
  reader.require<ErrorCode::unsupported>(
      pixels < INT32_MAX, "has a width or height of {} with margins; at most {} is supported", pixels, INT32_MAX - 1);
  boundaries.push_back(static_cast<uint32_t>(ceil_div<uint64_t>(pixels, 16)));
  const auto invalid = std::ranges::adjacent_find(boundaries, std::greater_equal());
  reader.require(invalid == boundaries.end(),
                 "has a TILE_WIDTH_IN_MB or TILE_HEIGHT_IN_MB that makes tile column or row {} empty or exceeds the "
                 "image's {} macroblocks",
                 invalid - boundaries.begin(), boundaries.back());
}

// Parses the fields that depend on INTERNAL_CLR_FMT: the chroma centering or the component count.
void read_color_format_fields(HeaderReader& reader, Coding& coding, PlaneCoding& plane) {
  const auto read_centering = [&](bool is_present) {
    const uint8_t value = reader.read_u8(4) % 8;
    return is_present && value <= 4 ? value : uint8_t{0};
  };
  plane.component_count = plane.color_format == InternalColorFormat::yuvk ? 4 : 1;
  if (plane.is_yuv()) {
    plane.component_count = 3;
    coding.centering_x = read_centering(plane.is_subsampled());
    coding.centering_y = read_centering(plane.color_format == InternalColorFormat::yuv420);
  } else if (plane.color_format == InternalColorFormat::n_components) {
    plane.component_count = 1 + reader.read_u8(4);
    const uint32_t extension = reader.read(plane.component_count == kMaxComponents ? 12 : 4);
    reader.require<ErrorCode::unsupported>(plane.component_count < kMaxComponents || extension == 0,
                                           "has {} components; at most {} are supported", kMaxComponents + extension,
                                           kMaxComponents);
  } else {
    reader.require(plane.color_format == InternalColorFormat::y_only || plane.has_chroma(),
                   "has the reserved INTERNAL_CLR_FMT {}; expected 0 to 4, or 6", static_cast<int>(plane.color_format));
  }
}

// IMAGE_PLANE_HEADER (T.832 8.4).
void read_plane_header(HeaderReader& reader, Codestream& stream) {
  Coding& coding = stream.coding;
  SampleCoding& sample_coding = stream.sample_codings[coding.plane_count];
  PlaneCoding& plane = coding.planes[coding.plane_count++];
  plane.color_format = static_cast<InternalColorFormat>(reader.read(3));
  plane.is_scaled = reader.read_flag();
  const uint32_t bands_present = reader.read(4);
  reader.require(bands_present < kBandCount, "has the reserved BANDS_PRESENT {}; expected 0 to 3", bands_present);
  plane.band_count = static_cast<uint8_t>(kBandCount - bands_present);
  reader.require(coding.plane_count == 1 || (plane.color_format == InternalColorFormat::y_only &&
                                             plane.band_count <= coding.planes[0].band_count),
                 "has an alpha plane with INTERNAL_CLR_FMT {} and {} bands; expected 0 (YONLY) and at most {}",
                 static_cast<int>(plane.color_format), plane.band_count, coding.planes[0].band_count);
  read_color_format_fields(reader, coding, plane);
  plane.first_component = coding.component_count;
  coding.component_count += plane.component_count;

  if (stream.depth == OutputBitDepth::uint16 || stream.depth == OutputBitDepth::int16 ||
      stream.depth == OutputBitDepth::int32) {
    sample_coding.shift = reader.read_u8(8);
    reader.require(sample_coding.shift < 32, "has SHIFT_BITS {}; expected 0 to 31", sample_coding.shift);
  } else if (stream.depth == OutputBitDepth::float32) {
    sample_coding.mantissa_bits = reader.read_u8(8);
    sample_coding.exponent_bias = static_cast<int8_t>(reader.read(8));
    reader.require(sample_coding.mantissa_bits <= 23, "has LEN_MANTISSA {}; expected 0 to 23",
                   sample_coding.mantissa_bits);
  }
  for (uint32_t band = kDc; band < std::min<uint32_t>(plane.band_count, kFlexbits); ++band) {
    plane.is_uniform[band] = reader.read(band == kDc ? 1 : 2) % 2 != 0;
    const auto read = [&](uint32_t length) { return reader.read(length); };
    reader.require(!plane.is_uniform[band] || read_quantizers(read, plane.component_count, plane.quantizers[band]),
                   "has the reserved COMPONENT_MODE 3; expected 0 to 2");
  }
  reader.align();
}

// Accepts the combinations in T.832 Tables 176 and 183, and a few others that are unambiguous.
bool is_output_format_supported(const Codestream& stream) {
  const PlaneCoding& plane = stream.coding.planes[0];
  if (stream.depth == OutputBitDepth::uint565 && stream.color_format != OutputColorFormat::rgb) return false;
  switch (stream.color_format) {
    case OutputColorFormat::y_only: return plane.component_count == 1;
    case OutputColorFormat::yuv420: return plane.color_format == InternalColorFormat::yuv420;
    case OutputColorFormat::yuv422: return plane.color_format == InternalColorFormat::yuv422;
    case OutputColorFormat::yuv444:
    case OutputColorFormat::rgb: return plane.is_yuv() || plane.color_format == InternalColorFormat::y_only;
    case OutputColorFormat::rgbe: return plane.is_yuv() && stream.depth == OutputBitDepth::uint8;
    case OutputColorFormat::cmyk:
    case OutputColorFormat::cmyk_direct: return plane.color_format == InternalColorFormat::yuvk;
    case OutputColorFormat::n_components: return !plane.is_subsampled();
  }
  return false;
}

}  // namespace

Codestream::Codestream(RangeReader& range_reader, ByteInterval range, const Limits& limits) : range(range) {
  HeaderReader reader(range_reader, range, "image header");
  for (const char character : kCodestreamSignature)
    reader.require(reader.read_u8(8) == static_cast<uint8_t>(character), "does not start with GDI_SIGNATURE (WMPHOTO)");
  const uint32_t version = reader.read(4);
  reader.require<ErrorCode::unsupported>(version == 1, "has version (RESERVED_B) {}; only 1 is supported", version);
  has_hard_tiles = reader.read_flag();
  coding.uses_hd_photo_filters = reader.read(3) == 0 && !has_hard_tiles;
  const bool is_tiled = reader.read_flag();
  coding.is_frequency_mode = reader.read_flag();
  orientation = reader.read(3);
  has_index_table = reader.read_flag();
  coding.overlap_mode = reader.read_u8(2);
  reader.require(coding.overlap_mode < 3, "has the reserved OVERLAP_MODE {}; expected 0 to 2", coding.overlap_mode);
  const bool is_short = reader.read_flag();
  reader.read_flag();  // LONG_WORD_FLAG is ignored, because this decoder always uses 32-bit arithmetic.
  const bool has_window = reader.read_flag();
  coding.trims_flexbits = reader.read_flag();
  reader.read_flag();
  is_red_first = reader.read_flag();
  is_premultiplied = reader.read_flag();
  const bool has_alpha = reader.read_flag();
  color_format = static_cast<OutputColorFormat>(reader.read(4));
  const uint32_t depth_code = reader.read(4);
  reader.require(depth_code != 5 && (depth_code <= 10 || depth_code == 15),
                 "has the reserved OUTPUT_BITDEPTH {}; expected 0 to 4, 6 to 10, or 15", depth_code);
  depth = static_cast<OutputBitDepth>(depth_code);

  const uint64_t wide_width = uint64_t{1} + reader.read(is_short ? 16 : 32);
  const uint64_t wide_height = uint64_t{1} + reader.read(is_short ? 16 : 32);
  const uint32_t tile_columns = 1 + reader.read(is_tiled ? 12 : 0);
  const uint32_t tile_rows = 1 + reader.read(is_tiled ? 12 : 0);
  tile_boundaries_x = read_tile_boundaries(reader, tile_columns, is_short);
  tile_boundaries_y = read_tile_boundaries(reader, tile_rows, is_short);
  const uint32_t margin_bits = has_window ? 6 : 0;
  const uint32_t top = reader.read(margin_bits);
  const uint32_t left = reader.read(margin_bits);
  finish_tile_boundaries(reader, tile_boundaries_y, top + wide_height + reader.read(margin_bits));
  finish_tile_boundaries(reader, tile_boundaries_x, left + wide_width + reader.read(margin_bits));
  width = static_cast<uint32_t>(wide_width);
  height = static_cast<uint32_t>(wide_height);
  coding.window = {{left, left + width}, {top, top + height}};

  read_plane_header(reader, *this);
  if (has_alpha) read_plane_header(reader, *this);
  index_offset = reader.get_offset();
  reader.require(is_output_format_supported(*this),
                 "has OUTPUT_CLR_FMT {} and OUTPUT_BITDEPTH {}, which are incompatible with INTERNAL_CLR_FMT {}",
                 static_cast<int>(color_format), depth_code, static_cast<int>(coding.planes[0].color_format));
  const uint32_t packet_count = tile_columns * tile_rows * get_packets_per_tile();
  reader.require(has_index_table || packet_count == 1,
                 "has INDEX_TABLE_PRESENT_FLAG 0, but {} tile packets require an index table", packet_count);
  check_image_size(width, height, coding.component_count, uint64_t{tile_columns} * tile_rows, limits);
}

uint32_t Codestream::get_color_channel_count() const {
  if (color_format == OutputColorFormat::rgbe) return 4;
  return color_format == OutputColorFormat::rgb || color_format == OutputColorFormat::yuv444
             ? 3
             : coding.planes[0].component_count;
}

std::vector<ByteInterval> Codestream::read_index_table(RangeReader& range_reader) const {
  constexpr uint64_t kMaxOffset = uint64_t{1} << 62;
  constexpr uint64_t kOmitted = UINT64_MAX;
  HeaderReader reader(range_reader, {index_offset, range.end}, "index table");
  std::vector<uint64_t> offsets;
  if (has_index_table) {
    const uint32_t start_code = reader.read(16);
    reader.require(start_code == 1, "has INDEX_TABLE_STARTCODE {}; expected 1", start_code);
    while (offsets.size() < (tile_boundaries_x.size() - 1) * (tile_boundaries_y.size() - 1) * get_packets_per_tile()) {
      const std::optional<uint64_t> offset = reader.read_vlw_esc();
      offsets.push_back(!offset && offsets.size() % get_packets_per_tile() == kFlexbits
                            ? kOmitted
                            : std::min(offset.value_or(0), kMaxOffset));
    }
  }
  if (offsets.size() <= 1) offsets = {0};
  const uint64_t subsequent_bytes = std::min(reader.read_vlw_esc().value_or(0), kMaxOffset);
  const uint64_t base = reader.get_offset() + subsequent_bytes;

  std::vector<uint64_t> sorted = offsets;
  std::ranges::sort(sorted);
  std::vector<ByteInterval> packets;
  packets.reserve(offsets.size());
  // T.832 allows tiles to share a packet, but each tile decodes it again, so the total size must be bounded.
  const uint64_t max_bytes = (uint64_t{1} << 20) + (8 * range.size());
  uint64_t bytes = 0;
  for (const uint64_t offset : offsets) {
    const auto next = std::ranges::upper_bound(sorted, offset);
    const uint64_t end = next == sorted.end() || *next == kOmitted ? range.end : std::min(base + *next, range.end);
    packets.push_back(offset == kOmitted ? ByteInterval{} : ByteInterval{base + offset, std::max(base + offset, end)});
    bytes += packets.back().size();
    reader.require<ErrorCode::limit_exceeded>(
        bytes <= max_bytes,
        "has tiles that share packets, with {} or more bytes in total; the limit for this codestream is {}", bytes,
        max_bytes);
  }
  return packets;
}

}  // namespace subband::jxr
