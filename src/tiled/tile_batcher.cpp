// For patches on the device, the streams are read into pinned memory, from which the copy engine takes them without
// another copy on the host. Each batch but the last then runs on a thread of its own, which mostly waits for the
// device, while the pool reads the next one.
#include "tiled/tile_batcher.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/arena.h"
#include "base/interrupt.h"
#include "runtime/execute_tasks.h"
#include "runtime/result_memory.h"

namespace subband {
namespace {

// The typical host memory of a batch for the CPU. A thread's arena retains this much between calls.
constexpr size_t kHostBytes = size_t{48} << 20;
constexpr size_t kHostBytesPerThread = size_t{4} << 20;
// The typical stream bytes and sample bytes of a batch for the device. Smaller batches overlap more, but cannot fill
// the device.
constexpr size_t kDeviceStreamBytes = size_t{24} << 20;
constexpr size_t kDeviceSampleBytes = size_t{256} << 20;
constexpr size_t kMaxRunningBatchCount = 3;
// The maximum host or device memory of a batch, unless a single tile needs more.
constexpr size_t kMaxBatchBytes = size_t{512} << 20;
constexpr size_t kTileAlignment = 256;

}  // namespace

TileBatcher::TileBatcher(const ExecutionContext& context, const PatchWriter& writer, TilePlanner& planner,
                         Completion complete, RouteRecorder record_route)
    : context_(context),
      writer_(writer),
      planner_(planner),
      complete_(std::move(complete)),
      record_route_(std::move(record_route)) {}

void TileBatcher::add(TileRequest& request) {
  const size_t buffer_size = planner_.get_buffer_size(request);
  const size_t read_bytes = planner_.estimate_read_bytes(request);
  const Box max_box = request.allows_compact_plan ? request.get_whole_box() : request.box;
  const size_t sample_bytes = round_up<size_t>(request.get_sample_bytes(max_box), kTileAlignment);
  if (!pending_.tiles.empty() && !fits_in_batch(pending_.read_bytes + read_bytes, pending_.sample_bytes + sample_bytes))
    run_batch(false);
  // Libraries and vector loads prefer aligned samples.
  if (request.layout != nullptr) pending_.buffer_bytes = round_up(pending_.buffer_bytes, ArenaScope::kAlignment);
  pending_.tiles.push_back({&request, pending_.buffer_bytes, buffer_size});
  pending_.buffer_bytes += buffer_size;
  pending_.read_bytes += read_bytes;
  pending_.sample_bytes += sample_bytes;
}

void TileBatcher::finish() {
  if (!pending_.tiles.empty()) run_batch(true);
  wait_for_batches(0);
}

bool TileBatcher::fits_in_batch(size_t stream_bytes, size_t sample_bytes) const {
  const size_t scratch_limit = context_.decoder->get_options().scratch_bytes;
  const size_t thread_count = context_.thread_count;
  const size_t typical_bytes =
      context_.device != nullptr ? kDeviceStreamBytes : std::min(kHostBytes, thread_count * kHostBytesPerThread);
  // Threads cannot share the entropy decoding of a JPEG or JPEG XR tile, so each needs one, even if they are large.
  const bool needs_more_tiles = pending_.tiles.size() < thread_count;
  const size_t host_limit = needs_more_tiles ? kMaxBatchBytes : typical_bytes;
  const size_t device_limit = needs_more_tiles ? kMaxBatchBytes : kDeviceSampleBytes;
  if (context_.device != nullptr)
    return stream_bytes <= host_limit && sample_bytes <= (scratch_limit != 0 ? scratch_limit / 8 : device_limit);
  return stream_bytes + sample_bytes + (2 * kTileAlignment) <= host_limit;
}

void TileBatcher::run_batch(bool is_last) {
  TileBatch batch = std::exchange(pending_, {});
  wait_for_batches(kMaxRunningBatchCount);
  // Rounding to a power of two lets the pinned pool and the arena reuse their blocks across batches.
  const auto round_size = [](size_t bytes) { return std::max(bytes, std::min(std::bit_ceil(bytes), kHostBytes)); };
  if (context_.device != nullptr)
    batch.pinned_buffer = context_.device->allocate_pinned(round_size(batch.buffer_bytes));
  const size_t samples_offset = batch.pinned_buffer ? 0 : round_up(batch.buffer_bytes, kTileAlignment);
  ArenaScope arena;
  const size_t host_bytes = samples_offset + (context_.device != nullptr ? 0 : batch.sample_bytes + kRowMargin);
  std::byte* const host = arena.allocate<std::byte>(round_size(host_bytes)).data();
  auto* const buffer = static_cast<uint8_t*>(batch.pinned_buffer ? batch.pinned_buffer.get() : host);
  const auto plan_tile = [&](size_t index, DecodePlanPtr recycled) {
    const BatchedTile& tile = batch.tiles[index];
    return planner_.make_plan(*tile.request, {buffer + tile.buffer_offset, tile.buffer_size}, std::move(recycled));
  };
  batch.entries = context_.decoder->prepare(batch.tiles.size(), plan_tile, context_.decoder->acquire_entries());
  // Several batches of large tiles at once would take too much memory.
  const bool is_large = batch.read_bytes > kDeviceStreamBytes || batch.sample_bytes > kDeviceSampleBytes;
  if (is_last || is_large || !batch.pinned_buffer || context_.thread_count == 1) {
    const auto [route, uses_device] = decode_batch(std::move(batch), host + samples_offset);
    return record_route_(route, uses_device);
  }
  // If no thread can be started, std::async defers the function, but would already have moved from an rvalue.
  const auto decode_shared_batch = [this, interrupt = Interrupt::get_current(),
                                    shared = std::make_shared<TileBatch>(std::move(batch))] {
    const Interrupt::Scope scope(interrupt);
    return decode_batch(std::move(*shared), nullptr);
  };
  running_.push_back(std::async(decode_shared_batch));
}

void TileBatcher::wait_for_batches(size_t max_running_count) {
  for (; running_.size() > max_running_count; running_.pop_front()) {
    // Only the calling thread can run signal handlers.
    while (running_.front().wait_for(Interrupt::kPollInterval) == std::future_status::timeout) Interrupt::poll();
    const auto [route, uses_device] = running_.front().get();
    record_route_(route, uses_device);
  }
}

TileBatcher::BatchRoute TileBatcher::decode_batch(TileBatch batch, std::byte* host) const {
  const Entries& entries = batch.entries;
  ExecutionContext context = context_;
  if (context.device == nullptr) {
    CostEstimate cost;
    for (const auto& entry : entries) {
      if (entry->plan) cost += entry->plan->get_total_cost();
    }
    context.device = context.decoder->select_device(cost, Device::Kind::cpu);
  }

  std::vector<DecodedTile> decoded(entries.size());
  std::vector<PixelView> views(entries.size());
  // The position of each tile in the scratch memory, unless it is decoded into its patch.
  std::vector<std::optional<size_t>> offsets(entries.size());
  size_t scratch_bytes = 0;
  std::vector<DecodeTask> tasks;
  tasks.reserve(entries.size());
  for (size_t i = 0; i < entries.size(); ++i) {
    if (entries[i]->error) continue;
    const DecodePlan& plan = *entries[i]->plan;
    const TileRequest& request = *batch.tiles[i].request;
    decoded[i] = describe_decoded_tile(request, plan);
    tasks.emplace_back(plan, &views[i]);
    const auto direct_view =
        context.device == context_.device ? writer_.find_direct_view(request, decoded[i], &plan) : std::nullopt;
    if (direct_view) {
      views[i] = *direct_view;
    } else {
      offsets[i] = scratch_bytes;
      scratch_bytes += round_up<size_t>(plan.get_output_bytes(), kTileAlignment);
    }
  }
  const std::shared_ptr<void> device_memory =
      context.device != nullptr && scratch_bytes != 0 ? context.device->allocate_scratch(scratch_bytes) : nullptr;
  std::byte* const scratch = device_memory ? static_cast<std::byte*>(device_memory.get()) : host;
  for (size_t i = 0; i < entries.size(); ++i) {
    const std::optional<size_t> offset = offsets[i];
    if (!offset) continue;
    const Output& output = entries[i]->plan->outputs.front();
    views[i] = make_dense_view(scratch + *offset, output, output.type);
    decoded[i].samples = (context_.device != nullptr ? scratch : host) + *offset;
  }
  const Route route = execute_tasks(tasks, context);
  if (context_.device == nullptr && device_memory)
    context.device->download(host, scratch, scratch_bytes, context.thread_count);

  BlitJobs blits;
  for (size_t i = 0, next = 0; i < entries.size(); ++i) {
    TileRequest& request = *batch.tiles[i].request;
    request.error = entries[i]->error;
    const bool is_decoded = !request.error && request.record_outcome(tasks[next++]);
    if (is_decoded && offsets[i]) writer_.append_tile_blits(request, decoded[i], blits);
    complete_(request, is_decoded ? &decoded[i] : nullptr);
  }
  context.decoder->release_entries(std::move(batch.entries));
  pixels::run_blits(blits, context_);
  return {route, context_.device != nullptr || device_memory != nullptr};
}

}  // namespace subband
