#include "device/cuda/sub_batch.h"

#include <algorithm>

#include "base/trace.h"

namespace subband::cuda {
namespace {

// Kernels store scratch offsets in 32 bits, in units of 32 bytes.
constexpr size_t kMaxSubBatchBytes = size_t{32} << 30;

size_t divide_among_streams(size_t scratch_bytes) { return std::min(scratch_bytes / kStreamCount, kMaxSubBatchBytes); }

uint32_t get_sm_count(int device_index) {
  int count = 0;
  check_status(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, device_index));
  return static_cast<uint32_t>(count);
}

}  // namespace

Scheduler::Scheduler(int device_index, size_t scratch_bytes)
    : device_index(device_index), sm_count(get_sm_count(device_index)), follows_free_memory_(scratch_bytes == 0) {
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  check_status(cudaMemGetInfo(&free_bytes, &total_bytes));
  sub_batch_bytes_ = divide_among_streams(follows_free_memory_ ? free_bytes / 4 : scratch_bytes);
  item_bytes_ = follows_free_memory_ ? std::min(total_bytes / 2, kMaxSubBatchBytes) : sub_batch_bytes_.load();
}

// A training job fills the device after it has created its decoder, so the limit must follow the free memory.
// cudaMemGetInfo is slow, so call it only for the largest batch so far, or while low memory is splitting batches.
MemoryLimits Scheduler::update_memory_limits(uint64_t sample_count) {
  constexpr uint64_t kBytesPerSample = 16;
  const bool is_memory_constrained = sub_batch_bytes_ < std::min(kBytesPerSample * sample_count, item_bytes_ / 16);
  if (follows_free_memory_ && (sample_count > max_sample_count_ || is_memory_constrained)) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    check_status(cudaMemGetInfo(&free_bytes, &total_bytes));
    sub_batch_bytes_ = divide_among_streams(free_bytes / 4);
    max_sample_count_ = std::max<uint64_t>(max_sample_count_, sample_count);
  }
  return {sub_batch_bytes_, item_bytes_};
}

SubBatchQueue::~SubBatchQueue() {
  for (const InFlightSubBatch& entry : in_flight_) cudaStreamSynchronize(entry.resources->stream.get());
}

SubBatchContext SubBatchQueue::make_context(const InFlightSubBatch& entry) const {
  return {scheduler_, *entry.resources, thread_count_, ready_event_};
}

void SubBatchQueue::submit(std::unique_ptr<SubBatch> sub_batch) {
  // To avoid deadlock, block on the stream pool only if this call holds no stream.
  StreamPool::Lease resources = in_flight_.empty() ? scheduler_.streams.acquire() : scheduler_.streams.try_acquire();
  if (!resources) resources = finish_oldest();
  const TraceRange range("subband enqueue sub-batch");
  in_flight_.push_back({std::move(resources), std::move(sub_batch)});
  InFlightSubBatch& entry = in_flight_.back();
  entry.sub_batch->enqueue(make_context(entry));
  const StreamContext& context = *entry.resources;
  entry.done_event = (entry.sub_batch->is_long_running() ? context.blocking_event : context.spinning_event).get();
  check_status(cudaEventRecord(entry.done_event, context.stream.get()));
}

StreamPool::Lease SubBatchQueue::finish_oldest() {
  const TraceRange range("subband wait for sub-batch");
  InFlightSubBatch& entry = in_flight_.front();
  check_status(cudaEventSynchronize(entry.done_event));
  entry.sub_batch->collect(make_context(entry));
  StreamPool::Lease resources = std::move(entry.resources);
  in_flight_.erase(in_flight_.begin());
  return resources;
}

void SubBatchQueue::finish() {
  // Releasing in reverse order gives the next call's sub-batches the same buffers, which have the right capacity.
  StreamPool::Lease finished[kStreamCount];
  for (StreamPool::Lease& resources : finished) {
    if (!in_flight_.empty()) resources = finish_oldest();
  }
}

}  // namespace subband::cuda
