// Splits a batch into sub-batches that fit the scratch memory limit, for any codec.
//
// An item is a codec's unit of work, such as a tile. A chunk is a run of items that is measured as a whole, and a
// sub-batch is a run of chunks. A Driver provides:
//
//   Item                      has a member `task` that points to a TaskStatus
//   Chunk                     has `std::span<const Item> items` and `size`, which supports += and `fits(byte_count)`
//   measure(items)            returns the Chunk of a span of items
//   make_sub_batch(chunks)    returns the SubBatch of a span of chunks
//
// and optionally:
//
//   get_crop_bounds(item)     returns the item's pixels, or nothing if it is too small to be split
//   crop(item, box)           returns an item for part of those pixels; the driver owns what that item points to
//   is_full(size)             ends a sub-batch before the memory limit does
#pragma once

#include <cstddef>
#include <exception>
#include <list>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/geometry.h"
#include "base/text.h"
#include "device/cuda/sub_batch.h"
#include "subband/error.h"

namespace subband::cuda {

template <class Driver>
class Partitioner {
 public:
  using Item = typename Driver::Item;
  using Chunk = typename Driver::Chunk;

  Partitioner(Driver& driver, MemoryLimits limits, size_t expected_chunk_count) : driver_(driver), limits_(limits) {
    chunks_.reserve(expected_chunk_count);
  }

  // Appends `chunk`, split until each part fits a sub-batch. An item that cannot be made to fit fails its task.
  void add(Chunk chunk) {  // NOLINT(misc-no-recursion): each call halves the chunk or the item
    if (chunk.size.fits(limits_.sub_batch_bytes)) return chunks_.push_back(std::move(chunk));
    const std::span<const Item> items = chunk.items;
    if (items.size() > 1) {
      add(driver_.measure(items.first(items.size() / 2)));
      add(driver_.measure(items.subspan(items.size() / 2)));
    } else if constexpr (requires { driver_.get_crop_bounds(items.front()); }) {
      add_halves(items.front());
    } else if (chunk.size.fits(limits_.item_bytes)) {
      chunks_.push_back(std::move(chunk));
    } else {
      reject(items.front());
    }
  }

  void submit(SubBatchQueue& queue) const {
    for (size_t end = 0; end < chunks_.size();) {
      const size_t begin = end;
      auto size = chunks_[end++].size;
      while (end < chunks_.size() && !is_full(size) && (size += chunks_[end].size).fits(limits_.sub_batch_bytes)) ++end;
      queue.submit(driver_.make_sub_batch(std::span(chunks_).subspan(begin, end - begin)));
    }
  }

 private:
  template <class Size>
  [[nodiscard]] bool is_full(const Size& size) const {
    if constexpr (requires { driver_.is_full(size); }) return driver_.is_full(size);
    return false;
  }

  // Splits the longer side. Data that both halves depend on is decoded twice.
  void add_halves(const Item& item) {  // NOLINT(misc-no-recursion)
    const std::optional<Box> bounds = driver_.get_crop_bounds(item);
    if (!bounds) return reject(item);
    Range Box::* const axis = bounds->x.size() > bounds->y.size() ? &Box::x : &Box::y;
    const Range range = (*bounds).*axis;
    Box halves[2] = {*bounds, *bounds};
    (halves[0].*axis).end = (halves[1].*axis).begin = range.begin + (range.size() / 2);
    for (const Box& half : halves) {
      if (!item.task->exception) add(driver_.measure({&cropped_items_.emplace_back(driver_.crop(item, half)), 1}));
    }
  }

  void reject(const Item& item) const {
    item.task->exception = std::make_exception_ptr(
        Error(ErrorCode::limit_exceeded,
              format_text("a tile of this image needs more device scratch memory than the {} bytes that are available",
                          kStreamCount * limits_.sub_batch_bytes)));
  }

  Driver& driver_;
  MemoryLimits limits_;
  std::vector<Chunk> chunks_;
  std::list<Item> cropped_items_;
};

// Submits `chunks`, which have `sample_count` samples in all. `driver` must be retained by `queue`.
template <class Driver>
void submit_chunks(Driver& driver, std::vector<typename Driver::Chunk> chunks, uint64_t sample_count,
                   SubBatchQueue& queue) {
  const MemoryLimits limits = queue.get_scheduler().update_memory_limits(sample_count);
  auto& partitioner = queue.make_retained<Partitioner<Driver>>(driver, limits, chunks.size());
  for (auto& chunk : chunks) partitioner.add(std::move(chunk));
  partitioner.submit(queue);
}

// The same with one chunk for each item.
template <class Driver>
void submit_items(Driver& driver, std::span<const typename Driver::Item> items, uint64_t sample_count,
                  SubBatchQueue& queue) {
  std::vector<typename Driver::Chunk> chunks;
  chunks.reserve(items.size());
  for (const auto& item : items) chunks.push_back(driver.measure({&item, 1}));
  submit_chunks(driver, std::move(chunks), sample_count, queue);
}

// Returns the sum of the sizes of `chunks`, which is not empty.
template <class Chunk>
auto sum_sizes(std::span<const Chunk> chunks) {
  auto size = chunks.front().size;
  for (const Chunk& chunk : chunks.subspan(1)) size += chunk.size;
  return size;
}

}  // namespace subband::cuda
