// What the packet headers say about a code-block. The main header determines the other fields of its BlockJob.
#pragma once

#include <cstdint>

#include "base/portable.h"
#include "codecs/j2k/plan/jobs.h"

namespace subband::j2k {

// The fields with the names of BlockJob's have their meaning.
struct alignas(16) BlockRecord {
  // The offset of the codeword in the tile's `codewords`.
  uint32_t offset;
  // The offset of the block decoder's CUDA scratch memory within that of the tile, in units of kScratchUnit.
  uint32_t scratch_offset;
  uint16_t length;
  uint16_t cleanup_length;
  BlockCoder coder;
  uint8_t pass_count;
  uint8_t zero_bit_planes;
  // The result of `get_decode_sort_key`, modulo kBlockRanks.
  uint8_t rank;
};

// Returns `job`, which has no coding passes, with those of `record`.
SUBBAND_INLINE BlockJob apply_block_record(BlockJob job, const BlockRecord& record, const uint8_t* codewords) {
  job.data = codewords + (record.pass_count != 0 ? record.offset : 0);
  job.length = record.length;
  job.cleanup_length = record.cleanup_length;
  job.coder = record.coder;
  job.pass_count = record.pass_count;
  job.zero_bit_planes = record.zero_bit_planes;
  return job;
}

}  // namespace subband::j2k
