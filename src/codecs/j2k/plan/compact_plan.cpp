#include "codecs/j2k/plan/compact_plan.h"

#include <algorithm>
#include <utility>

#include "base/thread_pool.h"
#include "codecs/j2k/drivers.h"
#include "codecs/j2k/plan/block_totals.h"

namespace subband::j2k {

void CompactPlan::summarize_records() {
  static_assert(kBlockRanks == 256, "BlockRecord::rank has 8 bits");
  BlockTotals totals;
  uint32_t end_offset = 0;
  uint32_t byte_count = 0;
  uint32_t scratch_offset = 0;
  uint8_t max_ht_passes = 0;
  uint8_t max_classic_passes = 0;
  const uint8_t* const bytes = codewords.data();
  for (const BlockJob* shared_job = shared->jobs.blocks.data(); BlockRecord& record : records) {
    const BlockJob job = apply_block_record(*shared_job++, record, bytes);
    totals.add_decoded_block(job);
    record.rank = static_cast<uint8_t>(get_decode_sort_key(job) % kBlockRanks);
    record.scratch_offset = scratch_offset;
    scratch_offset += static_cast<uint32_t>(ceil_div(get_decode_scratch_bytes(job), kScratchUnit));
    byte_count += job.length;
    if (job.pass_count != 0) end_offset = record.offset + job.length;
    if (job.coder == BlockCoder::ht) {
      max_ht_passes = std::max(max_ht_passes, job.pass_count);
    } else {
      max_classic_passes = std::max(max_classic_passes, job.pass_count);
    }
  }
  codewords = codewords.first(end_offset);
  codeword_bytes = byte_count;
  scratch_unit_count = scratch_offset;
  max_passes_by_coder[std::to_underlying(BlockCoder::ht)] = max_ht_passes;
  max_passes_by_coder[std::to_underlying(BlockCoder::classic)] = max_classic_passes;
  cost = estimate_decode_cost(totals);
}

std::unique_ptr<J2kDecodePlan> CompactPlan::expand() const {
  auto plan = std::make_unique<J2kDecodePlan>();
  static_cast<DecodeJobs&>(*plan) = shared->jobs;
  plan->outputs = outputs;
  plan->info = info;
  plan->cost = cost;
  for (size_t index = 0; index < records.size(); ++index) {
    if (records[index].pass_count == 0) continue;
    plan->blocks[index] = apply_block_record(plan->blocks[index], records[index], codewords.data());
    plan->block_offsets[index] = codewords_offset + records[index].offset;
  }
  return plan;
}

void decode_compact_on_cpu(DecodeTasks tasks, size_t thread_count) {
  std::vector<std::unique_ptr<J2kDecodePlan>> plans(tasks.size());
  parallel_for(tasks.size(), thread_count,
               [&](size_t index) { plans[index] = tasks[index]->get_plan<CompactPlan>().expand(); });
  std::vector<DecodeTask> expanded_tasks;
  std::vector<DecodeTask*> pointers;
  expanded_tasks.reserve(tasks.size());
  pointers.reserve(tasks.size());
  for (size_t index = 0; index < tasks.size(); ++index)
    pointers.push_back(&expanded_tasks.emplace_back(*plans[index], tasks[index]->outputs));
  decode_on_cpu(pointers, thread_count);
  for (size_t index = 0; index < tasks.size(); ++index)
    static_cast<TaskStatus&>(*tasks[index]) = std::move(expanded_tasks[index]);
}

}  // namespace subband::j2k
