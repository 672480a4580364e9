// Recodes code-blocks on the CPU: each run of code-blocks is decoded and immediately encoded with the other coder.
#include "codecs/j2k/cpu/block_coding.h"
#include "codecs/j2k/drivers.h"
#include "codecs/j2k/plan/recoding.h"

namespace subband::j2k {
namespace {

using RecodeGroup = TileGroup<RecodeWorkItem>;

// Each code-block gets a plane of its own size, which stays in the cache between the two coders.
void recode_blocks(const RecodeGroup& group, BlockCoder source_coder, std::span<const BlockIndex> indices) {
  const BlockCoder target_coder = group.get_items().front().plan->target_coder;
  ArenaScope arena;
  const std::span<PlaneView> planes = arena.allocate<PlaneView>(indices.size());
  const std::span<BlockTask> sources = arena.allocate<BlockTask>(indices.size());
  const std::span<BlockJob> target_jobs = arena.allocate<BlockJob>(indices.size());
  const std::span<EncodeBlockTask> targets = arena.allocate<EncodeBlockTask>(indices.size());
  for (size_t i = 0; i < indices.size(); ++i) {
    const BlockJob& job = group.get_job(indices[i]);
    const Plane block_plane{{{job.x, job.x + job.width}, {job.y, job.y + job.height}},
                            group.get_items()[indices[i].item].plan->planes[job.plane].coefficient_type};
    planes[i] = make_ring_buffer(block_plane, job.height, false, arena);
    sources[i] = {join_fragments(job, arena), &planes[i], BlockError::none};
    targets[i] = {&(target_jobs[i] = make_target_job(job, target_coder)), &planes[i], nullptr};
  }
  decode_blocks(source_coder, sources);
  for (size_t i = 0; i < indices.size(); ++i) group.record_error(indices[i], sources[i].error);
  encode_group_blocks(group, target_coder, indices, targets,
                      [&](const RecodeWorkItem&) { return target_coder == BlockCoder::classic; });
}

void recode_group(RecodeGroup& group) {
  ArenaScope arena;
  const auto order = group.sort_blocks([](BlockIndex) { return 0U; },
                                       [](const BlockJob& job) { return get_decode_sort_key(job); }, arena);
  const auto run_blocks = [&](BlockCoder coder, size_t first, size_t count) {
    recode_blocks(group, coder, order.subspan(first, count));
  };
  group.run({nullptr, nullptr, run_blocks, kMaxBlocksPerRun});
}

}  // namespace

void encode_on_cpu(std::span<RecodeTask> tasks, size_t thread_count) {
  RecodeGroup::for_each(make_coding_work_items<RecodeWorkItem>(tasks), thread_count, recode_group);
}

}  // namespace subband::j2k
