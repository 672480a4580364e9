#include "omitted_files.h"

#include <algorithm>
#include <array>
#include <string>

#include "base/file_checks.h"
#include "base/signatures.h"
#include "base/slide_files.h"
#include "truncation.h"

namespace subband::cli {
namespace {

namespace fs = std::filesystem;
using std::literals::operator""sv;

// A lost disk sector reads as this many zeros.
constexpr size_t kPrefixBytes = 512;

constexpr auto kImageSuffixes = std::to_array<std::string_view>(
    {"avif", "bif", "bmp", "btf", "czi",    "dcm", "dic", "dicom",   "gif", "hdp", "heic", "ima",  "j2c", "j2k", "jfif",
     "jhc",  "jp2", "jpc", "jpe", "jpeg",   "jpf", "jpg", "jph",     "jpx", "jxl", "jxr",  "ndpi", "npy", "pam", "pbm",
     "pgm",  "png", "pnm", "ppm", "qptiff", "scn", "svs", "svslide", "tf2", "tf8", "tif",  "tiff", "wdp", "webp"});

// Files with these suffixes are often empty.
constexpr auto kTextSuffixes =
    std::to_array<std::string_view>({"cfg", "csv", "done", "err", "htm",  "html", "ini", "json", "lock", "log",
                                     "md",  "out", "py",   "sh",  "toml", "tsv",  "txt", "xml",  "yaml", "yml"});

bool has_image_signature(std::string_view prefix) {
  const bool is_iso_media = prefix.size() >= 8 && prefix.substr(4, 4) == "ftyp";
  return is_compressed_image(prefix) || is_pnm(prefix) || is_iso_media || is_dicom(prefix) || is_tiff(prefix) ||
         starts_with_any(prefix, {kPngSignature, kNpySignature, kCziSignature, "GIF8", "BM", "RIFF", "\xFF\x0A",
                                  "\0\0\0\x0CJXL "sv});
}

// Matches executables, archives and documents, which often accompany images on discs and in exports.
bool has_other_signature(std::string_view prefix) {
  return starts_with_any(prefix, {"\177ELF", "MZ", "\xCF\xFA\xED\xFE", "\xCA\xFE\xBA\xBE", "PK\3\4", "\x1F\x8B", "%PDF",
                                  "SQLite format 3", "\x89HDF", "\xFF\xFE", "\xFE\xFF"});
}

bool is_text(std::string_view prefix) {
  return std::ranges::none_of(prefix, [](unsigned char byte) { return byte < '\t' || (byte > '\r' && byte < 0x1B); });
}

// DICOM files are often named "IM0001", "1.2.840.7" or "CT.0a1f3c".
bool has_format_suffix(std::string_view suffix) {
  return suffix.size() <= 8 && suffix.find_first_not_of("0123456789") != std::string_view::npos &&
         std::ranges::count_if(suffix, [](char letter) { return letter >= '0' && letter <= '9'; }) <= 1;
}

}  // namespace

bool is_hidden(const fs::path& path) { return path.filename().native().starts_with('.'); }

std::optional<std::string_view> find_corruption_symptom(const fs::directory_entry& entry) {
  const fs::path& path = entry.path();
  const std::string suffix = get_lowercase_suffix(path);
  if (is_hidden(path) || std::ranges::count(kTextSuffixes, suffix) != 0) return std::nullopt;
  if (!fs::exists(path)) return "it is a link to a file that does not exist";
  if (!entry.is_regular_file()) return std::nullopt;

  const std::string prefix = read_prefix(path, kPrefixBytes);
  if (prefix.empty()) return "it is empty";
  if (is_truncated(path))
    return prefix.find_first_not_of('\0') == std::string::npos ? "it contains only zeros" : "it is truncated";
  if (has_image_signature(prefix)) return std::nullopt;
  if (std::ranges::count(kImageSuffixes, suffix) != 0) return "it has an image suffix but no image signature";
  if (prefix.find_first_not_of('\0') == std::string::npos && suffix != "iso") return "it starts with zeros";
  if (has_format_suffix(suffix) || is_text(prefix) || has_other_signature(prefix)) return std::nullopt;
  return "it contains binary data of an unknown format";
}

}  // namespace subband::cli
