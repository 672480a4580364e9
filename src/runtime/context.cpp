#include "runtime/context.h"

#include <algorithm>
#include <utility>

#include "base/blocking_loop.h"
#include "base/fail.h"
#include "base/text.h"
#include "base/thread_pool.h"
#include "base/trace.h"
#include "pixels/channel_conversion.h"
#include "runtime/batch_decode.h"
#include "runtime/errors.h"
#include "runtime/execute_tasks.h"

namespace subband {
namespace {

std::string format_device(Device device) {
  return device.kind == Device::Kind::cuda ? format_text("cuda:{}", device.index) : "cpu";
}

const char* get_layout_name(Layout layout) { return layout == Layout::nchw ? "nchw" : "nhwc"; }

}  // namespace

Decoder::Context::Context(const DecoderOptions& options) : options_(options) {
  if (options.threads < 0)
    fail(ErrorCode::invalid_argument, "threads is {}, but must not be negative", options.threads);
  const auto initial_backend = select_backend(options.backend, options.device.kind, CudaState::not_started, {}, 1);
  if (!initial_backend) {
    throw Error(initial_backend.error(), initial_backend.error() == ErrorCode::unsupported_backend
                                             ? "there is no Metal backend"
                                             : "device is cuda, which needs the CUDA backend");
  }
  if (*initial_backend == Backend::cuda) {
    cuda_device_ = create_cuda_device(options.device.index, options.scratch_bytes);
    cuda_state_ = CudaState::started;
  }
}

size_t Decoder::Context::get_thread_count() const {
  return options_.threads > 0 ? options_.threads : get_available_threads();
}

size_t Decoder::Context::get_concurrent_thread_count() const {
  return std::min(get_thread_count(), get_available_threads());
}

cuda::Device* Decoder::Context::select_device(const CostEstimate& cost, Device::Kind pixel_location) {
  const auto selects_cuda = [&](CudaState state) {
    const auto backend = select_backend(options_.backend, pixel_location, state, cost, get_concurrent_thread_count(),
                                        missed_cuda_savings_seconds_);
    if (backend) return *backend == Backend::cuda;
    throw Error(backend.error(), cuda::get_unavailable_reason(options_.device.index).value_or(""));
  };
  if (cuda::is_context_lost()) cuda_state_ = CudaState::unusable;
  // Querying CUDA is slow and makes it unusable in forked children, so query it only if `cost` would select it.
  const CudaState known_state = cuda_state_;
  if (!selects_cuda(known_state == CudaState::not_started && cuda::is_initialized() ? CudaState::started
                                                                                    : known_state)) {
    if (known_state == CudaState::not_started)
      missed_cuda_savings_seconds_ += estimate_cuda_savings_seconds(cost, get_concurrent_thread_count());
    return nullptr;
  }
  if (known_state == CudaState::not_started) {
    const std::lock_guard lock(start_mutex_.get());
    try {
      if (!cuda_device_) cuda_device_ = create_cuda_device(options_.device.index, options_.scratch_bytes);
      cuda_state_ = CudaState::started;
    } catch (const Error&) {
      cuda_state_ = CudaState::unusable;
    }
  }
  if (!selects_cuda(cuda_state_)) return nullptr;
  // If other processes have filled the device, fall back to the CPU where the options allow it.
  constexpr uint64_t kScratchBytesPerCoefficient = 12;
  const bool can_use_cpu = options_.backend == Backend::automatic && pixel_location == Device::Kind::cpu;
  if (can_use_cpu &&
      !cuda_device_->has_free_memory(cost.sample_bytes, kScratchBytesPerCoefficient * cost.coefficient_count))
    return nullptr;
  return cuda_device_.get();
}

CallContext Decoder::Context::begin_call(const BatchOptions& options, size_t item_count) {
  CallContext call{options, nullptr};
  resolve_conversion_options(call.options);
  if (!options.out) return call;
  Tensor& out = *call.options.out;
  if (out.device != options_.device)
    fail(ErrorCode::invalid_argument, "out is on {}, but the decoder's device is {}", format_device(out.device),
         format_device(options_.device));
  if (out.layout != options.layout)
    fail(ErrorCode::invalid_argument, "out has the layout {}, but layout is {}", get_layout_name(out.layout),
         get_layout_name(options.layout));
  if (std::ranges::min(out.shape) < 0 || (out.data == nullptr && out.bytes() != 0)) {
    fail(ErrorCode::invalid_argument, "out has null data or a negative size: its shape is ({}, {}, {}, {})",
         out.shape[0], out.shape[1], out.shape[2], out.shape[3]);
  }
  if (reinterpret_cast<uintptr_t>(out.data) % size_of(out.type) != 0)
    fail(ErrorCode::invalid_argument, "out is not aligned to the {} bytes of its type {}", size_of(out.type),
         to_string(out.type));
  if (std::cmp_less(out.images(), item_count))
    fail(ErrorCode::invalid_argument, "out has {} rows for {} items", out.images(), item_count);
  out.shape[0] = static_cast<int64_t>(item_count);
  if (out.device.kind == Device::Kind::cuda) call.ready_event = select_device({})->record_event(options.stream);
  return call;
}

Entries Decoder::Context::prepare(size_t count, const Planner& planner, Entries recycled) const {
  Entries entries = std::move(recycled);
  entries.resize(count);
  const TraceRange range("subband parse");
  blocking_parallel_for(count, get_thread_count(), [&](size_t index) {
    if (!entries[index]) entries[index] = std::make_shared<Prepared::Entry>();
    Prepared::Entry& entry = *entries[index];
    try {
      entry.plan = planner(index, std::move(entry.plan));
      entry.error.reset();
    } catch (const std::exception&) {
      entry = {.plan = nullptr, .error = to_error(std::current_exception())};
    }
  });
  return entries;
}

Batch Decoder::Context::decode(size_t count, const Planner& planner, const CallContext& call) {
  Entries entries = prepare(count, planner, acquire_entries());
  Batch batch = decode_entries(*this, entries, call);
  release_entries(std::move(entries));
  return batch;
}

Entries Decoder::Context::acquire_entries() {
  Entries entries;
  if (const std::unique_lock lock(recycled_mutex_, std::try_to_lock); lock && !recycled_entries_.empty()) {
    entries = std::move(recycled_entries_.back());
    recycled_entries_.pop_back();
  }
  return entries;
}

void Decoder::Context::release_entries(Entries entries) {
  constexpr size_t kMaxRecycledBytes = 32 << 20;
  size_t bytes = entries.size() * sizeof(Prepared::Entry);
  for (const auto& entry : entries) {
    if (!entry->plan) continue;
    entry->plan->clear();
    bytes += entry->plan->get_retained_bytes();
  }
  const std::unique_lock lock(recycled_mutex_, std::try_to_lock);
  // A call on a tiled image has up to three smaller batches in flight.
  const size_t max_batch_count = bytes <= kMaxRecycledBytes / 4 ? 3 * kBatchesInFlight : kBatchesInFlight;
  if (lock && bytes <= kMaxRecycledBytes && recycled_entries_.size() < max_batch_count)
    recycled_entries_.push_back(std::move(entries));
}

}  // namespace subband
