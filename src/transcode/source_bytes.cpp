#include "transcode/source_bytes.h"

#include <algorithm>

#include "base/byte_reader.h"
#include "base/byte_writer.h"
#include "codecs/jpeg/headers.h"

namespace subband {
namespace {

// The concatenated contents of the boxes of each type, which records consume in order.
class Payloads {
 public:
  Payloads(std::span<const UuidBox> uuids, std::span<const uint8_t> icc) {
    for (const UuidBox& box : uuids) {
      if (box.id == jpeg::kExifId) ByteWriter(contents_[get_index(PayloadBox::exif)]).append(box.data);
      if (box.id == jpeg::kXmpId) ByteWriter(contents_[get_index(PayloadBox::xmp)]).append(box.data);
    }
    ByteWriter(contents_[get_index(PayloadBox::icc)]).append(icc);
  }

  // Returns fewer than `size` bytes if fewer remain.
  [[nodiscard]] std::span<const uint8_t> peek(PayloadBox box, size_t size) const {
    const auto remaining = std::span(contents_[get_index(box)]).subspan(offsets_[get_index(box)]);
    return remaining.first(std::min(size, remaining.size()));
  }
  void consume(PayloadBox box, size_t size) { offsets_[get_index(box)] += size; }

 private:
  static constexpr size_t get_index(PayloadBox box) { return static_cast<size_t>(box); }

  std::array<std::vector<uint8_t>, 4> contents_;
  std::array<size_t, 4> offsets_{};
};

}  // namespace

UuidBox make_source_bytes_box(std::span<const SourceRange> ranges, std::span<const UuidBox> uuids,
                              std::span<const uint8_t> icc) {
  Payloads payloads(uuids, icc);
  UuidBox box{kSourceBytesId, {}};
  ByteWriter writer(box.data);
  for (const SourceRange& range : ranges) {
    const bool is_shared =
        std::ranges::equal(range.bytes.last(range.payload_size), payloads.peek(range.payload_box, range.payload_size));
    const size_t payload_size = is_shared ? range.payload_size : 0;
    payloads.consume(range.payload_box, payload_size);
    writer.write_uint(range.offset, 8);
    writer.write_u32(range.bytes.size() - payload_size);
    writer.write_u8(static_cast<uint8_t>(payload_size != 0 ? range.payload_box : PayloadBox::none));
    writer.write_u16(payload_size);
    writer.append(range.bytes.first(range.bytes.size() - payload_size));
  }
  return box;
}

std::vector<RecoveredRange> recover_source_bytes(const Info& info) {
  constexpr size_t kRecordHeaderSize = 15;
  Payloads payloads(info.uuids, info.icc);
  std::vector<RecoveredRange> ranges;
  for (const UuidBox& box : info.uuids) {
    ByteReader reader(box.data, "source bytes box", 0);
    while (box.id == kSourceBytesId && reader.get_remaining_size() >= kRecordHeaderSize) {
      const uint64_t offset = reader.read_uint(8);
      const size_t size = reader.read_u32();
      const auto payload_box = static_cast<PayloadBox>(reader.read_u8());
      const size_t payload_size = reader.read_u16();
      if (size > reader.get_remaining_size() || payload_box > PayloadBox::icc) break;
      const auto payload = payloads.peek(payload_box, payload_size);
      if (payload.size() != payload_size) break;
      payloads.consume(payload_box, payload_size);
      ByteWriter writer(ranges.emplace_back(offset).bytes);
      writer.append(reader.read_bytes(size));
      writer.append(payload);
    }
  }
  return ranges;
}

}  // namespace subband
