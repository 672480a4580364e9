// The IDCT on the CPU. Blocks wait in a queue until there are enough of one kind to fill a vector.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "codecs/jpeg/decode_job.h"
#include "codecs/jpeg/symbol_decoder.h"

namespace subband::jpeg {

// `get_raster_index` as a table, for loops that are not unrolled.
inline constexpr auto kRasterIndices = [] {
  std::array<uint8_t, kBlockCoefficients> indices{};
  for (uint32_t i = 0; i < indices.size(); ++i) indices[i] = static_cast<uint8_t>(get_raster_index(i));
  return indices;
}();

// One bit for each zigzag index below 16 that lies in the top left 4 by 4 coefficients.
inline constexpr uint32_t kSparseCoefficients = 0b0011'1011'1111'1111;

struct IdctParameters {
  IdctParameters() = default;
  // `quantization_table` is in zigzag order.
  IdctParameters(std::span<const uint16_t, kBlockCoefficients> quantization_table, Scale scale, uint32_t precision,
                 size_t stride)
      : stride(stride), scale(scale), precision(precision) {
    for (uint32_t i = 0; i < kBlockCoefficients; ++i) {
      steps[kRasterIndices[i]] = static_cast<int16_t>(quantization_table[i]);
      doubled_steps[kRasterIndices[i]] = quantization_table[i] * 0x10001U;
    }
  }

  bool operator==(const IdctParameters&) const = default;

  // Of the destination, in bytes.
  size_t stride;
  Scale scale;
  uint32_t precision;
  // The quantization steps in raster order, and each in both halves of a word, which is cheaper to broadcast.
  int16_t steps[kBlockCoefficients];
  uint32_t doubled_steps[kBlockCoefficients];
};

void convert_to_zigzag(const int16_t* raster, size_t block_count, int16_t* zigzag);

struct QueuedBlock {
  // In zigzag order.
  const int16_t* coefficients;
  std::byte* samples;
};

// Blocks at regular distances.
struct BlockSequence {
  QueuedBlock first;
  // In coefficients and in bytes.
  size_t coefficient_step;
  size_t sample_step;
  size_t count;
};

struct IdctQueue {
  // `add_blocks` sorts this many blocks at a time. Fewer than 32 remain from earlier calls.
  static constexpr size_t kBatchSize = 64;

  // The coefficients and the samples must stay in place until `flush`.
  void add_blocks(const BlockSequence& blocks);
  void flush();

  const IdctParameters* parameters;
  size_t sparse_count = 0;
  size_t dense_count = 0;
  QueuedBlock sparse_blocks[kBatchSize + 32];
  QueuedBlock dense_blocks[kBatchSize + 32];
};

}  // namespace subband::jpeg
