#include "codecs/j2k/codestream/outline.h"

#include <algorithm>

#include "base/byte_reader.h"
#include "codecs/j2k/codestream/markers.h"

namespace subband::j2k {
namespace {

class OutlineReader {
 public:
  OutlineReader(std::span<const uint8_t> file, uint64_t codestream_begin, CodestreamOutline& outline)
      : file_(file), remaining_{codestream_begin, file.size()}, outline_(outline) {}

  bool read_main_header() {
    // The last 8 bytes of a box header contain its length, also if that has 64 bits.
    if (!append_header_bytes({0, remaining_.begin - std::min<uint64_t>(remaining_.begin, 8)})) return false;
    if (peek_u16(0) != marker::kSoc || peek_u16(2) != marker::kSiz) return false;
    uint64_t run_begin = remaining_.begin;
    remaining_.begin += 2;
    for (uint16_t code = peek_u16(0); code != marker::kSot; code = peek_u16(0)) {
      const uint64_t segment_begin = remaining_.begin;
      constexpr uint64_t kLayerCountOffset = 6;
      if (code == marker::kCod && peek_u16(kLayerCountOffset) != 1) return false;
      if (!skip_segment()) return false;
      switch (code) {
        case marker::kCom:
        case marker::kTlm:
          if (!append_header_bytes({run_begin, segment_begin})) return false;
          run_begin = remaining_.begin;
          break;
        case marker::kSiz:
        case marker::kCap:
        case marker::kCod:
        case marker::kCoc:
        case marker::kQcd:
        case marker::kQcc:
        case marker::kRgn:
        case marker::kNlt: break;
        default: return false;
      }
    }
    return append_header_bytes({run_begin, remaining_.begin});
  }

  bool read_tile_parts() {
    uint32_t declared_count = 0;
    for (uint32_t index = 0; peek_u16(0) == marker::kSot; ++index) {
      const uint32_t length = uint32_t{peek_u16(6)} << 16 | peek_u16(8);
      const uint32_t part_count = peek_u16(10) & 0xFF;
      if (peek_u16(2) != marker::kSotSize - 2 || peek_u16(4) != 0 || length < marker::kSotSize ||
          length > remaining_.size() || uint32_t{peek_u16(10)} >> 8 != index ||
          (part_count != 0 && declared_count != 0 && part_count != declared_count)) {
        return false;
      }
      declared_count = std::max(declared_count, part_count);
      remaining_ = {remaining_.begin + marker::kSotSize, remaining_.begin + length};
      for (uint16_t code = peek_u16(0); code != marker::kSod; code = peek_u16(0)) {
        if ((code != marker::kPlt && code != marker::kCom) || !skip_segment()) return false;
        outline_.has_plt |= code == marker::kPlt;
      }
      outline_.tile_part_bodies.push_back({remaining_.begin + 2, remaining_.end});
      remaining_ = {remaining_.end, file_.size()};
    }
    return peek_u16(0) == marker::kEoc && (declared_count == 0 || declared_count == outline_.tile_part_bodies.size());
  }

 private:
  // Returns 0 past the end of `remaining_`.
  [[nodiscard]] uint16_t peek_u16(uint64_t offset) const {
    return offset + 2 <= remaining_.size() ? load_big_endian<uint16_t>(&file_[remaining_.begin + offset]) : 0;
  }

  bool skip_segment() {
    const uint64_t size = peek_u16(2) + 2U;
    if (size < 4 || size > remaining_.size()) return false;
    remaining_.begin += size;
    return true;
  }

  bool append_header_bytes(ByteInterval range) {
    constexpr uint64_t kMaxHeaderBytes = 8192;
    if (outline_.header_bytes.size() + range.size() > kMaxHeaderBytes) return false;
    outline_.header_bytes.insert(outline_.header_bytes.end(), file_.data() + range.begin, file_.data() + range.end);
    return true;
  }

  std::span<const uint8_t> file_;
  ByteInterval remaining_;
  CodestreamOutline& outline_;
};

}  // namespace

bool read_outline(std::span<const uint8_t> file, uint64_t codestream_begin, CodestreamOutline& outline) {
  outline.header_bytes.clear();
  outline.tile_part_bodies.clear();
  outline.has_plt = false;
  OutlineReader reader(file, codestream_begin, outline);
  return reader.read_main_header() && reader.read_tile_parts();
}

}  // namespace subband::j2k
