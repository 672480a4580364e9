#include <zlib.h>

#include <optional>

#include "base/signatures.h"
#include "codecs/jpeg/headers.h"
#include "input_metadata.h"

namespace subband::cli {
namespace {

using std::literals::operator""sv;

// The length, the type and the CRC.
constexpr uint64_t kChunkOverheadBytes = 12;

bool is_sample_chunk(std::string_view type) {
  return starts_with_any(type, {"IHDR", "PLTE", "IDAT", "IEND", "tRNS", "hIST"});
}

// PngReader converts these to the color specification and the resolution, or else warns.
bool is_display_chunk(std::string_view type) {
  return starts_with_any(type, {"iCCP", "sRGB", "gAMA", "cHRM", "cICP", "pHYs"});
}

// Returns nullopt if the zlib stream is corrupt.
std::optional<std::vector<uint8_t>> inflate_text(std::string_view stream, const MetadataBuilder& builder) {
  std::vector<uint8_t> text;
  for (uint64_t capacity = stream.size() + 1;; capacity *= 2) {
    text.resize(capacity);
    uLongf size = capacity;
    const int status = uncompress(text.data(), &size, reinterpret_cast<const Bytef*>(stream.data()), stream.size());
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status != Z_OK && (status != Z_BUF_ERROR || size < capacity)) return std::nullopt;
    builder.check_capacity(size);
    text.resize(size);
    if (status == Z_OK) return text;
  }
}

// Returns the XMP packet of a tEXt, zTXt or iTXt chunk, or nullopt if the chunk has none.
std::optional<std::vector<uint8_t>> read_xmp(FileView& file, std::string_view type, ByteInterval data,
                                             const MetadataBuilder& builder) {
  constexpr auto kKeyword = "XML:com.adobe.xmp\0"sv;
  if (!starts_with_any(type, {"tEXt", "zTXt", "iTXt"}) || data.size() <= kKeyword.size() ||
      file.read(data.begin, kKeyword.size()) != kKeyword) {
    return std::nullopt;
  }
  builder.check_capacity(data.size());
  std::string_view text = file.read(data.begin, data.size()).substr(kKeyword.size());
  const bool is_compressed = type == "zTXt" || (type == "iTXt" && text.front() != 0);
  if (type == "zTXt") text.remove_prefix(1);  // The compression method.
  if (type == "iTXt") {
    // The compression flag and method precede two null-terminated strings: the language and the translated keyword.
    const size_t language_end = text.find('\0', 2);
    const size_t keyword_end =
        language_end == std::string_view::npos ? language_end : text.find('\0', language_end + 1);
    if (keyword_end == std::string_view::npos) return std::nullopt;
    text.remove_prefix(keyword_end + 1);
  }
  return is_compressed ? inflate_text(text, builder) : std::vector<uint8_t>(text.begin(), text.end());
}

}  // namespace

std::vector<UuidBox> read_png_metadata(FileView& file, const Limits& limits, bool keeps_display_chunks) try {
  MetadataBuilder builder(file, limits);
  uint64_t offset = kPngSignature.size();
  for (std::string type; type != "IEND";) {
    const uint64_t length = file.read_uint(offset, 4, std::endian::big);
    file.require_range(offset, length + kChunkOverheadBytes);
    type = file.read(offset + 4, 4);
    const ByteInterval data{offset + 8, offset + 8 + length};
    if (type == "eXIf") {
      builder.add_box(jpeg::kExifId, data);
    } else if (auto xmp = read_xmp(file, type, data, builder)) {
      builder.add_box(jpeg::kXmpId, std::move(*xmp));
    } else if (is_display_chunk(type) ? keeps_display_chunks : !is_sample_chunk(type)) {
      builder.add_source_range({offset, offset + length + kChunkOverheadBytes});
    }
    offset += length + kChunkOverheadBytes;
  }
  if (const ByteInterval trailer{offset, file.size()}; !file.is_zero_filled(trailer)) builder.add_source_range(trailer);
  return builder.release_boxes();
} catch (const Truncation&) {
  return {};  // libpng reports the error when it reaches that chunk.
}

}  // namespace subband::cli
