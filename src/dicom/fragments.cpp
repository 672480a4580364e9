#include "dicom/fragments.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "base/fail.h"
#include "dicom/elements.h"

namespace subband::dicom {
namespace {

using std::literals::operator""sv;

// JPEG's SOI and the first byte of any marker; JPEG 2000's SOC and SIZ; the JP2 signature box.
constexpr std::array kFrameSignatures{"\xFF\xD8\xFF"sv, "\xFF\x4F\xFF\x51"sv, "\0\0\0\x0CjP"sv};
constexpr std::string_view kFrameEndMarker = "\xFF\xD9";
// A shorter fragment after an end marker is padding.
constexpr uint64_t kMinFrameBytes = 32;
// With fewer frames, reading every item header is cheap, and it detects a corrupt offset table at once.
constexpr size_t kMinUnverifiedFrames = 16;

// Returns the value of the item at `offset`, or nothing at the Sequence Delimitation Item or at the end of the file.
std::optional<Fragment> read_fragment_header(SlidingWindow& file, uint64_t offset) {
  const std::string_view header = file.read_up_to(offset, kItemHeaderBytes);
  if (header.size() < sizeof(Tag) || load_tag(header) == kSequenceDelimiterTag) return std::nullopt;
  file.require_range(offset, kItemHeaderBytes);
  const auto size = load_unsigned<uint32_t>(header.substr(sizeof(Tag)));
  if (load_tag(header) != kItemTag || size == kUndefinedLength) {
    fail(ErrorCode::invalid_data,
         "expected a DICOM item of defined length at byte {}, but found the tag {:08X} and the length {}", offset,
         load_tag(header), size);
  }
  return Fragment{offset + kItemHeaderBytes, size};
}

// Returns the absolute offset of each frame's first item, or nothing unless they ascend from the first item on.
std::vector<uint64_t> read_basic_offset_table(SlidingWindow& file, Fragment table) {
  const std::string_view bytes = file.read(table.offset, table.size);
  std::vector<uint64_t> offsets(bytes.size() / sizeof(uint32_t));
  for (size_t i = 0; i < offsets.size(); ++i)
    offsets[i] = table.get_end() + load_unsigned<uint32_t>(bytes.substr(i * sizeof(uint32_t)));
  const bool is_valid = !offsets.empty() && offsets.front() == table.get_end() &&
                        std::ranges::adjacent_find(offsets, std::greater_equal()) == offsets.end();
  if (!is_valid) offsets.clear();
  return offsets;
}

// Takes the frames from the offset table alone, if it is right about the first and the last frame.
std::optional<EncapsulatedFrames> trust_offset_table(SlidingWindow& file, std::span<const uint64_t> offsets) {
  const std::vector<Fragment> first_frame = read_fragment_headers(file, offsets[0], offsets[1]);
  if (first_frame.empty() || first_frame.back().get_end() != offsets[1]) return std::nullopt;
  const std::string_view last_tag = file.read_up_to(offsets.back(), sizeof(Tag));
  if (last_tag.size() < sizeof(Tag) || load_tag(last_tag) != kItemTag) return std::nullopt;
  const std::vector<Fragment> last_frame = read_fragment_headers(file, offsets.back());
  if (last_frame.empty() || group_by_signature(file, last_frame, 1).size() != 1) return std::nullopt;

  EncapsulatedFrames frames{std::vector<Fragment>(offsets.size()), std::vector<uint32_t>(offsets.size(), 1), true};
  for (size_t i = 0; i < offsets.size(); ++i)
    frames.ranges[i] = {offsets[i],
                        (i + 1 < offsets.size() ? offsets[i + 1] : last_frame.back().get_end()) - offsets[i]};
  return frames;
}

// Returns nothing unless each of `offsets` is the start of an item, or lies past the last one.
std::optional<EncapsulatedFrames> group_by_offset_table(SlidingWindow& file, const std::vector<Fragment>& fragments,
                                                        std::span<const uint64_t> offsets) {
  EncapsulatedFrames frames{fragments, {}};
  auto first = fragments.begin();
  for (size_t i = 0; i < offsets.size(); ++i) {
    if (first == fragments.end()) {
      // A frame that is missing from a truncated file gets a range past its end, so that only its reads fail.
      frames.ranges.push_back({std::max(offsets[i], file.get_file_size()), 1});
      frames.range_counts.push_back(1);
      continue;
    }
    if (first->offset != offsets[i] + kItemHeaderBytes) return std::nullopt;
    if (i + 1 == offsets.size()) {
      // The table may omit the last frames.
      const std::vector<uint32_t> counts = group_by_signature(file, {first, fragments.end()}, 1);
      frames.range_counts.insert(frames.range_counts.end(), counts.begin(), counts.end());
      break;
    }
    const auto end =
        std::ranges::lower_bound(first, fragments.end(), offsets[i + 1] + kItemHeaderBytes, {}, &Fragment::offset);
    frames.range_counts.push_back(static_cast<uint32_t>(end - first));
    first = end;
  }
  return frames;
}

}  // namespace

std::vector<Fragment> read_fragment_headers(SlidingWindow& file, uint64_t offset, uint64_t end) {
  std::vector<Fragment> fragments;
  // The last 8 bytes of a file cannot hold a fragment with data, and reading the delimiter could be a request.
  if (file.is_remote()) end = std::min(end, file.get_file_size() - kItemHeaderBytes);
  while (offset < end) {
    const std::optional<Fragment> fragment = read_fragment_header(file, offset);
    if (!fragment) break;
    offset = fragments.emplace_back(*fragment).get_end();
  }
  return fragments;
}

std::vector<uint32_t> group_by_signature(SlidingWindow& file, std::span<const Fragment> fragments,
                                         uint64_t expected_count) {
  if (fragments.size() == 1) return {1};
  // The end marker may be followed by a padding byte.
  constexpr size_t kTailBytes = 3;
  constexpr uint64_t kPrefixBytes = 6;
  std::string signature;
  std::vector<bool> starts_frame;
  std::vector<bool> may_start_corrupt_frame;
  for (const Fragment& fragment : fragments) {
    const std::string_view bytes =
        file.read_up_to(fragment.offset - kItemHeaderBytes - kTailBytes,
                        kTailBytes + kItemHeaderBytes + std::min(fragment.size, kPrefixBytes));
    const std::string_view prefix = bytes.substr(std::min<uint64_t>(bytes.size(), kTailBytes + kItemHeaderBytes));
    const bool follows_end_marker = bytes.substr(0, kTailBytes).contains(kFrameEndMarker);
    const auto known_signature = std::ranges::find_if(
        kFrameSignatures, [&](std::string_view candidate) { return prefix.starts_with(candidate); });
    const bool has_known_signature = known_signature != kFrameSignatures.end();
    if (starts_frame.empty()) signature = has_known_signature ? *known_signature : prefix.substr(0, 4);
    starts_frame.push_back(starts_frame.empty() || (!signature.empty() && prefix.starts_with(signature)) ||
                           (follows_end_marker && has_known_signature));
    may_start_corrupt_frame.push_back(follows_end_marker && fragment.size >= kMinFrameBytes);
  }
  const bool has_expected_count = std::cmp_equal(std::ranges::count(starts_frame, true), expected_count);
  std::vector<uint32_t> counts;
  for (size_t i = 0; i < fragments.size(); ++i) {
    if (starts_frame[i] || (!has_expected_count && may_start_corrupt_frame[i])) counts.push_back(0);
    ++counts.back();
  }
  return counts;
}

EncapsulatedFrames find_frames(SlidingWindow& file, const Encapsulation& encapsulation) {
  const auto& [offset, declared_count, extended_offsets, extended_lengths] = encapsulation;
  const Fragment table = read_fragment_header(file, offset).value_or(Fragment{offset, 0});
  if (extended_offsets.size() == extended_lengths.size() && extended_offsets.size() >= declared_count) {
    EncapsulatedFrames frames{{}, std::vector<uint32_t>(extended_offsets.size(), 1)};
    frames.ranges.reserve(extended_offsets.size());
    // Clamping prevents an overflow, and leaves a corrupt range outside the file.
    for (size_t i = 0; i < extended_offsets.size(); ++i) {
      frames.ranges.push_back({table.get_end() + kItemHeaderBytes + std::min(extended_offsets[i], file.get_file_size()),
                               std::min(extended_lengths[i], file.get_file_size())});
    }
    return frames;
  }
  if (table.size % sizeof(uint32_t) != 0) {
    fail(ErrorCode::invalid_data, "the Basic Offset Table at byte {} has {} bytes, not a multiple of 4", table.offset,
         table.size);
  }

  const std::vector<uint64_t> offsets = read_basic_offset_table(file, table);
  const bool is_table_complete = offsets.size() >= declared_count;
  if (is_table_complete && offsets.size() >= kMinUnverifiedFrames) {
    if (auto frames = trust_offset_table(file, offsets)) return std::move(*frames);
  }
  std::vector<Fragment> fragments = read_fragment_headers(file, table.get_end());
  if (fragments.empty()) fail(ErrorCode::truncated, "the DICOM pixel data at byte {} has no fragment", offset);
  if (is_table_complete) {
    if (auto frames = group_by_offset_table(file, fragments, offsets)) return std::move(*frames);
  }
  std::vector<uint32_t> counts = fragments.size() == declared_count
                                     ? std::vector<uint32_t>(fragments.size(), 1)
                                     : group_by_signature(file, fragments, declared_count);
  if (counts.size() < declared_count) {
    fail(ErrorCode::truncated, "the DICOM pixel data at byte {} has {} frames, expected {}", offset, counts.size(),
         declared_count);
  }
  if (counts.size() > declared_count) {
    const std::string_view next_tag = file.read_up_to(fragments.back().get_end(), sizeof(Tag));
    if (next_tag.size() < sizeof(Tag) || load_tag(next_tag) != kSequenceDelimiterTag) {
      fail(ErrorCode::truncated,
           "the DICOM pixel data at byte {} is truncated after {} frames, and NumberOfFrames does not declare their "
           "count",
           offset, counts.size());
    }
  }
  return {std::move(fragments), std::move(counts)};
}

}  // namespace subband::dicom
