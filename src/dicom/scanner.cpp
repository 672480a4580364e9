#include "dicom/scanner.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/signatures.h"

namespace subband::dicom {
namespace {

constexpr Tag kNumberOfFramesTag = 0x00280008;
constexpr Tag kExtendedOffsetTableTag = 0x7FE00001;
constexpr Tag kExtendedOffsetTableLengthsTag = 0x7FE00002;
constexpr Tag kFloatPixelDataTag = 0x7FE00008;
constexpr Tag kDoubleFloatPixelDataTag = 0x7FE00009;
constexpr Tag kIntegerPixelDataTag = 0x7FE00010;
constexpr uint16_t kCommandGroupNumber = 0x0000;
constexpr uint16_t kFileMetaGroupNumber = 0x0002;
constexpr std::string_view kBigEndianSyntaxUid = "1.2.840.10008.1.2.2";
constexpr std::string_view kDeflatedSyntaxUid = "1.2.840.10008.1.2.1.99";
constexpr uint64_t kNoEndOffset = UINT64_MAX;
constexpr int kMaxSequenceDepth = 128;
// An item of 8 bytes takes a whole row of values.
constexpr size_t kMaxPerFrameItems = size_t{1} << 22;

struct ElementEncoding {
  bool is_implicit = false;
  bool is_big_endian = false;
};

struct ElementHeader {
  Tag tag = 0;
  Vr vr = 0;
  uint32_t length = 0;
};

bool is_explicit_vr(std::string_view bytes) {
  return bytes[0] >= 'A' && bytes[0] <= 'Z' && bytes[1] >= 'A' && bytes[1] <= 'Z';
}

bool has_32_bit_length(Vr vr) {
  switch (vr) {
    case make_vr("OB"):
    case make_vr("OD"):
    case make_vr("OF"):
    case make_vr("OL"):
    case make_vr("OV"):
    case make_vr("OW"):
    case make_vr("SQ"):
    case make_vr("SV"):
    case make_vr("UC"):
    case make_vr("UN"):
    case make_vr("UR"):
    case make_vr("UT"):
    case make_vr("UV"): return true;
    default: return false;
  }
}

class FileScanner {
 public:
  FileScanner(const Source& source, const Query& query, const ScanOptions& options, ScannedFile& result)
      : file_(source), query_(query), options_(options), result_(result), structure_(result.structure) {}

  void scan() {
    structure_.file_size = static_cast<int64_t>(file_.get_file_size());
    resume_header();
    const std::string_view signature = file_.read_up_to(0, kSignatureBytes);
    if (!is_dicom(signature)) return;
    structure_.is_dicom = 1;
    if (signature.size() == kSignatureBytes && signature.ends_with("DICM")) offset_ = kSignatureBytes;
    scan_leading_group(kFileMetaGroupNumber);
    structure_.data_set_offset = static_cast<int64_t>(offset_);
    structure_.is_deflated = syntax_uid_ == kDeflatedSyntaxUid ? 1 : 0;
    if (structure_.is_deflated != 0) return;
    scan_leading_group(kCommandGroupNumber);
    const ElementEncoding encoding = detect_encoding();
    structure_.is_big_endian = encoding.is_big_endian ? 1 : 0;
    while (structure_.pixel_tag == 0 && offset_ < file_.get_file_size()) {
      scan_top_level_element(encoding);
      ++structure_.top_level_element_count;
    }
    if (structure_.pixel_value_length < 0 && options_.finds_frames) {
      encapsulation_.offset = offset_;
      encapsulation_.declared_frame_count = static_cast<uint64_t>(structure_.declared_frame_count);
      result_.frames = find_frames(file_, encapsulation_);
    }
    if (structure_.pixel_tag != 0 && options_.scans_trailer) scan_trailer(encoding);
  }

 private:
  // The values go to the file's row, or to the last frame's.
  enum class Row : uint8_t { file, frame };

  // These groups are little endian in every transfer syntax.
  void scan_leading_group(uint16_t group_number) {
    while (offset_ < file_.get_file_size() && load_unsigned<uint16_t>(file_.read(offset_, 2)) == group_number)
      scan_top_level_element({});
  }

  // Files often contradict their transfer syntax or lack it, so the first element decides.
  ElementEncoding detect_encoding() {
    const std::string_view bytes = file_.read_up_to(offset_, kItemHeaderBytes);
    if (bytes.size() < kItemHeaderBytes) return {};
    const bool may_be_big_endian = syntax_uid_.empty() || syntax_uid_ == kBigEndianSyntaxUid;
    const auto group_number = load_unsigned<uint16_t>(bytes);
    return {!is_explicit_vr(bytes.substr(sizeof(Tag))),
            may_be_big_endian && std::byteswap(group_number) < group_number};
  }

  ElementHeader read_element_header(ElementEncoding encoding) {
    std::string_view bytes = file_.read(offset_, kItemHeaderBytes);
    offset_ += kItemHeaderBytes;
    const Tag tag = load_tag(bytes, encoding.is_big_endian);
    // Some writers switch to implicit VRs for single elements.
    if (encoding.is_implicit || tag >= kItemTag || !is_explicit_vr(bytes.substr(4)))
      return {tag, 0, load_unsigned<uint32_t>(bytes.substr(4), encoding.is_big_endian)};
    const Vr vr = make_vr(bytes.substr(4));
    if (!has_32_bit_length(vr)) return {tag, vr, load_unsigned<uint16_t>(bytes.substr(6), encoding.is_big_endian)};
    bytes = file_.read(offset_, sizeof(uint32_t));
    offset_ += sizeof(uint32_t);
    return {tag, vr, load_unsigned<uint32_t>(bytes, encoding.is_big_endian)};
  }

  void scan_top_level_element(ElementEncoding encoding) {
    const uint64_t element_offset = offset_;
    const ElementHeader header = read_element_header(encoding);
    const bool has_value = header.length != kUndefinedLength;
    const bool is_offset_table = header.tag == kExtendedOffsetTableTag || header.tag == kExtendedOffsetTableLengthsTag;
    if (header.tag == kIntegerPixelDataTag || header.tag == kFloatPixelDataTag ||
        header.tag == kDoubleFloatPixelDataTag) {
      suspend_header(element_offset);
      return record_pixel_data(header, element_offset);
    }
    if (header.tag == kItemDelimiterTag || header.tag == kSequenceDelimiterTag) return;
    if (header.tag == kTransferSyntaxUidTag && has_value)
      syntax_uid_ = strip_padding(file_.read(offset_, header.length));
    if (header.tag == kNumberOfFramesTag && has_value) read_frame_count(header, encoding);

    const bool is_omitted_from_header = is_offset_table || header.tag == kPerFrameGroupsTag;
    if (is_omitted_from_header) suspend_header(element_offset);
    if (is_offset_table && has_value && options_.finds_frames) read_extended_offset_table(header);
    scan_value(header, encoding, query_.find_child(query_.get_root(), header.tag), Row::file, 0);
    if (is_omitted_from_header) resume_header();
  }

  void scan_trailer(ElementEncoding encoding) {
    for (offset_ = structure_.pixel_element_offset; offset_ < file_.get_file_size();) {
      const ElementHeader header = read_element_header(encoding);
      if (header.tag != kItemDelimiterTag && header.tag != kSequenceDelimiterTag)
        scan_value(header, encoding, nullptr, Row::file, 0);
      result_.trailer_element_ends.push_back(offset_);
    }
  }

  void read_frame_count(const ElementHeader& header, ElementEncoding encoding) {
    double count = 1;
    parse_numbers(file_.read(offset_, header.length), is_numeric(header.vr) ? header.vr : make_vr("IS"),
                  encoding.is_big_endian, false, {&count, 1});
    structure_.declared_frame_count = count >= 1 && count <= INT32_MAX ? static_cast<int64_t>(count) : 1;
  }

  void read_extended_offset_table(const ElementHeader& header) {
    const std::string_view bytes = file_.read(offset_, header.length);
    std::vector<uint64_t>& table =
        header.tag == kExtendedOffsetTableTag ? encapsulation_.extended_offsets : encapsulation_.extended_lengths;
    table.resize(bytes.size() / sizeof(uint64_t));
    for (size_t i = 0; i < table.size(); ++i) table[i] = load_unsigned<uint64_t>(bytes.substr(i * sizeof(uint64_t)));
  }

  void record_pixel_data(const ElementHeader& header, uint64_t element_offset) {
    structure_.pixel_tag = header.tag;
    structure_.pixel_vr = header.vr;
    structure_.pixel_element_offset = static_cast<int64_t>(element_offset);
    structure_.pixel_value_offset = static_cast<int64_t>(offset_);
    // Some writers give encapsulated pixel data a defined length. Native samples could start with an item tag too.
    const bool has_compressed_syntax =
        syntax_uid_.starts_with("1.2.840.10008.1.2.4.") || syntax_uid_ == "1.2.840.10008.1.2.5";
    const auto starts_with_item = [&] {
      const std::string_view bytes = file_.read_up_to(offset_, sizeof(Tag));
      return bytes.size() == sizeof(Tag) && load_tag(bytes) == kItemTag;
    };
    const bool is_encapsulated = header.length == kUndefinedLength || (has_compressed_syntax && starts_with_item());
    structure_.pixel_value_length = is_encapsulated ? -1 : int64_t{header.length};
  }

  // Advances past the value of the element whose `header` has just been read. `node` is null if no attribute is in it.
  void scan_value(const ElementHeader& header, ElementEncoding encoding, const Query::Node* node, Row row, int depth) {
    // PS3.5 6.2.2: the value of a UN element is implicit little endian.
    if (header.vr == make_vr("UN")) encoding.is_big_endian = false;
    const bool is_leaf = node != nullptr && node->attribute >= 0;
    if (header.length == kUndefinedLength) return scan_sequence(header, encoding, is_leaf ? nullptr : node, row, depth);
    file_.require_range(offset_, header.length);
    const bool may_be_sequence = header.vr == 0 || header.vr == make_vr("SQ") || header.vr == make_vr("UN");
    if (node != nullptr && !is_leaf && may_be_sequence) return scan_sequence(header, encoding, node, row, depth);
    if (is_leaf) store_value(node->attribute, header, encoding, row);
    offset_ += header.length;
  }

  void scan_sequence(const ElementHeader& sequence, ElementEncoding encoding, const Query::Node* node, Row row,
                     int depth) {
    if (depth == kMaxSequenceDepth)
      fail(ErrorCode::limit_exceeded, "DICOM sequences are nested more than {} deep at byte {}", depth, offset_);
    const uint64_t begin = offset_;
    const uint64_t end = sequence.length == kUndefinedLength ? kNoEndOffset : begin + sequence.length;
    const bool is_per_frame = depth == 0 && sequence.tag == kPerFrameGroupsTag && node != nullptr;
    while (offset_ < end) {
      const ElementHeader item = read_element_header({true, encoding.is_big_endian});
      if (item.tag == kSequenceDelimiterTag) break;
      // Some writers follow an item of defined length with a delimiter.
      if (item.tag == kItemDelimiterTag) continue;
      if (item.tag != kItemTag) {
        offset_ -= kItemHeaderBytes;
        if (offset_ == begin && end == kNoEndOffset && sequence.vr != make_vr("SQ")) return skip_delimited_bytes();
        fail(ErrorCode::invalid_data, "expected an item of the DICOM sequence {:08X} at byte {}, but found {:08X}",
             sequence.tag, offset_, item.tag);
      }
      if (is_per_frame) add_frame_row();
      scan_item(item, encoding, node, is_per_frame ? Row::frame : row, depth + 1);
      if (!is_per_frame) node = nullptr;
    }
    if (offset_ > end)
      fail(ErrorCode::invalid_data, "the DICOM sequence {:08X} overruns its end at byte {}", sequence.tag, end);
    if (end != kNoEndOffset) offset_ = end;
  }

  void scan_item(const ElementHeader& item, ElementEncoding encoding, const Query::Node* node, Row row, int depth) {
    const uint64_t end = item.length == kUndefinedLength ? kNoEndOffset : offset_ + item.length;
    if (end != kNoEndOffset && node == nullptr) {
      file_.require_range(offset_, item.length);
      offset_ = end;
      return;
    }
    // The items of a UN element, and of some vendors' private sequences, have implicit VRs in any transfer syntax.
    if (!encoding.is_implicit && offset_ < end)
      encoding.is_implicit = !is_explicit_vr(file_.read(offset_, kItemHeaderBytes).substr(sizeof(Tag)));
    while (offset_ < end) {
      const ElementHeader header = read_element_header(encoding);
      if (header.tag == kItemDelimiterTag) return;
      if (header.tag == kSequenceDelimiterTag) {
        offset_ -= kItemHeaderBytes;
        return;
      }
      scan_value(header, encoding, node != nullptr ? query_.find_child(*node, header.tag) : nullptr, row, depth);
    }
  }

  // Skips a value of undefined length that has no items, as some private elements have.
  void skip_delimited_bytes() {
    while (load_tag(file_.read(offset_, kItemHeaderBytes)) != kSequenceDelimiterTag) ++offset_;
    offset_ += kItemHeaderBytes;
  }

  void add_frame_row() {
    std::vector<double>& values = result_.frame_values;
    if (values.size() == kMaxPerFrameItems * query_.get_frame_column_count())
      fail(ErrorCode::limit_exceeded, "the DICOM file has more than {} per-frame functional groups", kMaxPerFrameItems);
    values.resize(values.size() + query_.get_frame_column_count(), NAN);
  }

  void store_value(int attribute_index, const ElementHeader& header, ElementEncoding encoding, Row row) {
    const Attribute& attribute = query_.get_attribute(attribute_index);
    const size_t column = query_.get_column(attribute_index);
    const std::span<double> values =
        row == Row::file ? result_.values : std::span(result_.frame_values).last(query_.get_frame_column_count());
    std::string_view value = file_.read(offset_, header.length);
    if (is_numeric(attribute.vr)) {
      return parse_numbers(value, is_numeric(header.vr) ? header.vr : attribute.vr, encoding.is_big_endian,
                           attribute.allows_more_values, values.subspan(column, attribute.multiplicity));
    }
    if (attribute.vr != make_vr("OB")) value = strip_padding(value);
    if (value.empty()) return;
    // Consecutive frames mostly have the same value.
    size_t& index = last_string_indices_[column];
    if (index >= result_.strings.size() || result_.strings[index] != value) {
      index = result_.strings.size();
      result_.strings.emplace_back(value);
    }
    values[column] = static_cast<double>(index);
  }

  // The bytes from here to the next `suspend_header` become part of `ScannedFile::header`.
  void resume_header() {
    header_begin_ = offset_;
    if (options_.keeps_header) file_.set_retained_offset(offset_);
  }

  void suspend_header(uint64_t end) {
    if (options_.keeps_header) result_.header += file_.read(header_begin_, end - header_begin_);
    file_.set_retained_offset(std::nullopt);
  }

  SlidingWindow file_;
  const Query& query_;
  const ScanOptions& options_;
  ScannedFile& result_;
  FileStructure& structure_;
  uint64_t offset_ = 0;
  uint64_t header_begin_ = 0;
  std::string syntax_uid_;
  Encapsulation encapsulation_;
  std::vector<size_t> last_string_indices_ = std::vector<size_t>(query_.get_column_count(), SIZE_MAX);
};

}  // namespace

ScannedFile scan_file(const Source& source, const Query& query, const ScanOptions& options) {
  ScannedFile result;
  result.values.assign(query.get_column_count(), NAN);
  try {
    FileScanner(source, query, options, result).scan();
  } catch (const Error& error) {
    result.error = error;
  }
  return result;
}

}  // namespace subband::dicom
