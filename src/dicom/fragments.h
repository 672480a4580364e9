// Finds the frames of encapsulated pixel data (PS3.5 A.4).
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "dicom/sliding_window.h"

namespace subband::dicom {

// It has the memory layout of `ByteRange`. A range may extend past the end of a truncated file.
struct Fragment {
  uint64_t offset = 0;
  uint64_t size = 0;

  [[nodiscard]] uint64_t get_end() const { return offset + size; }
  bool operator==(const Fragment&) const = default;
};

struct EncapsulatedFrames {
  std::vector<Fragment> ranges;
  // The number of consecutive `ranges` of each frame.
  std::vector<uint32_t> range_counts;
  // If set, each frame is one range that includes the headers of its items, which have not been read.
  bool has_item_headers = false;

  bool operator==(const EncapsulatedFrames&) const = default;
};

// What the data set says about its encapsulated pixel data.
struct Encapsulation {
  // The offset of the first item, which is the Basic Offset Table.
  uint64_t offset = 0;
  // NumberOfFrames, at least 1.
  uint64_t declared_frame_count = 1;
  // The values of ExtendedOffsetTable and ExtendedOffsetTableLengths.
  std::vector<uint64_t> extended_offsets;
  std::vector<uint64_t> extended_lengths;
};

// Returns the values of the items that start in [offset, end), up to the Sequence Delimitation Item or the end of the
// file.
std::vector<Fragment> read_fragment_headers(SlidingWindow& file, uint64_t offset, uint64_t end = UINT64_MAX);

// Returns at least the declared number of frames, or throws `truncated` or `invalid_data`.
EncapsulatedFrames find_frames(SlidingWindow& file, const Encapsulation& encapsulation);

// Groups `fragments`, which are not empty, into frames by their first bytes, and returns each frame's fragment count.
//
// A frame starts with the first frame's signature, or with any signature after an end marker. The end marker alone is
// not required, because padding may hide it. If that does not yield `expected_count` frames, a fragment after an end
// marker also starts a frame, whose signature is then corrupt.
std::vector<uint32_t> group_by_signature(SlidingWindow& file, std::span<const Fragment> fragments,
                                         uint64_t expected_count);

}  // namespace subband::dicom
