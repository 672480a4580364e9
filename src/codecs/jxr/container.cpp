#include "codecs/jxr/container.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "base/text.h"

namespace subband::jxr {
namespace {

// FIELD_TAG values (T.832 Table A.4).
enum Tag : uint16_t {
  kIccProfile = 0x8773,
  kPixelFormat = 0xBC01,
  kOrientation = 0xBC02,
  kWidth = 0xBC80,
  kHeight = 0xBC81,
  kWidthResolution = 0xBC82,
  kHeightResolution = 0xBC83,
  kImageOffset = 0xBCC0,
  kImageBytes = 0xBCC1,
  kAlphaOffset = 0xBCC2,
  kAlphaBytes = 0xBCC3,
};

enum Type : uint8_t { kByte = 1, kShort = 3, kLong = 4 };

constexpr size_t kEntryBytes = 12;

// All PIXEL_FORMAT GUIDs (T.832 Table A.6) share these 15 bytes and differ in the last one.
constexpr std::array<uint8_t, 15> kFormatPrefix = {0x24, 0xC3, 0xDD, 0x6F, 0x03, 0x4E, 0xFE, 0x4B,
                                                   0xB1, 0x85, 0x3D, 0x77, 0x76, 0x8D, 0xC9};

struct PixelFormat {
  OutputColorFormat color_format;
  OutputBitDepth depth;
  // The last byte of the GUID, or 0 if the format does not exist. For `n_components`, it is that of three components.
  uint8_t opaque;
  uint8_t with_alpha = 0;
  uint8_t premultiplied = 0;
};

constexpr PixelFormat kPixelFormats[] = {
    {OutputColorFormat::rgb, OutputBitDepth::uint8, 0x0D, 0x0F, 0x10},
    {OutputColorFormat::rgb, OutputBitDepth::uint16, 0x15, 0x16, 0x17},
    {OutputColorFormat::rgb, OutputBitDepth::int16, 0x12, 0x1D},
    {OutputColorFormat::rgb, OutputBitDepth::float16, 0x3B, 0x3A},
    {OutputColorFormat::rgb, OutputBitDepth::int32, 0x18, 0x1E},
    {OutputColorFormat::rgb, OutputBitDepth::float32, 0x1B, 0x19, 0x1A},
    {OutputColorFormat::rgb, OutputBitDepth::uint5, 0x09},
    {OutputColorFormat::rgb, OutputBitDepth::uint565, 0x0A},
    {OutputColorFormat::rgb, OutputBitDepth::uint10, 0x14},
    {OutputColorFormat::rgbe, OutputBitDepth::uint8, 0x3D},
    {OutputColorFormat::y_only, OutputBitDepth::uint8, 0x08},
    {OutputColorFormat::y_only, OutputBitDepth::uint16, 0x0B},
    {OutputColorFormat::y_only, OutputBitDepth::int16, 0x13},
    {OutputColorFormat::y_only, OutputBitDepth::float16, 0x3E},
    {OutputColorFormat::y_only, OutputBitDepth::int32, 0x3F},
    {OutputColorFormat::y_only, OutputBitDepth::float32, 0x11},
    {OutputColorFormat::y_only, OutputBitDepth::white_is_1, 0x05},
    {OutputColorFormat::y_only, OutputBitDepth::black_is_1, 0x05},
    {OutputColorFormat::cmyk, OutputBitDepth::uint8, 0x1C, 0x2C},
    {OutputColorFormat::cmyk, OutputBitDepth::uint16, 0x1F, 0x2D},
    {OutputColorFormat::cmyk_direct, OutputBitDepth::uint8, 0x54, 0x56},
    {OutputColorFormat::cmyk_direct, OutputBitDepth::uint16, 0x55, 0x43},
    {OutputColorFormat::n_components, OutputBitDepth::uint8, 0x20, 0x2E},
    {OutputColorFormat::n_components, OutputBitDepth::uint16, 0x26, 0x34},
    {OutputColorFormat::yuv420, OutputBitDepth::uint8, 0x44, 0x4C},
    {OutputColorFormat::yuv422, OutputBitDepth::uint8, 0x45, 0x4D},
    {OutputColorFormat::yuv422, OutputBitDepth::uint10, 0x46, 0x4E},
    {OutputColorFormat::yuv422, OutputBitDepth::uint16, 0x47, 0x4F},
    {OutputColorFormat::yuv444, OutputBitDepth::uint8, 0x48, 0x50},
    {OutputColorFormat::yuv444, OutputBitDepth::uint10, 0x49, 0x51},
    {OutputColorFormat::yuv444, OutputBitDepth::uint16, 0x4A, 0x52},
    {OutputColorFormat::yuv444, OutputBitDepth::int16, 0x4B, 0x53},
};

uint32_t load_little_endian(const uint8_t* bytes, size_t count) {
  uint32_t value = 0;
  while (count-- > 0) value = (value << 8) | bytes[count];
  return value;
}

class ImageFileDirectory {
 public:
  ImageFileDirectory(RangeReader& range_reader, uint64_t size) : range_reader_(range_reader), file_size_(size) {
    offset_ = load_little_endian(read_bytes(0, 8, "file header").data() + 4, 4);
    const uint32_t count = load_little_endian(read_bytes(offset_, 2, "directory").data(), 2);
    const std::span<const uint8_t> entries = read_bytes(offset_ + 2, count * kEntryBytes, "directory");
    link_offset_ = offset_ + 2 + entries.size();
    for (size_t entry_offset = 0; entry_offset < entries.size(); entry_offset += kEntryBytes) {
      const auto load_field = [&](size_t offset, size_t bytes) {
        return load_little_endian(&entries[entry_offset + offset], bytes);
      };
      entries_.try_emplace(load_field(0, 2),
                           Entry{load_field(2, 2), load_field(4, 4), load_field(8, 4), offset_ + 2 + entry_offset + 8});
    }
  }

  // Returns an integer value, or the bit pattern of a float.
  [[nodiscard]] std::optional<uint32_t> get_scalar(Tag tag) const {
    const auto entry_iterator = entries_.find(tag);
    if (entry_iterator == entries_.end()) return std::nullopt;
    const Entry& entry = entry_iterator->second;
    return entry.type == kByte ? entry.value & 0xFF : (entry.type == kShort ? entry.value & 0xFFFF : entry.value);
  }

  // Returns an empty range if `tag` is absent.
  [[nodiscard]] ByteInterval get_array_range(Tag tag) const {
    const auto entry_iterator = entries_.find(tag);
    if (entry_iterator == entries_.end()) return {};
    const Entry& entry = entry_iterator->second;
    const uint64_t begin = entry.count <= 4 ? entry.value_offset : entry.value;
    return {begin, begin + entry.count};
  }

  std::span<const uint8_t> read_bytes(uint64_t offset, uint64_t count, std::string_view name) {
    if (offset + count > file_size_) {
      fail(ErrorCode::truncated, "the JPEG XR {} at byte {} is truncated at byte {}; expected {} bytes", name, offset,
           file_size_, count);
    }
    return count == 0 ? std::span<const uint8_t>() : range_reader_.peek(offset, count).first(count);
  }

  [[nodiscard]] uint64_t get_offset() const { return offset_; }
  // Returns the offset of the field that points to the next IFD.
  [[nodiscard]] uint64_t get_link_offset() const { return link_offset_; }

  [[nodiscard]] bool has_metadata() const {
    // The tags from kPixelFormat to kLastImageTag describe the coded image.
    constexpr uint32_t kLastImageTag = 0xBCC5;
    constexpr uint32_t kColorSpace = 0xA001;
    constexpr uint32_t kPadding = 0xEA1C;
    return std::ranges::any_of(entries_, [](const auto& entry) {
      const uint32_t tag = entry.first;
      return (tag < kPixelFormat || tag > kLastImageTag) && tag != kIccProfile && tag != kColorSpace && tag != kPadding;
    });
  }

 private:
  struct Entry {
    uint32_t type;
    uint32_t count;
    uint32_t value;
    uint64_t value_offset;
  };

  RangeReader& range_reader_;
  uint64_t file_size_;
  uint64_t offset_;
  uint64_t link_offset_;
  std::map<uint32_t, Entry> entries_;
};

std::optional<PixelDensity> read_resolution(const ImageFileDirectory& directory) {
  constexpr double kMetersPerInch = 0.0254;
  const auto read_density = [&](Tag tag) {
    return std::bit_cast<float>(directory.get_scalar(tag).value_or(0)) / kMetersPerInch;
  };
  const PixelDensity density{read_density(kWidthResolution), read_density(kHeightResolution)};
  if (density.x > 0 && density.y > 0 && std::isfinite(density.x + density.y)) return density;
  return std::nullopt;
}

uint8_t get_pixel_format_code(const Codestream& stream) {
  const uint32_t extra_channels =
      stream.color_format == OutputColorFormat::n_components ? stream.get_color_channel_count() - 3 : 0;
  for (const PixelFormat& format : kPixelFormats) {
    const uint8_t with_alpha = stream.is_premultiplied ? format.premultiplied : format.with_alpha;
    const uint8_t code = stream.coding.plane_count == 1 ? format.opaque : with_alpha;
    if (format.color_format == stream.color_format && format.depth == stream.depth && code != 0 && extra_channels <= 5)
      return code + extra_channels;
  }
  fail(ErrorCode::unsupported,
       "no JPEG XR PIXEL_FORMAT matches OUTPUT_CLR_FMT {} and OUTPUT_BITDEPTH {} with {} color channels and {} image "
       "planes",
       static_cast<int>(stream.color_format), static_cast<int>(stream.depth), stream.get_color_channel_count(),
       stream.coding.plane_count);
}

}  // namespace

Container::Container(RangeReader& range_reader, uint64_t file_size, const Limits& limits) : image{0, file_size} {
  is_raw_codestream = range_reader.peek(0, 1)[0] == kCodestreamSignature[0];
  if (is_raw_codestream) return;
  ImageFileDirectory directory(range_reader, file_size);
  const auto make_range = [&](uint64_t offset, uint64_t bytes, uint64_t declared_end) {
    // The conformance files declare one padding byte that they lack. If that byte is needed, decoding its tile fails.
    if (declared_end > file_size + 1) {
      truncation_error =
          Error(ErrorCode::truncated,
                format_text("the JPEG XR codestream at byte {} is truncated at byte {}; its declared end is byte {}",
                            offset, file_size, declared_end));
    }
    return ByteInterval{offset, bytes == 0 ? file_size : std::min(offset + bytes, file_size)};
  };
  const std::optional<uint32_t> offset = directory.get_scalar(kImageOffset);
  if (!offset)
    fail(ErrorCode::invalid_data, "the JPEG XR directory at byte {} has no IMAGE_OFFSET tag", directory.get_offset());
  const uint64_t bytes = directory.get_scalar(kImageBytes).value_or(0);
  image = make_range(*offset, bytes, *offset + bytes);
  if (const uint64_t alpha_offset = directory.get_scalar(kAlphaOffset).value_or(0); alpha_offset != 0) {
    // jxrlib writes the end offset of the alpha codestream in ALPHA_BYTE_COUNT, instead of its length.
    const uint64_t alpha_bytes = directory.get_scalar(kAlphaBytes).value_or(0);
    alpha =
        make_range(alpha_offset, alpha_bytes, alpha_bytes > alpha_offset ? alpha_bytes : alpha_offset + alpha_bytes);
  }

  if (const ByteInterval format = directory.get_array_range(kPixelFormat); format.size() == kFormatPrefix.size() + 1) {
    const uint8_t code = directory.read_bytes(format.begin, format.size(), "pixel format").back();
    is_premultiplied = code != 0 && std::ranges::count(kPixelFormats, code, &PixelFormat::premultiplied) != 0;
  }
  orientation = directory.get_scalar(kOrientation);
  resolution = read_resolution(directory);
  const ByteInterval profile = directory.get_array_range(kIccProfile);
  if (profile.size() > limits.metadata_bytes) {
    fail(ErrorCode::limit_exceeded, "the ICC profile at byte {} has {} bytes; the limit `metadata_bytes` is {}",
         profile.begin, profile.size(), limits.metadata_bytes);
  }
  const std::span<const uint8_t> profile_bytes = directory.read_bytes(profile.begin, profile.size(), "ICC profile");
  icc.assign(profile_bytes.begin(), profile_bytes.end());
}

UnreadData find_unread_data(RangeReader& range_reader, uint64_t file_size, const Limits& limits) {
  const Container container(range_reader, file_size, limits);
  if (container.is_raw_codestream) return {};
  ImageFileDirectory directory(range_reader, file_size);
  const uint64_t link = directory.get_link_offset();
  const bool has_next =
      link + 4 <= file_size && load_little_endian(directory.read_bytes(link, 4, "directory").data(), 4) != 0;
  UnreadData unread{{}, has_next};
  std::array codestreams{container.image, container.alpha.value_or(ByteInterval{})};
  std::ranges::sort(codestreams, {}, &ByteInterval::begin);
  uint64_t offset = 0;
  if (!directory.has_metadata()) {
    offset = std::max({link + 4, codestreams[0].end, codestreams[1].end, directory.get_array_range(kPixelFormat).end,
                       directory.get_array_range(kIccProfile).end});
  }
  for (const ByteInterval next : {codestreams[0], codestreams[1], ByteInterval{file_size, file_size}}) {
    if (const uint64_t end = std::min(next.begin, file_size); offset < end) unread.ranges.push_back({offset, end});
    offset = std::max(offset, next.end);
  }
  return unread;
}

std::vector<uint8_t> make_file_header(const Codestream& stream) {
  constexpr uint32_t kFormatOffset = 8;
  constexpr uint32_t kDirectoryOffset = kFormatOffset + 16;
  constexpr uint32_t kEntryCount = 6;
  constexpr uint32_t kImageStart = kDirectoryOffset + 2 + (kEntryCount * kEntryBytes) + 4;
  if (stream.range.size() > UINT32_MAX - kImageStart) {
    fail(ErrorCode::unsupported, "the codestream has {} bytes; a JPEG XR file holds at most {}", stream.range.size(),
         UINT32_MAX - kImageStart);
  }
  std::vector<uint8_t> header(kFileSignature.begin(), kFileSignature.end());
  const auto write_uint = [&](uint64_t value, size_t bytes) {
    for (; bytes-- > 0; value >>= 8) header.push_back(static_cast<uint8_t>(value));
  };
  const auto write_entry = [&](Tag tag, uint64_t value, Type type = kLong, uint32_t count = 1) {
    write_uint(tag, 2);
    write_uint(type, 2);
    write_uint(count, 4);
    write_uint(value, 4);
  };
  write_uint(1, 1);
  write_uint(kDirectoryOffset, 4);
  for (const uint8_t byte : kFormatPrefix) write_uint(byte, 1);
  write_uint(get_pixel_format_code(stream), 1);
  write_uint(kEntryCount, 2);
  write_entry(kPixelFormat, kFormatOffset, kByte, 16);
  write_entry(kOrientation, stream.orientation);
  write_entry(kWidth, stream.width);
  write_entry(kHeight, stream.height);
  write_entry(kImageOffset, kImageStart);
  write_entry(kImageBytes, stream.range.size());
  write_uint(0, 4);
  return header;
}

}  // namespace subband::jxr
