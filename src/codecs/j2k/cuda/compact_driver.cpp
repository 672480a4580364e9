// Decodes compact plans on the GPU. For each tile the host copies only its block records and its compressed bytes.
#include <algorithm>
#include <bit>
#include <numeric>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "base/cache_prefetch.h"
#include "base/thread_pool.h"
#include "codecs/j2k/cuda/descriptor_sub_batch.h"
#include "codecs/j2k/cuda/expansion.h"
#include "codecs/j2k/cuda/prototypes.h"
#include "codecs/j2k/plan/compact_plan.h"
#include "device/cuda/partitioner.h"

namespace subband::j2k {
namespace {

// The device memory of some tiles. It is an upper bound, because it counts a prototype for each tile.
struct CompactSize {
  uint64_t byte_count = 0;
  uint64_t block_count = 0;

  CompactSize& operator+=(const CompactSize& other) {
    byte_count += other.byte_count;
    block_count += other.block_count;
    return *this;
  }

  [[nodiscard]] bool fits(size_t max_byte_count) const { return byte_count <= max_byte_count; }
};

// Consecutive tiles whose records one host thread copies.
struct CompactChunk {
  std::span<const CompactItem> items;
  CompactSize size;
  // At most one of these two is not empty.
  cuda::StagedPayload staged;
  cuda::PinnedRanges pinned;
};

CompactSize get_compact_size(const CompactItem& item, size_t uploaded_bytes) {
  // It covers a chunk's row of `key_starts`, the tile's ranges, and the alignment of CompactSections.
  constexpr uint64_t kOverheadBytes = (kSortKeyCount * sizeof(uint32_t)) + (kListCount * sizeof(WarpTaskRun)) + 4096;
  const ArraySizes& sizes = item.prototype->chunk.size;
  return {(2 * item.prototype->descriptor_bytes) + sizes.scratch_bytes + (item.scratch_unit_count * kScratchUnit) +
              (sizes.blocks * (sizeof(BlockRecord) + sizeof(uint32_t) + sizeof(BlockError))) + uploaded_bytes +
              kOverheadBytes,
          sizes.blocks};
}

// The host sections that follow those of the prototypes.
struct CompactSections {
  cuda::Section<ExpandedTile> tiles;
  cuda::Section<PrototypeRanges> prototypes;
  cuda::Section<WarpTaskRun> runs;
  cuda::Section<BlockRecord> records;
  cuda::Section<uint32_t> key_positions;
  cuda::Section<uint32_t> key_starts;
  size_t host_bytes = 0;
};

class CompactSubBatch final : public DescriptorSubBatch {
 public:
  CompactSubBatch(std::span<const CompactChunk> chunks, uint32_t max_strip_pairs, bool is_part_of_large_batch)
      : DescriptorSubBatch(max_strip_pairs, is_part_of_large_batch), chunks_(chunks) {
    list_tiles();
    list_warp_task_runs();
    lay_out_sections();
  }

  void enqueue(const cuda::SubBatchContext& context) override {
    buffer_ = context.make_upload_buffer(inputs_.host_bytes, sections_.size);
    std::ranges::copy(ranges_, buffer_.get_host(inputs_.prototypes));
    std::ranges::copy(runs_, buffer_.get_host(inputs_.runs));
    std::vector<const cuda::StagedPayload*> payloads(chunks_.size());
    std::ranges::transform(chunks_, payloads.begin(), [](const CompactChunk& chunk) { return &chunk.staged; });
    cuda::upload_with_payloads(
        context, buffer_, sections_.staged, payloads, [this](size_t index) { write_chunk_inputs(index); },
        [this] { convert_key_counts_to_starts(); });
    cuda::PinnedRanges pinned;
    for (const CompactChunk& chunk : chunks_) pinned.insert(pinned.end(), chunk.pinned.begin(), chunk.pinned.end());
    cuda::upload_pinned_ranges(pinned, buffer_.get_device(sections_.pinned), context.get_stream());
    launch_expansion({.tiles = buffer_.get_device(inputs_.tiles),
                      .tile_count = static_cast<uint32_t>(tiles_.size()),
                      .max_block_count = max_block_count_,
                      .prototypes = buffer_.get_device(inputs_.prototypes),
                      .runs = buffer_.get_device(inputs_.runs),
                      .prototype_descriptors = get_descriptors(prototype_sections_),
                      .records = buffer_.get_device(inputs_.records),
                      .key_positions = buffer_.get_device(inputs_.key_positions),
                      .key_starts = buffer_.get_device(inputs_.key_starts),
                      .key_count = kSortKeyCount,
                      .descriptors = get_descriptors(sections_),
                      .block_order = buffer_.get_device(sections_.block_order)},
                     context.get_launch_context());
    launch_decoding(context);
  }

  void collect(const cuda::SubBatchContext& /*context*/) override {
    const BlockError* errors = find_block_errors();
    if (errors == nullptr) return;
    for (const CompactChunk& chunk : chunks_) {
      for (const CompactItem& item : chunk.items) {
        const auto& plan = item.task->get_plan<CompactPlan>();
        for (const BlockRecord& record : plan.records) {
          if (const BlockError error = *errors++; error != BlockError::none)
            item.task->record_error(error, plan.codewords_offset + record.offset);
        }
      }
    }
  }

 private:
  struct ChunkStart {
    size_t tile_index;
    uint64_t staged_offset;
    uint64_t pinned_offset;
  };

  struct UsedPrototype {
    const Prototype* prototype;
    uint32_t first_warp_task;
    uint64_t first_palette_entry;
    uint32_t tile_count = 0;
  };

  // Appends the ranges of a prototype that no earlier tile of the sub-batch has.
  void add_prototype(const Prototype& prototype) {
    const ArraySizes& sizes = prototype.chunk.size;
    const auto allocate = [](uint32_t& end, uint32_t count) {
      end += count;
      return Range{end - count, end};
    };
    ranges_.push_back({.planes = allocate(prototype_sizes_.planes, sizes.planes),
                       .wavelet_count = sizes.wavelets,
                       .blocks = allocate(prototype_sizes_.blocks, sizes.blocks),
                       .output_descriptors = allocate(prototype_sizes_.output_descriptors, sizes.output_descriptors),
                       .runs = {}});
    prototypes_.push_back(
        {&prototype, static_cast<uint32_t>(prototype_sizes_.warp_tasks), prototype_sizes_.palette_entries});
    prototype_sizes_.warp_tasks += sizes.warp_tasks;
    prototype_sizes_.palette_entries += sizes.palette_entries;
    max_block_count_ = std::max(max_block_count_, sizes.blocks);
  }

  void list_tiles() {
    std::unordered_map<const Prototype*, uint32_t> prototype_indices;
    for (const CompactChunk& chunk : chunks_) {
      const auto chunk_index = static_cast<uint32_t>(chunk_starts_.size());
      chunk_starts_.push_back({tiles_.size(), sizes_.staged_bytes, sizes_.pinned_bytes});
      sizes_.staged_bytes += chunk.staged.size();
      for (const std::span<const uint8_t> range : chunk.pinned) sizes_.pinned_bytes += range.size();
      for (const CompactItem& item : chunk.items) {
        const auto [entry, is_new] = prototype_indices.try_emplace(item.prototype, prototypes_.size());
        if (is_new) add_prototype(*item.prototype);
        add_tile(item, entry->second, chunk_index);
      }
    }
    SUBBAND_ASSERT(sizes_.scratch_bytes / kScratchUnit <= UINT32_MAX);
  }

  void add_tile(const CompactItem& item, uint32_t prototype_index, uint32_t chunk_index) {
    const Prototype& prototype = *item.prototype;
    const ArraySizes& sizes = prototype.chunk.size;
    const uint64_t plane_offset = round_up<uint64_t>(sizes_.scratch_bytes, kPlaneAlignment);
    const uint64_t block_offset = plane_offset + sizes.scratch_bytes;
    tiles_.push_back({.codewords = item.codewords.data(),
                      .output_offset = reinterpret_cast<uintptr_t>(item.task->outputs->data) -
                                       reinterpret_cast<uintptr_t>(prototype.item.task->outputs->data),
                      .prototype_index = prototype_index,
                      .instance_index = prototypes_[prototype_index].tile_count++,
                      .chunk_index = chunk_index,
                      .first_plane = std::exchange(sizes_.planes, sizes_.planes + sizes.planes),
                      .first_block = std::exchange(sizes_.blocks, sizes_.blocks + sizes.blocks),
                      .first_output_descriptor = sizes_.output_descriptors,
                      .plane_scratch_offset = static_cast<uint32_t>(plane_offset / kScratchUnit),
                      .block_scratch_offset = static_cast<uint32_t>(block_offset / kScratchUnit)});
    sizes_.output_descriptors += sizes.output_descriptors;
    sizes_.scratch_bytes = block_offset + (item.scratch_unit_count * kScratchUnit);
    const DeviceBlocks& maxima = prototype.block_maxima;
    for (size_t coder = 0; coder < kBlockCoderCount; ++coder) {
      if (const uint32_t max_passes = item.max_passes_by_coder[coder]; max_passes != 0)
        maxima_by_coder_[coder].update_maxima(maxima.max_width, maxima.max_bit_planes, max_passes,
                                              maxima.max_roi_shift);
    }
  }

  void list_warp_task_runs() {
    for (const UsedPrototype& used : prototypes_) {
      for (const uint32_t list : used.prototype->nonempty_lists)
        sizes_.warp_tasks_by_list[list] += used.tile_count * used.prototype->chunk.size.warp_tasks_by_list[list];
    }
    std::exclusive_scan(sizes_.warp_tasks_by_list.begin(), sizes_.warp_tasks_by_list.end(), list_starts_.begin(), 0U);
    sizes_.warp_tasks = list_starts_.back() + sizes_.warp_tasks_by_list.back();
    std::array<uint32_t, kListCount> destinations = list_starts_;
    for (size_t index = 0; index < prototypes_.size(); ++index) {
      const UsedPrototype& used = prototypes_[index];
      ranges_[index].runs.begin = static_cast<uint32_t>(runs_.size());
      for (uint32_t source = used.first_warp_task; const uint32_t list : used.prototype->nonempty_lists) {
        const uint32_t count = used.prototype->chunk.size.warp_tasks_by_list[list];
        runs_.push_back({{source, source + count}, destinations[list], list >= kFirstFusedList});
        source += count;
        destinations[list] += used.tile_count * count;
      }
      ranges_[index].runs.end = static_cast<uint32_t>(runs_.size());
    }
  }

  // The prototypes' sections and `inputs_` are uploaded. Of `sections_`, only two exist on the host.
  void lay_out_sections() {
    prototype_sizes_.wavelets = prototype_sizes_.planes;
    prototype_sections_ = Sections(prototype_sizes_);
    cuda::BufferLayout layout = make_section_layout(prototype_sections_.size);
    inputs_.tiles = layout.add<ExpandedTile>(tiles_.size());
    inputs_.prototypes = layout.add<PrototypeRanges>(ranges_.size());
    inputs_.runs = layout.add<WarpTaskRun>(runs_.size());
    inputs_.records = layout.add<BlockRecord>(sizes_.blocks);
    inputs_.key_positions = layout.add<uint32_t>(sizes_.blocks);
    inputs_.key_starts = layout.add<uint32_t>(chunks_.size() * kSortKeyCount);
    const auto staged = layout.add<std::byte>(std::exchange(sizes_.staged_bytes, 0));
    const auto block_errors = layout.add<BlockError>(sizes_.blocks);
    inputs_.host_bytes = layout.size();
    sizes_.wavelets = sizes_.planes;
    sections_ = Sections(sizes_, layout.size());
    sections_.staged = staged;
    sections_.block_errors = block_errors;
    prototype_sections_.scratch = sections_.scratch;
  }

  void write_prototype(size_t index) const {
    const UsedPrototype& used = prototypes_[index];
    ArraySizes start;
    start.planes = start.wavelets = ranges_[index].planes.begin;
    start.blocks = ranges_[index].blocks.begin;
    start.output_descriptors = ranges_[index].output_descriptors.begin;
    start.palette_entries = used.first_palette_entry;
    const ArraySizes& sizes = used.prototype->chunk.size;
    std::exclusive_scan(sizes.blocks_by_key.begin(), sizes.blocks_by_key.end(), start.blocks_by_key.begin(),
                        start.blocks);
    std::exclusive_scan(sizes.warp_tasks_by_list.begin(), sizes.warp_tasks_by_list.end(),
                        start.warp_tasks_by_list.begin(), used.first_warp_task);
    write_chunk(used.prototype->chunk, start, max_strip_pairs_, buffer_, prototype_sections_);
  }

  // It leaves the chunk's number of code-blocks for each sort key in its row of `key_starts`.
  void write_chunk_inputs(size_t chunk_index) const {
    const CompactChunk& chunk = chunks_[chunk_index];
    const ChunkStart& start = chunk_starts_[chunk_index];
    const auto* next_bytes = reinterpret_cast<const uint8_t*>(
        chunk.pinned.empty() ? buffer_.get_device(sections_.staged) + start.staged_offset
                             : buffer_.get_device(sections_.pinned) + start.pinned_offset);
    std::array<uint32_t, kSortKeyCount> key_counts{};
    for (size_t index = 0; index < chunk.items.size(); ++index) {
      const CompactItem& item = chunk.items[index];
      if (index + 1 < chunk.items.size()) prefetch_memory(chunk.items[index + 1].records, 2048);
      ExpandedTile tile = tiles_[start.tile_index + index];
      if (tile.instance_index == 0) write_prototype(tile.prototype_index);
      if (!item.is_on_device) {
        const std::span<const uint8_t> range = chunk.pinned.empty() ? item.codewords : chunk.pinned[index];
        tile.codewords = next_bytes + (item.codewords.empty() ? 0 : item.codewords.data() - range.data());
        next_bytes += range.size();
      }
      buffer_.get_host(inputs_.tiles)[start.tile_index + index] = tile;
      BlockRecord* destination = buffer_.get_host(inputs_.records) + tile.first_block;
      uint32_t* position = buffer_.get_host(inputs_.key_positions) + tile.first_block;
      for (const BlockRecord& record : item.records) {
        prefetch_ahead_of_write(destination);
        *position++ = key_counts[(std::to_underlying(record.coder) * kBlockRanks) + record.rank]++;
        *destination++ = record;
      }
    }
    std::ranges::copy(key_counts, buffer_.get_host(inputs_.key_starts) + (chunk_index * kSortKeyCount));
  }

  void convert_key_counts_to_starts() {
    const std::span rows(buffer_.get_host(inputs_.key_starts), inputs_.key_starts.count);
    std::array<uint32_t, kSortKeyCount>& counts = sizes_.blocks_by_key;
    for (size_t index = 0; index < rows.size(); ++index) counts[index % kSortKeyCount] += rows[index];
    std::array<uint32_t, kSortKeyCount> starts{};
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0U);
    for (size_t index = 0; index < rows.size(); ++index)
      starts[index % kSortKeyCount] += std::exchange(rows[index], starts[index % kSortKeyCount]);
  }

  [[nodiscard]] DecodeDescriptors get_descriptors(const Sections& sections) const {
    return {buffer_.get_device(sections.planes), buffer_.get_device(sections.wavelets),
            buffer_.get_device(sections.blocks), buffer_.get_device(sections.output_descriptors),
            buffer_.get_device(sections.warp_tasks)};
  }

  std::span<const CompactChunk> chunks_;
  std::vector<ChunkStart> chunk_starts_;
  // The `codewords` of these are the plans' own.
  std::vector<ExpandedTile> tiles_;
  // These two have the same indices.
  std::vector<UsedPrototype> prototypes_;
  std::vector<PrototypeRanges> ranges_;
  std::vector<WarpTaskRun> runs_;
  uint32_t max_block_count_ = 0;
  ArraySizes prototype_sizes_;
  Sections prototype_sections_;
  CompactSections inputs_;
};

// The Driver of cuda::Partitioner.
struct CompactDriver {
  using Item = CompactItem;
  using Chunk = CompactChunk;

  CompactDriver(DecodeTasks tasks, size_t thread_count) : batch(tasks, thread_count) {}

  [[nodiscard]] static Chunk measure(std::span<const Item> items) {
    Chunk chunk{.items = items, .size = {}, .staged = {}, .pinned = {}};
    cuda::PinnedRangeFinder finder(kMaxPinnedExpansion);
    const bool is_pinned = std::ranges::all_of(items, [&](const Item& item) {
      const bool is_added = item.is_on_device || finder.add(item.codewords);
      finder.end_item();
      return is_added;
    });
    if (is_pinned) chunk.pinned = std::move(finder).finish();
    for (size_t index = 0; index < items.size(); ++index) {
      const Item& item = items[index];
      if (chunk.pinned.empty()) chunk.staged.append(item.get_host_codewords());
      chunk.size +=
          get_compact_size(item, (chunk.pinned.empty() ? item.get_host_codewords() : chunk.pinned[index]).size());
    }
    return chunk;
  }

  [[nodiscard]] bool is_full(const CompactSize& size) const { return size.block_count >= max_sub_batch_blocks; }

  [[nodiscard]] std::unique_ptr<cuda::SubBatch> make_sub_batch(std::span<const Chunk> chunks) const {
    return std::make_unique<CompactSubBatch>(chunks, batch.max_strip_pairs, max_sub_batch_blocks != UINT64_MAX);
  }

  CompactBatch batch;
  uint64_t max_sub_batch_blocks = UINT64_MAX;
};

// Removes the items that exceed a sub-batch, and returns them with expanded plans, which can be cropped.
std::vector<DecodeWorkItem> extract_oversized_items(std::vector<CompactItem>& items, size_t max_byte_count,
                                                    cuda::SubBatchQueue& queue) {
  std::vector<DecodeWorkItem> oversized;
  std::erase_if(items, [&](const CompactItem& item) {
    if (get_compact_size(item, item.get_host_codewords().size()).fits(max_byte_count)) return false;
    const J2kDecodePlan& plan =
        *queue.make_retained<std::unique_ptr<J2kDecodePlan>>(item.task->get_plan<CompactPlan>().expand());
    oversized.emplace_back(*item.task, plan, plan.tiles.front());
    return true;
  });
  return oversized;
}

}  // namespace

void decode_compact_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue) {
  constexpr uint64_t kMinChunkBlocks = 2048;
  auto& driver = queue.make_retained<CompactDriver>(tasks, queue.get_thread_count());
  CompactBatch& batch = driver.batch;
  const cuda::MemoryLimits limits = queue.get_scheduler().update_memory_limits(batch.sample_count);
  std::vector<DecodeWorkItem> oversized = extract_oversized_items(batch.items, limits.sub_batch_bytes, queue);
  driver.max_sub_batch_blocks = get_max_sub_batch_blocks(batch.sample_count, batch.block_count, queue);
  const std::span<const CompactItem> items = batch.items;
  const uint64_t chunk_blocks = std::max(kMinChunkBlocks, batch.block_count / (3 * queue.get_thread_count()));
  auto& partitioner = queue.make_retained<cuda::Partitioner<CompactDriver>>(driver, limits, 0);
  for (size_t end = 0; end < items.size();) {
    const size_t begin = end;
    for (uint64_t block_count = 0; end < items.size() && block_count < chunk_blocks; ++end)
      block_count += items[end].records.size();
    partitioner.add(CompactDriver::measure(items.subspan(begin, end - begin)));
  }
  partitioner.submit(queue);
  submit_decode_items(std::move(oversized), queue);
}

void upload_compact_codewords(std::span<DecodePlan* const> plans, const ExecutionContext& context) {
  cuda::StagedPayload payload;
  for (const DecodePlan* plan : plans) payload.append(static_cast<const CompactPlan*>(plan)->codewords);
  const std::shared_ptr<const uint8_t> memory = upload_codeword_payload(payload, context);
  for (const uint8_t* next = memory.get(); DecodePlan* plan : plans) {
    std::span<const uint8_t>& codewords = static_cast<CompactPlan*>(plan)->codewords;
    codewords = {next, codewords.size()};
    next += codewords.size();
    plan->owners = {memory};
    plan->source_device = context.device->get_index();
  }
}

}  // namespace subband::j2k
