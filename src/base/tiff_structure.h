// The IFD structure of TIFF, BigTIFF and the JPEG XR container. Reading past the end of the file throws Truncation.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "base/file_view.h"

namespace subband {

struct TiffField {
  static constexpr uint16_t kAscii = 2;
  static constexpr uint16_t kLong = 4;
  static constexpr uint16_t kDouble = 12;
  static constexpr uint16_t kLong8 = 16;

  uint16_t tag = 0;
  uint16_t type = 0;
  uint64_t count = 0;
  // The location of the values, which may be inside the IFD entry.
  ByteInterval range;

  // Whether the values are offsets of child IFDs.
  [[nodiscard]] bool is_ifd_pointer() const;
};

struct TiffIfd {
  // In file order. Fields of unknown types are omitted, since their size is unknown.
  std::vector<TiffField> fields;
  ByteInterval range;
  uint64_t next_offset = 0;

  // Returns an empty field if `tag` is absent.
  [[nodiscard]] TiffField find_field(uint16_t tag) const;
};

class TiffStructure {
 public:
  explicit TiffStructure(FileView& file);

  [[nodiscard]] std::endian get_byte_order() const { return byte_order_; }
  uint64_t read_first_ifd_offset() { return read_uint(offset_bytes_, offset_bytes_); }
  TiffIfd read_ifd(uint64_t offset);
  std::vector<uint64_t> read_integers(const TiffField& field);

  // Returns the ranges of the header and of every IFD, value, strip and tile.
  std::vector<ByteInterval> find_referenced_ranges();
  // Returns the remaining ranges that hold a nonzero byte, in ascending order.
  std::vector<ByteInterval> find_unreferenced_ranges();

 private:
  uint64_t read_uint(uint64_t offset, size_t length) { return file_.read_uint(offset, length, byte_order_); }

  FileView& file_;
  std::endian byte_order_;
  size_t offset_bytes_;
  // Entries and integers that may still be read. This keeps the time linear in the file size if IFDs or arrays overlap.
  int64_t remaining_reads_;
};

}  // namespace subband
