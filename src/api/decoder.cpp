#include "subband/decoder.h"

#include <future>
#include <utility>

#include "base/fail.h"
#include "base/fork.h"
#include "base/interrupt.h"
#include "base/parallel_reads.h"
#include "codecs/registry.h"
#include "core/request.h"
#include "runtime/batch_decode.h"
#include "runtime/context.h"
#include "runtime/errors.h"
#include "runtime/execute_tasks.h"

namespace subband {
namespace {

DecodePlanPtr plan_item(const Item& item, OutputKind kind, const Decoder::Context& context,
                        DecodePlanPtr recycled = nullptr) {
  const DecoderOptions& options = context.get_options();
  const bool uses_cuda = options.backend == Backend::cuda || options.device.kind == Device::Kind::cuda;
  DecodePlanPtr plan = uses_cuda && kind == OutputKind::image
                           ? make_cuda_plan(item.source, item.request, options.limits, std::move(recycled))
                           : make_plan(item.source, item.request, kind, options.limits, std::move(recycled));
  return attach_processing(std::move(plan), item.request, kind);
}

Decoder::Context::Planner make_planner(std::span<const Item> items, const Decoder::Context& context) {
  const size_t threads_per_item = context.get_thread_count() / std::max<size_t>(items.size(), 1);
  return [items, &context, threads_per_item](size_t index, DecodePlanPtr recycled) {
    const ParallelReadScope reads(threads_per_item);
    return plan_item(items[index], OutputKind::image, context, std::move(recycled));
  };
}

}  // namespace

const Tensor& Batch::tensor() const {
  if (!errors.empty()) fail(errors.front().code, "item {}: {}", errors.front().index, errors.front().message);
  if (!group_errors.empty()) throw Error(group_errors.front().code, group_errors.front().message);
  if (groups.size() != 1) {
    fail(ErrorCode::invalid_argument,
         "the batch has {} groups, not one: its images must agree in shape, type and color space", groups.size());
  }
  return groups.front().tensor;
}

Prepared Prepared::select(std::span<const size_t> indices) const try {
  Prepared selection;
  selection.entries_.reserve(indices.size());
  for (const size_t index : indices) {
    if (index >= size())
      fail(ErrorCode::invalid_argument, "index is {}, but the prepared batch has {} items", index, size());
    selection.entries_.push_back(entries_[index]);
  }
  return selection;
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

// Owns everything that the background task uses, so that its thread frees nothing after the caller has continued.
class Pending::State {
 public:
  State(std::shared_ptr<Decoder::Context> context, std::vector<Item> items, Entries entries,
        const BatchOptions& options)
      : context_(std::move(context)),
        items_(std::move(items)),
        entries_(std::move(entries)),
        call_(context_->begin_call(options, items_.size() + entries_.size())) {
    context_->get_task_queue().post([this] { run(); });
  }

  // The task is canceled unless it writes to `out`, where the caller can still observe its result.
  ~State() {
    if (!call_.options.out) cancellation_.raise();
    future_.wait();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  // A forked child leaks the state, because the task may have been modifying it at the time of the fork.
  template <class... Arguments>
  static std::shared_ptr<State> create(Arguments&&... arguments) {
    return {new State(std::forward<Arguments>(arguments)...), [](const State* state) {
              if (state->fork_depth_ == fork_depth) delete state;
            }};
  }

  void wait() const {
    if (fork_depth_ != fork_depth)
      fail(ErrorCode::invalid_argument, "the batch was submitted before this process was forked");
    while (future_.wait_for(Interrupt::kPollInterval) != std::future_status::ready) Interrupt::check();
  }

  Batch take_result() {
    if (exception_) std::rethrow_exception(exception_);
    return std::move(batch_);
  }

 private:
  void run() noexcept {
    try {
      const Interrupt::Scope scope(&cancellation_);
      batch_ = items_.empty() ? decode_entries(*context_, entries_, call_)
                              : context_->decode(items_.size(), make_planner(items_, *context_), call_);
    } catch (...) {
      exception_ = std::current_exception();
    }
    std::promise<void>(std::move(promise_)).set_value();
  }

  std::shared_ptr<Decoder::Context> context_;
  // One of these two is empty.
  std::vector<Item> items_;
  Entries entries_;
  CallContext call_;
  Batch batch_;
  std::exception_ptr exception_;
  Interrupt cancellation_;
  unsigned fork_depth_ = fork_depth;
  std::promise<void> promise_;
  std::future<void> future_ = promise_.get_future();
};

Pending::Pending(std::shared_ptr<State> state) : state_(std::move(state)) {}
Pending::Pending(Pending&&) noexcept = default;
Pending& Pending::operator=(Pending&&) noexcept = default;
Pending::~Pending() = default;

Batch Pending::result() try {
  if (!state_) fail(ErrorCode::invalid_argument, "the result has been taken already");
  state_->wait();
  return std::exchange(state_, nullptr)->take_result();
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Decoder::Decoder(const DecoderOptions& options) try : context_(std::make_shared<Context>(options)) {
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

const DecoderOptions& Decoder::options() const { return context_->get_options(); }

Batch Decoder::decode_batch(std::span<const Item> items, const BatchOptions& options) const try {
  return context_->decode(items.size(), make_planner(items, *context_), context_->begin_call(options, items.size()));
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Batch Decoder::decode_batch(const Prepared& items, const BatchOptions& options) const try {
  return decode_entries(*context_, items.entries_, context_->begin_call(options, items.size()));
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Prepared Decoder::prepare(std::span<const Item> items) const try {
  Prepared prepared;
  prepared.entries_ = context_->prepare(items.size(), make_planner(items, *context_));
  return prepared;
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Prepared Decoder::prepare_on_device(std::span<const Item> items) const try {
  if (options().device.kind != Device::Kind::cuda)
    fail(ErrorCode::invalid_argument, "prepare_on_device needs a decoder whose device is a GPU, but device is cpu");
  Prepared prepared = prepare(items);
  std::vector<DecodePlan*> plans;
  for (const auto& entry : prepared.entries_) {
    if (entry->plan) plans.push_back(entry->plan.get());
  }
  upload_sources(std::move(plans), {context_->select_device({}), context_->get_thread_count()});
  return prepared;
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Pending Decoder::submit(std::vector<Item> items, const BatchOptions& options) const try {
  return Pending(Pending::State::create(context_, std::move(items), Entries(), options));
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Pending Decoder::submit(const Prepared& items, const BatchOptions& options) const try {
  return Pending(Pending::State::create(context_, std::vector<Item>(), items.entries_, options));
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Image Decoder::decode(const Item& item, const BatchOptions& options) const try {
  const CallContext call = context_->begin_call(options, 1);
  const ParallelReadScope reads(context_->get_thread_count());
  return decode_plan(*context_, *plan_item(item, OutputKind::image, *context_), call);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Image Decoder::decode_planes(const Item& item, const BatchOptions& options) const try {
  const CallContext call = context_->begin_call(options, 1);
  const ParallelReadScope reads(context_->get_thread_count());
  return decode_plan(*context_, *plan_item(item, OutputKind::components, *context_), call, OutputKind::components);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

}  // namespace subband
