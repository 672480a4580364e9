#include "truncation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <optional>
#include <sstream>
#include <vector>

#include "base/file_view.h"
#include "base/signatures.h"
#include "base/tiff_structure.h"
#include "dicom/scanner.h"

namespace subband::cli {
namespace {

namespace fs = std::filesystem;
using std::literals::operator""sv;

constexpr size_t kBlockBytes = FileView::kBlockBytes;

// The DICOM scanner opens the file itself.
struct NamedFile : FileView {
  explicit NamedFile(const fs::path& file_path) : FileView(file_path), path(file_path) {}

  fs::path path;
};

bool is_prefix(FileView& prefix, FileView& file) { return file.matches_range(0, prefix, {0, prefix.size()}); }

// Each check_* function throws Truncation unless the file is complete.

void check_end_marker(FileView& file, uint64_t end) {
  if (file.read(end - 2, 2) != "\xFF\xD9") throw Truncation();
}

void check_codestream(FileView& file) { check_end_marker(file, file.size()); }

void check_boxes(FileView& file) {
  bool has_codestream = false;
  for (uint64_t offset = 0; offset < file.size() || !has_codestream;) {
    uint64_t length = file.read_uint(offset, 4, std::endian::big);
    if (length == 1) length = file.read_uint(offset + 8, 8, std::endian::big);
    if (length == 0) length = file.size() - offset;
    file.require_range(offset, std::max<uint64_t>(length, 8));
    const std::string type(file.read(offset + 4, 4));
    if (type == "\0\0\0\0"sv) throw Truncation();
    offset += std::max<uint64_t>(length, 8);
    if (type != "jp2c") continue;
    check_end_marker(file, offset);
    has_codestream = true;
  }
}

void check_jpeg(FileView& file) {
  if (file.read(file.size() - 2, 2) == "\xFF\xD9") return;
  // Other programs append data. Segments are skipped up to the first scan, since a thumbnail has an EOI of its own.
  uint64_t offset = 2;
  while (file.read(offset, 2) != "\xFF\xDA") {
    offset += file.read(offset, 1) != "\xFF" || file.read(offset, 2) == "\xFF\xFF"
                  ? 1
                  : 2 + file.read_uint(offset + 2, 2, std::endian::big);
  }
  for (; !file.read_up_to(offset, kBlockBytes + 1).contains("\xFF\xD9"); offset += kBlockBytes) {
    file.require_range(offset, kBlockBytes);
  }
}

void check_png(FileView& file) {
  if (file.size() >= 20 && file.read(file.size() - 8, 8) == "IEND\xAE\x42\x60\x82") return;
  // Other programs append data, so IEND need not be last.
  uint64_t offset = 8;
  while (file.read(offset + 4, 4) != "IEND") offset += 12 + file.read_uint(offset, 4, std::endian::big);
  file.require_range(offset, 12);
}

// The sizes are doubles, which cannot overflow and are exact for any real file.
void require_raster(const FileView& file, double header_bytes, double raster_bytes) {
  if (header_bytes + raster_bytes > static_cast<double>(file.size())) throw Truncation();
}

void check_pnm(FileView& file) {
  std::istringstream header{std::string(file.read_up_to(0, kBlockBytes))};
  std::string magic;
  double width = 0;
  double height = 0;
  int max_value = 0;
  header >> magic >> width >> height >> max_value;
  if (header.eof()) throw Truncation();
  if (!header) return;  // The header has a comment, so subband did not write this file.
  const int pixel_bytes = (magic == "P6" ? 3 : 1) * (max_value > 255 ? 2 : 1);
  require_raster(file, static_cast<double>(header.tellg()) + 1, width * height * pixel_bytes);
}

void check_npy(FileView& file) {
  constexpr size_t kPrefixBytes = 10;
  const std::string header(file.read(kPrefixBytes, file.read_uint(8, 2, std::endian::little)));
  constexpr auto kTypeKey = "'descr': '"sv;
  constexpr auto kShapeKey = "'shape': ("sv;
  const size_t type_offset = header.find(kTypeKey);
  const size_t shape_offset = header.find(kShapeKey);
  if (shape_offset == std::string::npos || type_offset >= shape_offset) return;
  // The type is a byte order, a kind and a size, such as "<u2".
  auto raster_bytes = static_cast<double>(std::strtoul(&header[type_offset + kTypeKey.size() + 2], nullptr, 10));
  std::istringstream shape(header.substr(shape_offset + kShapeKey.size()));
  for (double extent = 0; shape >> extent; shape.ignore()) raster_bytes *= extent;
  require_raster(file, static_cast<double>(kPrefixBytes + header.size()), raster_bytes);
}

void check_tiff(FileView& file) {
  TiffStructure tiff(file);
  // A writer fills in the first IFD last, so an interrupted one leaves zeros there.
  const uint64_t first_offset = tiff.read_first_ifd_offset();
  if (first_offset == 0 || tiff.read_ifd(first_offset).fields.empty()) throw Truncation();
  tiff.find_referenced_ranges();
}

struct DicomOutline {
  dicom::ScannedFile scanned;
  std::string transfer_syntax_uid;
  std::string sop_instance_uid;

  [[nodiscard]] bool has_jpeg2000_syntax() const {
    // HTJ2K, then JPEG 2000 Part 1.
    return starts_with_any(transfer_syntax_uid, {"1.2.840.10008.1.2.4.20", "1.2.840.10008.1.2.4.9"});
  }

  // Returns the end of Pixel Data, for an `index` of 0, or of an element after it.
  [[nodiscard]] uint64_t get_element_end(size_t index) const {
    if (index >= scanned.trailer_element_ends.size()) throw Truncation();
    return scanned.trailer_element_ends[index];
  }
};

DicomOutline read_dicom_outline(const NamedFile& file) {
  const dicom::Query query({{.vr = dicom::make_vr("UI"), .paths = {{dicom::kTransferSyntaxUidTag}}},
                            {.vr = dicom::make_vr("UI"), .paths = {{dicom::kSopInstanceUidTag}}}});
  dicom::ScannedFile scanned = dicom::scan_file(file.path, query, {.finds_frames = false, .scans_trailer = true});
  if (scanned.error && (scanned.error->code() == ErrorCode::io || scanned.error->code() == ErrorCode::out_of_memory))
    throw Error(*scanned.error);
  const auto get_uid = [&](size_t column) {
    return std::isnan(scanned.values[column]) ? "" : scanned.strings[static_cast<size_t>(scanned.values[column])];
  };
  DicomOutline outline{{}, get_uid(0), get_uid(1)};
  outline.scanned = std::move(scanned);
  return outline;
}

// A conversion has a JPEG 2000 transfer syntax, and so always has Pixel Data.
void check_dicom(NamedFile& file) {
  const DicomOutline outline = read_dicom_outline(file);
  const dicom::FileStructure& structure = outline.scanned.structure;
  const bool has_data_set = structure.data_set_offset != 0 && structure.data_set_offset + 8 <= structure.file_size;
  if (has_data_set && !outline.transfer_syntax_uid.empty() && !outline.has_jpeg2000_syntax()) return;
  // A crash may leave zeros in place of the last blocks. Other corruption is no evidence of an interrupted write.
  const std::optional<Error>& error = outline.scanned.error;
  if (error ? error->code() == ErrorCode::truncated || file.is_zero_filled({file.size() - 8, file.size()})
            : structure.pixel_tag == 0)
    throw Truncation();
}

struct FormatCheck {
  std::string_view signature;
  void (*check)(FileView&);
};

constexpr auto kFormatChecks = std::to_array<FormatCheck>({
    {kJ2kSignature, check_codestream},
    {kJp2Signature, check_boxes},
    {kJpegSignature, check_jpeg},
    {kPngSignature, check_png},
    {kNpySignature, check_npy},
    {"P5\n", check_pnm},
    {"P6\n", check_pnm},
    {kJxrSignature, check_tiff},
    {"II*\0"sv, check_tiff},
    {"MM\0*"sv, check_tiff},
    {"II+\0"sv, check_tiff},
    {"MM\0+"sv, check_tiff},
});

bool is_truncated(NamedFile& file) try {
  const std::string prefix(file.read_up_to(0, kSignatureBytes));
  if (prefix.size() == kSignatureBytes && prefix.ends_with("DICM")) {
    check_dicom(file);
    return false;
  }
  for (const auto& [signature, check] : kFormatChecks) {
    if (signature.starts_with(prefix)) return true;
    if (!prefix.starts_with(signature)) continue;
    check(file);
    return false;
  }
  // The conversion of a data set without file meta information starts with a preamble of zeros.
  const std::string zero_preamble = std::string(kSignatureBytes - 4, '\0') + "DICM";
  return zero_preamble.starts_with(prefix) || file.is_zero_filled({0, file.size()});
} catch (const Truncation&) {
  return true;
}

bool contains_text(FileView& file, uint64_t end, std::string_view text) {
  for (uint64_t offset = 0; offset < end; offset += kBlockBytes) {
    if (file.read_up_to(offset, kBlockBytes + text.size()).contains(text)) return true;
  }
  return false;
}

// No structure in a DICOM or TIFF file records the size of its trailing data, so only the source can tell whether some
// is missing. The next two functions return nullopt unless `output` is recognizably a conversion of `source`, because a
// complete conversion of another source must not be replaced.

std::optional<bool> lacks_dicom_trailer(NamedFile& output, NamedFile& source) {
  const DicomOutline source_outline = read_dicom_outline(source);
  if (source_outline.get_element_end(0) == source.size()) return std::nullopt;
  const DicomOutline output_outline = read_dicom_outline(output);
  // A lossy copy has the source's UID in its Source Image Sequence.
  const std::string& uid = source_outline.sop_instance_uid;
  if (!output_outline.has_jpeg2000_syntax() || uid.empty() ||
      !contains_text(output, output_outline.scanned.structure.pixel_element_offset, uid))
    return std::nullopt;
  // The trailer keeps its bytes, except that elements with implicit VRs get other headers.
  for (size_t index = 0;; ++index) {
    const uint64_t source_offset = source_outline.get_element_end(index);
    const uint64_t output_offset = output_outline.get_element_end(index);
    if (source.matches_range(source_offset, output, {output_offset, output.size()}))
      return output.size() - output_offset < source.size() - source_offset;
    if (source_outline.scanned.structure.pixel_vr != 0) return std::nullopt;
  }
}

// Compares the fields of the first IFD that identify an image and that conversion keeps: size, text and georeferencing.
bool has_same_tiff_fields(FileView& output, FileView& source) {
  constexpr uint16_t kImageWidthTag = 256;
  constexpr uint16_t kImageLengthTag = 257;
  const auto read_first_ifd = [](FileView& file) {
    TiffStructure tiff(file);
    return tiff.read_ifd(tiff.read_first_ifd_offset());
  };
  const TiffIfd output_ifd = read_first_ifd(output);
  const TiffIfd source_ifd = read_first_ifd(source);
  return std::ranges::all_of(source_ifd.fields, [&](const TiffField& field) {
    const bool is_identifying = field.type == TiffField::kAscii || field.type == TiffField::kDouble ||
                                field.tag == kImageWidthTag || field.tag == kImageLengthTag;
    return !is_identifying || std::ranges::any_of(output_ifd.fields, [&](const TiffField& copy) {
      return copy.tag == field.tag && copy.count == field.count &&
             output.matches_range(copy.range.begin, source, field.range);
    });
  });
}

std::optional<bool> lacks_tiff_trailer(NamedFile& output, FileView& source) {
  if (!is_tiff(output.read_up_to(0, kSignatureBytes)) || !has_same_tiff_fields(output, source)) return std::nullopt;
  const std::vector<ByteInterval> gaps = TiffStructure(source).find_unreferenced_ranges();
  if (gaps.empty()) return std::nullopt;
  // Conversion keeps the unreferenced ranges at their offsets, or appends them in order.
  const ByteInterval gap = gaps.back();
  const bool is_kept = output.matches_range(gap.begin, source, gap) ||
                       (gap.size() <= output.size() && output.matches_range(output.size() - gap.size(), source, gap));
  return !is_kept || is_truncated(output);
}

bool is_truncated_conversion(NamedFile& output, NamedFile& source) {
  const std::string prefix(source.read_up_to(0, kSignatureBytes));
  std::optional<bool> lacks_trailer;
  try {
    if (is_dicom(prefix)) {
      lacks_trailer = lacks_dicom_trailer(output, source);
    } else if (is_tiff(prefix)) {
      lacks_trailer = lacks_tiff_trailer(output, source);
    }
  } catch (const Truncation&) {
    return is_truncated(output);  // Either file may be the irregular one.
  }
  return lacks_trailer ? *lacks_trailer : is_truncated(output);
}

}  // namespace

bool is_truncated(const fs::path& path) {
  NamedFile file(path);
  return is_truncated(file);
}

bool is_incomplete_output(const fs::path& output, const fs::path& source) {
  NamedFile output_file(output);
  if (std::error_code absent; !fs::exists(source, absent)) return is_truncated(output_file);
  NamedFile source_file(source);
  // A copy is as complete as its source, even if that is irregular.
  if (output_file.size() == source_file.size()) {
    return is_truncated_conversion(output_file, source_file) &&
           (output_file.size() == 0 || !is_prefix(output_file, source_file));
  }
  return is_truncated_conversion(output_file, source_file) || is_prefix(output_file, source_file);
}

}  // namespace subband::cli
