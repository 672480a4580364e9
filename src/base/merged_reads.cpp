#include "base/merged_reads.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace subband {
namespace {

// Gaps up to these sizes cost less to read than another request.
constexpr uint64_t kMaxLocalGap = 16 << 10;
constexpr uint64_t kMaxRemoteGap = 32 << 10;

// `ranges` must be sorted by `begin`. `should_merge` is called with the size of each gap, in order.
void merge_sorted_ranges(std::vector<ByteInterval>& ranges, auto should_merge) {
  size_t count = 0;
  for (const ByteInterval range : ranges) {
    if (count != 0 && (range.begin <= ranges[count - 1].end || should_merge(range.begin - ranges[count - 1].end))) {
      ranges[count - 1].end = std::max(ranges[count - 1].end, range.end);
    } else {
      ranges[count++] = range;
    }
  }
  ranges.resize(count);
}

ByteInterval get_read_interval(const RangeRead& range) {
  return {range.offset, range.offset + range.destination.size()};
}

void read_ranges_without_throwing(const Reader& reader, std::span<RangeRead> ranges) {
  try {
    if (!ranges.empty()) reader.read_ranges(ranges);
  } catch (const std::exception&) {
    for (RangeRead& range : ranges) range.error = std::current_exception();
  }
}

}  // namespace

std::vector<ByteInterval> merge_ranges(std::vector<ByteInterval> ranges, bool is_remote) {
  std::erase_if(ranges, [](ByteInterval range) { return range.size() == 0; });
  std::ranges::sort(ranges, {}, &ByteInterval::begin);
  merge_sorted_ranges(ranges, [&](uint64_t gap) { return !is_remote && gap <= kMaxLocalGap; });
  if (!is_remote) return ranges;

  // The budget is spent on the smallest gaps, which saves the most requests.
  std::vector<uint64_t> gaps;
  uint64_t budget = 0;
  for (size_t index = 0; index < ranges.size(); ++index) {
    budget += ranges[index].size();
    if (index != 0) gaps.push_back(ranges[index].begin - ranges[index - 1].end);
  }
  budget /= 2;
  std::ranges::sort(gaps);
  uint64_t largest_gap = 0;
  size_t largest_gap_count = 0;
  for (const uint64_t gap : gaps) {
    if (gap > std::min(budget, kMaxRemoteGap)) break;
    budget -= gap;
    largest_gap_count = gap == std::exchange(largest_gap, gap) ? largest_gap_count + 1 : 1;
  }
  merge_sorted_ranges(ranges, [&](uint64_t gap) {
    if (gap != largest_gap || largest_gap_count == 0) return gap < largest_gap;
    --largest_gap_count;
    return true;
  });
  return ranges;
}

void read_merged_ranges(const Reader& reader, std::span<RangeRead> ranges) {
  std::vector<ByteInterval> intervals(ranges.size());
  std::ranges::transform(ranges, intervals.begin(), get_read_interval);
  intervals = merge_ranges(std::move(intervals), reader.is_remote());
  std::vector<std::unique_ptr<uint8_t[]>> buffers;
  std::vector<RangeRead> requests;
  for (const ByteInterval interval : intervals) {
    buffers.push_back(std::make_unique_for_overwrite<uint8_t[]>(interval.size()));
    requests.push_back({interval.begin, {buffers.back().get(), interval.size()}});
  }
  read_ranges_without_throwing(reader, requests);

  std::vector<RangeRead> retries;
  std::vector<RangeRead*> retried_ranges;
  for (RangeRead& range : ranges) {
    if (range.destination.empty()) continue;
    const RangeRead& request = *std::prev(std::ranges::upper_bound(requests, range.offset, {}, &RangeRead::offset));
    if (!request.error) {
      std::ranges::copy(request.destination.subspan(range.offset - request.offset, range.destination.size()),
                        range.destination.begin());
    } else if (request.destination.size() == range.destination.size()) {
      range.error = request.error;
    } else {
      retries.push_back(range);
      retried_ranges.push_back(&range);
    }
  }
  read_ranges_without_throwing(reader, retries);
  for (size_t index = 0; index < retries.size(); ++index) retried_ranges[index]->error = retries[index].error;
}

}  // namespace subband
