// The plan of an image for the CUDA backend, if its headers are in the plan cache. It shares all jobs with the other
// images that have those headers, and adds one BlockRecord for each code-block. A kernel builds the descriptors from
// the two (cuda/expansion.h).
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "codecs/j2k/block_coders.h"
#include "codecs/j2k/plan/block_record.h"
#include "codecs/j2k/plan/plans.h"

namespace subband::j2k {

struct SharedJobs {
  // They form one tile with one output. No code-block has coding passes.
  DecodeJobs jobs;
  // Each thread has its own plan cache, so several objects may be equal. They then have equal keys.
  std::string key;
};

// The codec of a CompactPlan. It is in no registry.
const Codec& get_compact_codec();

struct CompactPlan final : DecodePlan {
  CompactPlan() : DecodePlan(&get_compact_codec()) {}

  void clear() override {
    DecodePlan::clear();
    shared.reset();
    records.clear();
  }

  [[nodiscard]] size_t get_retained_bytes() const override {
    return sizeof *this + (records.capacity() * sizeof(BlockRecord));
  }

  // Copies the members of DecodePlan except `codec`.
  void copy_metadata(const DecodePlan& source) {
    DecodePlan::operator=(source);
    codec = &get_compact_codec();
  }

  // Sets the records' `rank` and `scratch_offset`, `cost`, and the members from `codeword_bytes` on. It shortens
  // `codewords` to end with the last codeword.
  void summarize_records();

  // Returns the equivalent plan with a job for each code-block. It must not outlive this one.
  [[nodiscard]] std::unique_ptr<J2kDecodePlan> expand() const;

  std::shared_ptr<const SharedJobs> shared;
  // There is one for each of the shared code-blocks.
  std::vector<BlockRecord> records;
  // The bytes that contain all codewords, and their offset in the source.
  std::span<const uint8_t> codewords;
  uint64_t codewords_offset = 0;

  // The sum of the records' lengths.
  uint64_t codeword_bytes = 0;
  // The block decoders' CUDA scratch memory, in units of kScratchUnit.
  uint32_t scratch_unit_count = 0;
  std::array<uint8_t, kBlockCoderCount> max_passes_by_coder{};
};

// Implements Codec::decode_on_cpu for compact plans, which a decoder on the CPU may receive in a Prepared.
void decode_compact_on_cpu(DecodeTasks tasks, size_t thread_count);

// These two are in cuda/, and exist only in a build with CUDA.
void decode_compact_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue);
void upload_compact_codewords(std::span<DecodePlan* const> plans, const ExecutionContext& context);

}  // namespace subband::j2k
