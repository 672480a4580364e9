#include "device/cuda/payload.h"

#include <algorithm>
#include <utility>

#include "base/assert.h"
#include "base/thread_pool.h"
#include "simd/non_temporal_copy.h"

namespace subband::cuda {
namespace {

// A gap of up to this many bytes between two items, such as their headers, is uploaded too, which saves a copy.
constexpr uintptr_t kMaxGapBytes = 4096;
// Below this average size, the fixed cost of a copy exceeds the cost of staging its bytes.
constexpr uint64_t kMinCopyBytes = 32 << 10;

uintptr_t get_address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

bool contains(std::span<const uint8_t> outer, const uint8_t* begin, size_t size) {
  return get_address(begin) >= get_address(outer.data()) &&
         get_address(begin) + size <= get_address(outer.data()) + outer.size();
}

}  // namespace

void StagedPayload::stage(uint64_t offset, std::span<std::byte> destination) const {
  if (destination.empty()) return;
  SUBBAND_ASSERT(offset + destination.size() <= size());
  for (auto run = std::ranges::upper_bound(runs_, offset, {}, &Run::offset) - 1; !destination.empty(); ++run) {
    const auto bytes = run->bytes.subspan(offset - run->offset);
    const size_t count = std::min(bytes.size(), destination.size());
    copy_non_temporal(destination.data(), bytes.data(), count);
    offset += count;
    destination = destination.subspan(count);
  }
  store_fence();
}

void upload_with_payloads(const SubBatchContext& context, const UploadBuffer& buffer, Section<std::byte> section,
                          std::span<const StagedPayload* const> payloads,
                          const std::function<void(size_t)>& write_descriptors,
                          const std::function<void()>& finish_descriptors) {
  constexpr uint64_t kMinSliceBytes = 256 << 10;
  constexpr uint64_t kMaxSliceBytes = 8 << 20;
  std::vector<uint64_t> offsets(payloads.size() + 1);
  for (size_t i = 0; i < payloads.size(); ++i) offsets[i + 1] = offsets[i] + payloads[i]->size();
  SUBBAND_ASSERT(offsets.back() == section.count);
  const uint64_t slice_bytes =
      round_up<uint64_t>(std::clamp(section.count / (2 * context.thread_count), kMinSliceBytes, kMaxSliceBytes), 4096);
  const size_t slice_count = ceil_div<uint64_t>(section.count, slice_bytes);
  const auto stage_range = [&](uint64_t begin, uint64_t end) {
    for (size_t i = std::ranges::upper_bound(offsets, begin) - offsets.begin() - 1; begin < end; ++i) {
      const uint64_t count = std::min(offsets[i + 1], end) - begin;
      payloads[i]->stage(begin - offsets[i], {buffer.get_host(section) + begin, count});
      begin += count;
    }
  };
  const bool is_single_copy = slice_count <= 1;
  const size_t thread_count = is_single_copy && payloads.size() == 1 ? 1 : context.thread_count;
  parallel_for(payloads.size() + slice_count, thread_count, [&](size_t index) {
    if (index < payloads.size()) return write_descriptors(index);
    const uint64_t begin = (index - payloads.size()) * slice_bytes;
    const uint64_t end = std::min<uint64_t>(begin + slice_bytes, section.count);
    stage_range(begin, end);
    if (is_single_copy) return;
    const DeviceScope scope(context.scheduler.device_index);
    buffer.upload(section.offset + begin, section.offset + end);
  });
  if (finish_descriptors) finish_descriptors();
  buffer.upload(0, is_single_copy ? section.get_end() : section.offset);
}

bool PinnedRangeFinder::add(std::span<const uint8_t> bytes, uint64_t required_bytes) {
  if (bytes.empty()) return true;
  if (item_begin_ == nullptr) {
    if (!contains(allocation_, bytes.data(), bytes.size())) allocation_ = find_pinned_allocation(bytes.data());
    item_begin_ = item_end_ = bytes.data();
  }
  if (!contains(allocation_, bytes.data(), bytes.size())) return false;
  item_begin_ = std::min(item_begin_, bytes.data());
  item_end_ = std::max(item_end_, bytes.data() + bytes.size());
  required_bytes_ += required_bytes;
  return true;
}

void PinnedRangeFinder::end_item() {
  if (item_begin_ != nullptr) {
    const uintptr_t gap = get_address(item_begin_) - get_address(previous_end_);
    const bool is_gap_small = gap <= kMaxGapBytes ||
                              (gap <= kMinCopyBytes && !is_wasteful(uploaded_bytes_ + gap + (item_end_ - item_begin_)));
    const bool is_adjacent =
        is_gap_small && contains(allocation_, previous_end_, 0) && previous_end_ != allocation_.data();
    if (is_adjacent) item_begin_ = previous_end_;
    copy_count_ += is_adjacent ? 0 : 1;
    previous_end_ = item_end_;
  }
  uploaded_bytes_ += ranges_.emplace_back(item_begin_, item_end_).size();
  item_begin_ = item_end_ = nullptr;
}

PinnedRanges PinnedRangeFinder::finish() && {
  if (required_bytes_ == 0 || is_wasteful(uploaded_bytes_) || uploaded_bytes_ < copy_count_ * kMinCopyBytes) return {};
  return std::move(ranges_);
}

void upload_pinned_ranges(const PinnedRanges& ranges, std::byte* destination, cudaStream_t stream) {
  CopyBatch copies;
  const uint8_t* previous_end = nullptr;
  for (const std::span<const uint8_t> range : ranges) {
    if (range.empty()) continue;
    if (range.data() == previous_end) {
      copies.bytes.back() += range.size();
    } else {
      copies.destinations.push_back(get_address(destination));
      copies.sources.push_back(get_address(range.data()));
      copies.bytes.push_back(range.size());
    }
    destination += range.size();
    previous_end = std::to_address(range.end());
  }
  if (previous_end != nullptr) enqueue_copy_batch(copies, stream);
}

}  // namespace subband::cuda
