// Lists the data of a transcoding source that is neither coding parameters nor packets.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/input.h"
#include "codecs/j2k/container/file_headers.h"

namespace subband::j2k {

struct SourceSegment {
  // Returns whether the segment stays valid in a recoded codestream, as COM and CRG do. An unknown marker segment may
  // not.
  [[nodiscard]] bool is_copied() const { return code == 0xFF64 || code == 0xFF63; }

  uint16_t code;
  // The range includes the marker.
  ByteInterval range;
  // This is empty for the main header.
  std::optional<uint32_t> tile_index;
};

struct SourceSegments {
  // The marker segments that the writer does not regenerate, and those that it does.
  std::vector<SourceSegment> segments;
  std::vector<SourceSegment> coding_segments;
  // The bytes after the last tile-part and EOC, up to the end of the codestream box or file.
  ByteInterval trailer;
};

SourceSegments list_source_segments(RangeReader& range_reader, const FileHeaders& headers);

}  // namespace subband::j2k
