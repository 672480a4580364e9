// Concatenates the jobs of many tiles into the flat descriptor arrays that the kernels read. The same code runs twice:
// first to measure the arrays, and then to write them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "codecs/j2k/block_coders.h"
#include "codecs/j2k/plan/work_item.h"
#include "codecs/j2k/wavelet/dwt_cuda.h"
#include "device/cuda/payload.h"
#include "device/cuda/upload_buffer.h"

namespace subband::j2k {

// Each list of warp tasks is one kernel launch. The lists are the DWT levels by depth and variant, then the pixel jobs
// that are fused with one DWT level by variant, those that are fused with two, and the other pixel jobs.
inline constexpr uint32_t kMaxDwtDepthCount = 32;
inline constexpr uint32_t kFirstFusedList = kMaxDwtDepthCount * wavelet::kVariantCount;
inline constexpr uint32_t kFirstTwoLevelList = kFirstFusedList + wavelet::kFusedVariantCount;
inline constexpr uint32_t kUnfusedList = kFirstTwoLevelList + wavelet::kFusedVariantCount;
inline constexpr uint32_t kListCount = kUnfusedList + 1;

inline constexpr size_t kPlaneAlignment = 128;

// A region needs only some code-blocks, but PCIe is several times as fast as a host thread that gathers them. So a
// pinned source may be uploaded with this many times the required bytes.
inline constexpr double kMaxPinnedExpansion = 3;

// The size of each array for some tiles, or the index in each array at which they start.
struct ArraySizes {
  uint32_t planes = 0;
  uint32_t blocks = 0;
  uint32_t wavelets = 0;
  uint32_t output_descriptors = 0;
  uint32_t input_descriptors = 0;
  uint32_t coded_blocks = 0;
  uint32_t target_blocks = 0;
  uint64_t palette_entries = 0;
  uint64_t warp_tasks = 0;
  // The codewords that host threads stage, and those that are uploaded from the caller's pinned memory.
  uint64_t staged_bytes = 0;
  uint64_t pinned_bytes = 0;
  // The coefficient planes and the block coders' scratch memory.
  uint64_t scratch_bytes = 0;
  // The worst-case size of the codewords that the host downloads for Tier-2.
  uint64_t packed_bytes = 0;
  // Kernels keep a plane's stride in 32 bits. A tile with a larger one must be split.
  bool has_oversized_stride = false;
  std::array<uint32_t, kSortKeyCount> blocks_by_key{};
  std::array<uint32_t, kListCount> warp_tasks_by_list{};

  ArraySizes& operator+=(const ArraySizes& other);
  [[nodiscard]] bool fits(size_t byte_count) const;
};

// Kernels read a few bytes before and after a codeword, so each section is padded.
inline cuda::BufferLayout make_section_layout(size_t first_offset) { return cuda::BufferLayout(256, 16, first_offset); }

// The layout of a sub-batch's UploadBuffer.
struct Sections {
  Sections() = default;
  explicit Sections(const ArraySizes& sizes, size_t first_offset = 0);

  // These are uploaded.
  cuda::Section<PlaneView> planes;
  cuda::Section<DeviceBlock> blocks;
  cuda::Section<uint32_t> block_order;
  cuda::Section<WaveletJob> wavelets;
  cuda::Section<pixels::OutputDescriptor> output_descriptors;
  cuda::Section<pixels::InputDescriptor> input_descriptors;
  cuda::Section<int64_t> palettes;
  cuda::Section<pixels::WarpTask> warp_tasks;
  cuda::Section<CodedBlock> coded_blocks;
  cuda::Section<DeviceBlock> target_blocks;
  cuda::Section<std::byte> staged;
  // These return to the host.
  cuda::Section<BlockError> block_errors;
  cuda::Section<uint64_t> packed_size;
  cuda::Section<uint8_t> out_of_range_flags;
  // These exist only on the device.
  cuda::Section<std::byte> scratch;
  cuda::Section<std::byte> pinned;
  cuda::Section<std::byte> packed;
  // The end of the last section.
  size_t size = 0;
};

// How the codewords of a tile reach the device. A range also contains the packet headers between them.
enum class UploadPath : uint8_t { staged_codewords, staged_range, pinned_range, on_device };

struct TileUpload {
  UploadPath path = UploadPath::staged_codewords;
  // Whether the tile has the same planes and DWT jobs as the previous one in its chunk, as the tiles of a slide do.
  bool repeats_geometry = false;
  // The bytes that `staged_range` and `pinned_range` upload.
  std::span<const uint8_t> range;
};

// What measuring finds out about a run of tiles.
struct ChunkSummary {
  ArraySizes size;
  cuda::StagedPayload staged;
  std::vector<TileUpload> tiles;
  // Only the maxima are set in these.
  std::array<DeviceBlocks, kBlockCoderCount> blocks_by_coder{};
  DeviceBlocks target_blocks{};
};

// Consecutive work items whose descriptors one host thread writes.
template <class Item>
struct UploadChunk : ChunkSummary {
  std::span<const Item> items;
};

// `max_strip_pairs` is the parameter of wavelet::StripPartition.
template <class Item>
UploadChunk<Item> measure_chunk(std::span<const Item> items, uint32_t max_strip_pairs);

// Writes the chunk's descriptors to the host side of `buffer`, from index `start` of each array on.
template <class Item>
void write_chunk(const UploadChunk<Item>& chunk, ArraySizes start, uint32_t max_strip_pairs,
                 const cuda::UploadBuffer& buffer, const Sections& sections);

}  // namespace subband::j2k
