// Decodes JPEG 2000 on the GPU. Each kernel is launched at most once for a sub-batch, whatever its number of images.
#include <algorithm>
#include <functional>
#include <list>
#include <optional>
#include <utility>

#include "codecs/j2k/cuda/expansion.h"
#include "codecs/j2k/cuda/tile_sub_batch.h"
#include "codecs/j2k/drivers.h"
#include "codecs/j2k/plan/fragments.h"
#include "codecs/j2k/thin_regions.h"
#include "codecs/j2k/wavelet/support_region.h"

namespace subband::j2k {
namespace {

class DecodeSubBatch final : public TileSubBatch<DecodeWorkItem> {
 public:
  using TileSubBatch::TileSubBatch;

  void collect(const cuda::SubBatchContext& /*context*/) override { record_block_errors(); }

 private:
  void launch(const cuda::SubBatchContext& context) override { launch_decoding(context); }
};

// Unlike a tile to encode, a tile to decode can be split if it exceeds the scratch memory.
struct DecodeDriver : TileDriver<DecodeSubBatch> {
  DecodeDriver(std::vector<DecodeWorkItem> work_items, cuda::SubBatchQueue* queue) : TileDriver(std::move(work_items)) {
    uint64_t block_count = 0;
    for (const DecodeWorkItem& item : items) block_count += item.tile->blocks.size();
    max_sub_batch_blocks = get_max_sub_batch_blocks(sample_count, block_count, *queue);
    is_part_of_large_batch = max_sub_batch_blocks != UINT64_MAX;
  }

  [[nodiscard]] bool is_full(const ArraySizes& size) const { return size.blocks >= max_sub_batch_blocks; }

  [[nodiscard]] static std::optional<Box> get_crop_bounds(const DecodeWorkItem& item) {
    constexpr uint32_t kMinSide = 64;
    const Box bounds = compute_pixel_bounds(item);
    return std::max(bounds.x.size(), bounds.y.size()) > kMinSide ? std::optional(bounds) : std::nullopt;
  }

  DecodeWorkItem crop(const DecodeWorkItem& item, Box pixels) {
    const DecodeJobs& jobs = cropped_jobs.emplace_back(make_cropped_jobs(item, pixels));
    return {*item.task, jobs, jobs.tiles.front()};
  }

  uint64_t max_sub_batch_blocks = UINT64_MAX;
  std::list<DecodeJobs> cropped_jobs;
};

// Returns whether `item` belongs to a wide region, and most of its coefficients lie outside the region's rows.
bool is_in_thin_region(const DecodeWorkItem& item) {
  constexpr int64_t kMinWidth = 4096;
  constexpr uint64_t kMinExcessPerSample = 8;
  return item.task->plan->rect.width >= kMinWidth &&
         count_excess_coefficients(item) > kMinExcessPerSample * item.sample_count;
}

// Submits `items` in small sub-batches, which reuse the scratch memory of the streams.
void submit_thin_regions(std::vector<DecodeWorkItem> items, cuda::SubBatchQueue& queue) {
  constexpr uint64_t kMaxExcessCoefficients = 8 << 20;
  auto& cropped_jobs = queue.make_retained<std::list<DecodeJobs>>();
  std::vector<DecodeWorkItem> run;
  uint64_t run_excess_count = 0;
  for (const DecodeWorkItem& item : split_thin_regions(std::move(items), cropped_jobs, kMaxExcessCoefficients)) {
    const uint64_t excess_count = count_excess_coefficients(item);
    if (run_excess_count + excess_count > kMaxExcessCoefficients) {
      submit_decode_items(std::exchange(run, {}), queue);
      run_excess_count = 0;
    }
    run.push_back(item);
    run_excess_count += excess_count;
  }
  submit_decode_items(std::move(run), queue);
}

}  // namespace

void DescriptorSubBatch::launch_decoding(const cuda::SubBatchContext& context) const {
  const cuda::LaunchContext launch_context = context.get_launch_context();
  launch_block_decoders(launch_context);
  const wavelet::DeviceJobs jobs = get_dwt_jobs();
  for (uint32_t list = kFirstFusedList; list-- > 0;)
    wavelet::launch_inverse_dwt(list % wavelet::kVariantCount, get_warp_tasks(list), jobs, launch_context);
  context.wait_for_ready_event();
  for (uint32_t list = kFirstFusedList; list < kFirstTwoLevelList; ++list)
    wavelet::launch_fused_inverse_dwt(list - kFirstFusedList, get_warp_tasks(list), jobs, launch_context);
  for (uint32_t list = kFirstTwoLevelList; list < kUnfusedList; ++list)
    wavelet::launch_two_level_inverse_dwt(list - kFirstTwoLevelList, get_warp_tasks(list), jobs, launch_context);
  pixels::launch_store(get_warp_tasks(kUnfusedList), jobs.output_descriptors, jobs.planes, launch_context);
  buffer_.download(sections_.block_errors);
}

// The kernels of one sub-batch overlap the host's work on the next. If other calls are in progress, theirs do.
uint64_t get_max_sub_batch_blocks(uint64_t sample_count, uint64_t block_count, cuda::SubBatchQueue& queue) {
  constexpr uint64_t kMinSubBatchSamples = 32 << 20;
  const uint64_t sub_batch_count = std::min<uint64_t>(sample_count / kMinSubBatchSamples, cuda::kStreamCount - 1);
  if (sub_batch_count < 2 || !queue.get_scheduler().streams.has_single_caller()) return UINT64_MAX;
  return block_count / sub_batch_count;
}

void submit_decode_items(std::vector<DecodeWorkItem> items, cuda::SubBatchQueue& queue) {
  submit_tiles<DecodeDriver>(std::move(items), queue, &queue);
}

void decode_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue) {
  std::vector<DecodeWorkItem> items = make_work_items(tasks);
  if (const auto thin = std::ranges::partition(items, std::not_fn(is_in_thin_region)); !thin.empty()) {
    submit_thin_regions({thin.begin(), thin.end()}, queue);
    items.erase(thin.begin(), thin.end());
  }
  submit_decode_items(std::move(items), queue);
}

std::shared_ptr<const uint8_t> upload_codeword_payload(const cuda::StagedPayload& payload,
                                                       const ExecutionContext& context) {
  // Kernels read a few bytes before and after a codeword.
  constexpr size_t kMarginBytes = 32;
  const std::shared_ptr<void> memory = context.device->allocate_unpooled(payload.size() + (2 * kMarginBytes));
  uint8_t* const bytes = static_cast<uint8_t*>(memory.get()) + kMarginBytes;
  context.device->upload(bytes, payload.size(), context.thread_count,
                         [&](size_t offset, std::span<std::byte> destination) { payload.stage(offset, destination); });
  return {memory, bytes};
}

void upload_codewords(std::span<DecodePlan* const> plans, const ExecutionContext& context) {
  cuda::StagedPayload payload;
  for (const DecodePlan* plan : plans) {
    for (const BlockJob& job : static_cast<const J2kDecodePlan*>(plan)->blocks)
      for_each_fragment(job, [&](Fragment fragment) { payload.append(fragment); });
  }
  const std::shared_ptr<const uint8_t> memory = upload_codeword_payload(payload, context);
  const uint8_t* next = memory.get();
  for (DecodePlan* plan : plans) {
    for (BlockJob& job : static_cast<J2kDecodePlan*>(plan)->blocks)
      job = make_contiguous_job(job, std::exchange(next, next + job.length));
    plan->owners = {memory};
    plan->source_device = context.device->get_index();
  }
}

void preload_decode_kernels() {
  preload_expansion_kernel();
  preload_block_decode_kernels();
  wavelet::preload_inverse_dwt_kernels();
  wavelet::preload_two_level_inverse_dwt_kernels();
  pixels::preload_pixel_io_kernels();
}

}  // namespace subband::j2k
