// The Tier-1 encoding stage of the CPU drivers, which encoding and recoding share.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>

#include "codecs/j2k/cpu/tile_group.h"

namespace subband::j2k {

// The worst-case codeword buffers of this many code-blocks fit the cache.
inline constexpr size_t kMaxBlocksPerRun = 96;

// Encodes `blocks`, and stores each result in the task of the corresponding element of `indices`.
// `needs_truncation_points(item)` tells whether a work item's code-blocks report them.
template <class Item, class Predicate>
void encode_group_blocks(const TileGroup<Item>& group, BlockCoder coder, std::span<const BlockIndex> indices,
                         std::span<EncodeBlockTask> blocks, const Predicate& needs_truncation_points) {
  ArenaScope arena;
  const std::span<CodedBlock*> results = arena.allocate<CodedBlock*>(indices.size());
  for (size_t i = 0; i < indices.size(); ++i) {
    const Item& item = group.get_items()[indices[i].item];
    const BlockJob& job = *blocks[i].job;
    CodedBlock& coded = item.task->blocks[item.tile->blocks.begin + indices[i].block];
    coded.data = arena.allocate<uint8_t>(get_coded_capacity(job)).data();
    coded.truncation_points =
        needs_truncation_points(item) ? arena.allocate<CodedPass>(get_max_pass_count(job)).data() : nullptr;
    blocks[i].coded = results[i] = &coded;
  }
  encode_blocks(coder, blocks);
  const std::shared_ptr<const void> owner = compact_coded_blocks(results);
  const std::lock_guard lock(group.get_task_mutex());
  for (const BlockIndex index : indices) {
    auto& owners = group.get_items()[index.item].task->owners;
    if (owners.empty() || owners.back() != owner) owners.push_back(owner);
  }
}

}  // namespace subband::j2k
