// Groups the tasks of compact plans by the descriptors that they have in common.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "codecs/j2k/cuda/descriptors.h"
#include "codecs/j2k/plan/compact_plan.h"

namespace subband::j2k {

// The first of some tiles that have equal SharedJobs, and outputs that differ only in their address.
struct Prototype {
  // Its jobs are the shared ones.
  DecodeWorkItem item;
  // The result of measuring `item`. Its scratch memory is that of the planes.
  UploadChunk<DecodeWorkItem> chunk = {};
  // The size of the descriptors, with room for as many DWT jobs as planes.
  size_t descriptor_bytes = 0;
  // The lists that have warp tasks, in increasing order.
  std::vector<uint32_t> nonempty_lists = {};
  // Only the maxima are set, over all code-blocks.
  DeviceBlocks block_maxima = {};
};

// A task, with copies of its CompactPlan's members, so that only one pass over the batch has to load the plans.
struct CompactItem {
  [[nodiscard]] std::span<const uint8_t> get_host_codewords() const {
    return is_on_device ? std::span<const uint8_t>() : codewords;
  }

  DecodeTask* task;
  const Prototype* prototype;
  std::span<const BlockRecord> records;
  std::span<const uint8_t> codewords;
  uint32_t scratch_unit_count;
  std::array<uint8_t, kBlockCoderCount> max_passes_by_coder;
  // Whether `codewords` are in device memory.
  bool is_on_device;
};

struct CompactBatch {
  // The plan of each task is a CompactPlan.
  CompactBatch(DecodeTasks tasks, size_t thread_count);

  std::deque<Prototype> prototypes;
  std::vector<CompactItem> items;
  uint64_t sample_count = 0;
  uint64_t block_count = 0;
  uint32_t max_strip_pairs = 0;
};

}  // namespace subband::j2k
