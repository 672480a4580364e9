// Combines the JP2 boxes and the main header into an Info.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/input.h"
#include "codecs/j2k/codestream/header.h"
#include "codecs/j2k/container/boxes.h"
#include "subband/info.h"

namespace subband::j2k {

// The boxes and the main header of a file, validated against each other.
struct FileHeaders {
  FileHeaders(RangeReader& range_reader, uint64_t file_size, const Limits& limits);

  std::shared_ptr<Info> info;
  // `container.mapping` is reordered to the channel order of the decoded image.
  Container container;
  MainHeader main_header;
};

// Returns the smallest sample type that can represent all `channels`.
SampleType get_smallest_sample_type(std::span<const ChannelInfo> channels);

// Returns whether there are at least three components, and components 1 and 2 are more subsampled than component 0.
bool has_subsampled_chroma(const ReferenceGrid& grid);

}  // namespace subband::j2k
