#include "containers.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/file_checks.h"
#include "base/signatures.h"
#include "base/tiff_structure.h"

namespace subband::cli {
namespace {

namespace fs = std::filesystem;

enum class Container : uint8_t { none, dicom, tiff, czi };

Container detect_container(const fs::path& file) {
  std::string prefix;
  try {
    prefix = read_prefix(file, kSignatureBytes);
  } catch (const Error&) {
    return Container::none;  // Converting the file reports the error.
  }
  if (is_dicom(prefix)) return Container::dicom;
  if (prefix.starts_with(kCziSignature)) return Container::czi;
  return is_tiff(prefix) ? Container::tiff : Container::none;
}

// Also returns true for a corrupt file, which may be a slide, so that converting it reports the error.
bool may_have_tiles(const fs::path& path) try {
  constexpr uint16_t kStripOffsetsTag = 273;
  constexpr uint16_t kTileWidthTag = 322;
  FileView file(path);
  TiffStructure tiff(file);
  std::set<uint64_t> visited_offsets{0};
  for (uint64_t offset = tiff.read_first_ifd_offset(); visited_offsets.insert(offset).second;) {
    const TiffIfd ifd = tiff.read_ifd(offset);
    if (ifd.find_field(kTileWidthTag).count != 0 || ifd.find_field(kStripOffsetsTag).count == 0) break;
    if (ifd.next_offset == 0) return false;
    offset = ifd.next_offset;
  }
  return true;
} catch (const Truncation&) {
  return true;
}

bool is_transcodable(const fs::path& file) {
  const Container container = detect_container(file);
  return container == Container::dicom || (container == Container::tiff && may_have_tiles(file));
}

constexpr auto kContainerSuffixes = std::to_array<std::string_view>({"bif", "dcm", "ndpi", "scn", "svs"});
// TIFF and CZI files are found by their signatures.
constexpr auto kDecoderSuffixes = std::to_array<std::string_view>({"bif", "dcm", "mrxs", "ndpi", "scn", "svs", "vms"});

}  // namespace

InputKind make_transcode_input_kind(ContainerTranscoder& transcoder) {
  const auto keeps_format = [&transcoder](const fs::path& file) {
    if (!is_container(file)) return false;
    transcoder.notify_container_found();
    return true;
  };
  return {.name = "JPEG 2000, JPEG XR, JPEG, DICOM or tiled TIFF",
          .suffixes = kContainerSuffixes,
          .has_signature = is_transcodable,
          .keeps_format = keeps_format,
          .included_kind = &kCompressedImages,
          .rejects_slide_parts = true};
}

bool is_container(const fs::path& file) {
  const Container container = detect_container(file);
  return container == Container::dicom || container == Container::tiff;
}

bool needs_container_reader(const fs::path& file) {
  if (is_url(file) || is_slide_index(file) || detect_container(file) != Container::none) return true;
  std::error_code absent;
  return fs::is_directory(file, absent);
}

bool contains_dicom_file(const fs::path& directory) {
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator(directory, absent), [&](const fs::directory_entry& entry) {
    return entry.is_regular_file(absent) && detect_container(entry.path()) == Container::dicom;
  });
}

const InputKind kDecoderInputs{.name = "JPEG 2000, JPEG XR, JPEG, DICOM, TIFF or CZI",
                               .suffixes = kDecoderSuffixes,
                               .has_signature = needs_container_reader,
                               .included_kind = &kCompressedImages,
                               .uses_container_reader = true};

}  // namespace subband::cli
