#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "call_result.h"
#include "checked_reader.h"
#include "dicom/scanner.h"
#include "targets.h"

namespace subband::fuzz {
namespace {

// It has each kind of value, at the top level, in a sequence and in the functional groups.
dicom::Query make_fuzzed_query() {
  using dicom::kPerFrameGroupsTag;
  using dicom::make_vr;
  return dicom::Query({{make_vr("DS"), 3, false, {{0x00200032}, {kPerFrameGroupsTag, 0x00209113, 0x00200032}}},
                       {make_vr("CS"), 1, false, {{0x00080060}, {kPerFrameGroupsTag, 0x00209113, 0x00200033}}},
                       {make_vr("US"), 1, true, {{0x00280010}}},
                       {make_vr("FD"), 2, false, {{0x00280011}}},
                       {make_vr("OB"), 1, false, {{0x00283000, 0x00283002}}},
                       {make_vr("UI"), 1, false, {{0x00020010}}}});
}

void check_scanned_rows(const dicom::ScannedFile& file, const dicom::Query& query, std::span<const double> rows,
                        size_t column_count) {
  require(rows.size() % column_count == 0, "a row is incomplete");
  for (size_t index = 0; index < rows.size(); ++index) {
    if (std::isnan(rows[index]) || !std::ranges::binary_search(query.get_string_columns(), index % column_count))
      continue;
    require(rows[index] >= 0 && rows[index] < static_cast<double>(file.strings.size()), "a string index is invalid");
  }
}

void check_scanned_file(const dicom::ScannedFile& file, const dicom::Query& query, const dicom::ScanOptions& options) {
  const dicom::FileStructure& structure = file.structure;
  check_scanned_rows(file, query, file.values, query.get_column_count());
  check_scanned_rows(file, query, file.frame_values, query.get_frame_column_count());
  require(structure.pixel_value_offset <= structure.file_size, "the pixel data starts outside the file");
  require(std::ssize(file.header) <= structure.file_size, "the header is larger than the file");
  const std::vector<uint64_t>& ends = file.trailer_element_ends;
  require(std::ranges::adjacent_find(ends, std::greater_equal()) == ends.end(), "the trailer's offsets do not ascend");
  require(ends.empty() || std::cmp_less_equal(ends.back(), structure.file_size), "the trailer exceeds the file");
  if (options.scans_trailer && !file.error && structure.pixel_tag != 0)
    require(!ends.empty() && std::cmp_equal(ends.back(), structure.file_size), "the trailer ends before the file");
  if (file.error || !options.finds_frames || structure.pixel_value_length >= 0) return;
  const std::vector<uint32_t>& counts = file.frames.range_counts;
  require(std::ssize(counts) >= structure.declared_frame_count, "a declared frame is missing");
  require(std::ranges::min(counts) > 0, "a frame has no range");
  require(std::reduce(counts.begin(), counts.end(), size_t{0}) == file.frames.ranges.size(), "a range has no frame");
}

bool have_equal_bits(std::span<const double> first, std::span<const double> second) {
  return std::ranges::equal(std::as_bytes(first), std::as_bytes(second));
}

}  // namespace

void check_dicom_scan(ByteSpan data) {
  static const dicom::Query query = make_fuzzed_query();
  DataProvider provider(compute_hash(data));
  const dicom::ScanOptions options{!provider.draw_one_in(4), provider.draw_one_in(2), provider.draw_one_in(3)};
  const bool is_remote = provider.draw_one_in(3);
  // Seeds are smaller than the first read. A large private element after the signature moves its end into the rest.
  ByteVector bytes(data.begin(), data.end());
  if (constexpr size_t kPreambleBytes = 132; bytes.size() > kPreambleBytes && provider.draw_one_in(2)) {
    const auto length = static_cast<uint16_t>((is_remote ? 16 << 10 : 8 << 10) - provider.draw_below(bytes.size()));
    const std::array<uint8_t, 8> header{
        2, 0, 0xFF, 0, 'S', 'H', static_cast<uint8_t>(length), static_cast<uint8_t>(length >> 8)};
    std::ranges::copy(header, bytes.insert(bytes.begin() + kPreambleBytes, header.size() + length, 0));
  }
  const dicom::ScannedFile expected = dicom::scan_file(Bytes{bytes, nullptr}, query, options);
  check_scanned_file(expected, query, options);
  const dicom::ScannedFile actual = dicom::scan_file(std::make_shared<CheckedReader>(bytes, is_remote), query, options);
  check_scanned_file(actual, query, options);
  // In a remote file, no fragment is searched in the last 8 bytes, where an error or an empty fragment could be.
  const bool ends_with_empty_item =
      bytes.size() >= 8 && std::ranges::equal(std::span(bytes).last(8).first(4), ByteVector{0xFE, 0xFF, 0, 0xE0});
  if (is_remote && (expected.error || ends_with_empty_item)) return;
  const auto get_error_text = [](const dicom::ScannedFile& file) {
    return file.error ? format_error_text(file.error->code(), file.error->what()) : std::string();
  };
  require(get_error_text(actual) == get_error_text(expected), "the errors differ: " + get_error_text(actual));
  require(actual.structure == expected.structure && actual.frames == expected.frames, "the structures differ");
  require(actual.trailer_element_ends == expected.trailer_element_ends, "the trailers differ");
  require(actual.header == expected.header && actual.strings == expected.strings, "the strings differ");
  require(
      have_equal_bits(actual.values, expected.values) && have_equal_bits(actual.frame_values, expected.frame_values),
      "the values differ");
}

}  // namespace subband::fuzz
