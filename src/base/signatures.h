// Recognizing formats by their first bytes, for the CLI and the Python package.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace subband {

// The prefix length that `is_dicom` needs: the 128-byte preamble and "DICM".
constexpr size_t kSignatureBytes = 132;

constexpr std::string_view kJ2kSignature = "\xFF\x4F\xFF\x51";
constexpr std::string_view kJp2Signature{"\0\0\0\x0CjP  \r\n\x87\n", 12};
constexpr std::string_view kJpegSignature = "\xFF\xD8";
constexpr std::string_view kJxrSignature = "II\xBC";
constexpr std::string_view kCziSignature = "ZISRAWFILE";
constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1A\n";
constexpr std::string_view kNpySignature = "\x93NUMPY";

// The file name suffixes of JPEG 2000, JPEG and JPEG XR.
constexpr auto kCompressedImageSuffixes = std::to_array<std::string_view>(
    {"hdp", "j2c", "j2k", "jhc", "jp2", "jpc", "jpeg", "jpf", "jpg", "jph", "jpx", "jxr", "wdp"});

inline bool starts_with_any(std::string_view text, std::initializer_list<std::string_view> candidates) {
  return std::ranges::any_of(candidates, [&](std::string_view candidate) { return text.starts_with(candidate); });
}

// Whether `prefix` starts a JPEG 2000, JPEG or JPEG XR file or codestream.
inline bool is_compressed_image(std::string_view prefix) {
  return starts_with_any(prefix, {kJ2kSignature, kJp2Signature, kJpegSignature, kJxrSignature, "WMPHOTO"});
}

inline bool is_pnm(std::string_view prefix) {
  using std::literals::operator""sv;
  return prefix.size() > 2 && prefix[0] == 'P' && "1234567Ff"sv.contains(prefix[1]) && " \t\r\n#"sv.contains(prefix[2]);
}

inline bool is_tiff(std::string_view prefix) {
  using std::literals::operator""sv;
  return starts_with_any(prefix, {"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv});
}

// Returns the end of an error message that names the format of `prefix`, or an empty string if it is unknown.
inline std::string_view describe_other_format(std::string_view prefix) {
  if (prefix.starts_with(kPngSignature)) return ", the signature of PNG, which only the command subband encode reads";
  if (prefix.starts_with(kNpySignature)) return ", the signature of NPY, which only the command subband encode reads";
  if (prefix.starts_with(kCziSignature)) return ", the signature of CZI";
  return is_tiff(prefix) ? ", the signature of TIFF" : "";
}

// The preamble may contain anything, even a TIFF header. Some writers omit it, or also the file meta information. The
// file then starts with a low-numbered element of group 2 or 8, followed by its explicit VR or a small 32-bit length.
inline bool is_dicom(std::string_view prefix) {
  using std::literals::operator""sv;
  if (prefix.size() >= kSignatureBytes && prefix.substr(kSignatureBytes - 4, 4) == "DICM") return true;
  if (prefix.size() < 8) return false;
  // Group 2 is little endian in every transfer syntax.
  const bool is_big_endian = prefix.starts_with("\0\10"sv);
  return (is_big_endian || starts_with_any(prefix, {"\2\0"sv, "\10\0"sv})) &&
         static_cast<uint8_t>(prefix[is_big_endian ? 3 : 2]) <= 0x16 && prefix[is_big_endian ? 2 : 3] == 0 &&
         (starts_with_any(prefix.substr(4), {"UL", "OB", "UI", "CS", "DA"}) ||
          prefix.substr(is_big_endian ? 4 : 5, 3) == "\0\0\0"sv);
}

}  // namespace subband
