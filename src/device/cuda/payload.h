// How compressed bytes cross PCIe: host threads stage them in pinned memory, or the copy engine reads them directly
// from memory that the caller has pinned.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "device/cuda/sub_batch.h"

namespace subband::cuda {

// The concatenation of byte ranges in host memory.
class StagedPayload {
 public:
  void append(std::span<const uint8_t> bytes) {
    if (bytes.empty()) return;
    if (runs_.empty() || std::to_address(runs_.back().bytes.end()) != bytes.data())
      return runs_.push_back({bytes, size()});
    runs_.back().bytes = {runs_.back().bytes.data(), runs_.back().bytes.size() + bytes.size()};
  }

  [[nodiscard]] uint64_t size() const { return runs_.empty() ? 0 : runs_.back().offset + runs_.back().bytes.size(); }

  // Fills `destination` with the bytes from `offset` on, using non-temporal stores.
  void stage(uint64_t offset, std::span<std::byte> destination) const;

 private:
  struct Run {
    std::span<const uint8_t> bytes;
    uint64_t offset;
  };

  std::vector<Run> runs_;
};

// Uploads all of `buffer` up to the end of `section`, which receives the concatenation of `payloads`. It calls
// `write_descriptors(i)` for each payload i, on any thread, and then `finish_descriptors` if it is set, to fill the
// preceding sections. Each slice of the payload is uploaded as soon as it is staged, so that the H2D copy overlaps with
// staging.
void upload_with_payloads(const SubBatchContext& context, const UploadBuffer& buffer, Section<std::byte> section,
                          std::span<const StagedPayload* const> payloads,
                          const std::function<void(size_t)>& write_descriptors,
                          const std::function<void()>& finish_descriptors = {});

// For each item, the range of the caller's pinned memory that contains its compressed bytes.
using PinnedRanges = std::vector<std::span<const uint8_t>>;

// Decides whether the compressed bytes of consecutive items are uploaded without staging.
class PinnedRangeFinder {
 public:
  // The uploaded bytes may be up to `max_expansion` times the required ones, because they include the gaps.
  explicit PinnedRangeFinder(double max_expansion = 1.25) : max_expansion_(max_expansion) {}

  // Adds bytes to the current item. Returns false unless they lie in the same pinned allocation as its other bytes.
  bool add(std::span<const uint8_t> bytes) { return add(bytes, bytes.size()); }
  // The same for a range of which the item needs only `required_bytes`.
  bool add(std::span<const uint8_t> bytes, uint64_t required_bytes);
  void end_item();
  // Returns the ranges, or an empty vector if staging is faster. Call it only if every `add` has returned true.
  PinnedRanges finish() &&;

 private:
  [[nodiscard]] bool is_wasteful(uint64_t uploaded_bytes) const {
    return static_cast<double>(uploaded_bytes) > max_expansion_ * static_cast<double>(required_bytes_);
  }

  double max_expansion_;
  PinnedRanges ranges_;
  std::span<const uint8_t> allocation_;
  const uint8_t* item_begin_ = nullptr;
  const uint8_t* item_end_ = nullptr;
  const uint8_t* previous_end_ = nullptr;
  uint64_t required_bytes_ = 0;
  uint64_t uploaded_bytes_ = 0;
  uint64_t copy_count_ = 0;
};

// Queues H2D copies that concatenate `ranges` at `destination`.
void upload_pinned_ranges(const PinnedRanges& ranges, std::byte* destination, cudaStream_t stream);

}  // namespace subband::cuda
