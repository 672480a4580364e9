// The interface between the drivers and the two Tier-1 block coders: HT (T.814) and classic (T.800 EBCOT).
#pragma once

#include <cstddef>
#include <cstdint>

#include "codecs/j2k/classic/decode.h"
#include "codecs/j2k/classic/encode.h"
#include "codecs/j2k/ht/decode.h"
#include "codecs/j2k/ht/encode.h"
#include "codecs/j2k/plan/block_views.h"

namespace subband {

inline constexpr uint32_t kBlockCoderCount = 2;
inline constexpr uint32_t kSortKeyCount = kBlockCoderCount * kBlockRanks;

// Sorting by this key groups the code-blocks by coder, and then orders them by that coder's rank.
inline uint32_t get_decode_sort_key(const BlockJob& job) {
  return job.coder == BlockCoder::ht ? ht::get_rank(job) : kBlockRanks + classic::get_decode_rank(job);
}

inline size_t get_decode_scratch_bytes(const BlockJob& job) {
  return job.coder == BlockCoder::ht ? ht::get_decode_scratch_bytes(job) : classic::get_decode_scratch_bytes(job);
}

// `arguments` is a span of block tasks for the CPU, or DeviceBlocks and a LaunchContext for CUDA.
template <class... Arguments>
void decode_blocks(BlockCoder coder, const Arguments&... arguments) {
  if (coder == BlockCoder::ht) {
    ht::decode_blocks(arguments...);
  } else {
    classic::decode_blocks(arguments...);
  }
}

inline void preload_block_decode_kernels() {
  ht::preload_decode_kernels();
  classic::preload_decode_kernels();
}

// The encoding counterparts of the functions above.

inline uint32_t get_encode_sort_key(const BlockJob& job) {
  return job.coder == BlockCoder::ht ? ht::get_rank(job) : kBlockRanks + classic::get_encode_rank(job);
}

inline size_t get_coded_capacity(const BlockJob& job) {
  return job.coder == BlockCoder::ht ? ht::get_coded_capacity(job) : classic::get_coded_capacity(job);
}

inline size_t get_encode_scratch_bytes(const BlockJob& job) {
  return job.coder == BlockCoder::ht ? ht::get_encode_scratch_bytes(job) : classic::get_encode_scratch_bytes(job);
}

template <class... Arguments>
void encode_blocks(BlockCoder coder, const Arguments&... arguments) {
  if (coder == BlockCoder::ht) {
    ht::encode_blocks(arguments...);
  } else {
    classic::encode_blocks(arguments...);
  }
}

inline void preload_block_encode_kernels() {
  ht::preload_encode_kernels();
  classic::preload_encode_kernels();
}

}  // namespace subband
