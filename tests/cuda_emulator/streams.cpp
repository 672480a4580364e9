#include "streams.h"

#include <algorithm>
#include <cstdlib>
#include <list>
#include <memory>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "control.h"
#include "devices.h"

namespace cuda_emulator {
namespace {

struct Queue;

// The first `operation_count` operations that were ever added to `queue`.
struct Position {
  std::shared_ptr<Queue> queue;
  uint64_t operation_count;
};

struct Operation {
  std::function<void()> run;
  std::vector<Position> dependencies;
};

struct Queue {
  int device;
  // Null for the device's default stream.
  cudaStream_t stream;
  bool is_destroyed = false;
  std::list<Operation> pending = {};
  uint64_t completed_count = 0;
  // How many operations must complete before the host's current wait returns.
  uint64_t required_count = 0;

  [[nodiscard]] uint64_t get_enqueued_count() const { return completed_count + pending.size(); }
};

uint64_t read_seed() {
  const char* const text = std::getenv("SUBBAND_CUDA_EMULATOR_SEED");  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? std::stoull(text) : 1;
}

const bool kIsEager = std::getenv("SUBBAND_CUDA_EMULATOR_EAGER") != nullptr;  // NOLINT(concurrency-mt-unsafe)

struct Scheduler {
  std::mutex mutex;
  // In order of creation, so that a seed produces the same schedule in each run.
  std::list<std::shared_ptr<Queue>> queues;
  std::mt19937_64 random{read_seed()};
};

// Never destroyed, as the runtime outlives static decoders.
Scheduler& scheduler = *new Scheduler;

const std::shared_ptr<Queue>& add_queue(cudaStream_t stream) {
  return scheduler.queues.emplace_back(std::make_shared<Queue>(Queue{ensure_current_device(), stream}));
}

const std::shared_ptr<Queue>& get_queue(cudaStream_t stream) {
  if (is_default_stream(stream)) stream = nullptr;
  const auto found = std::ranges::find_if(scheduler.queues, [&](const std::shared_ptr<Queue>& queue) {
    return queue->stream == stream && !queue->is_destroyed &&
           (stream != nullptr || queue->device == ensure_current_device());
  });
  if (found != scheduler.queues.end()) return *found;
  require(stream == nullptr, "a stream was used after cudaStreamDestroy");
  return add_queue(nullptr);
}

// Marks the first `operation_count` operations of `queue`, and all that they depend on.
void mark_required(Queue& queue, uint64_t operation_count) {
  if (operation_count <= queue.required_count) return;
  const uint64_t marked_count = std::exchange(queue.required_count, operation_count);
  for (uint64_t index = queue.completed_count; const Operation& operation : queue.pending) {
    if (index == operation_count) return;
    if (index++ < marked_count) continue;
    for (const Position& dependency : operation.dependencies)
      mark_required(*dependency.queue, dependency.operation_count);
  }
}

bool is_ready(const std::shared_ptr<Queue>& queue) {
  return queue->completed_count < queue->required_count &&
         std::ranges::all_of(
             queue->pending.front().dependencies,
             [](const Position& dependency) {
               return dependency.queue->completed_count >= dependency.operation_count;
             });
}

void run_required() {
  while (const auto ready_count = std::ranges::count_if(scheduler.queues, is_ready)) {
    uint64_t skipped_count = scheduler.random() % ready_count;
    Queue& queue = **std::ranges::find_if(scheduler.queues, [&](const std::shared_ptr<Queue>& candidate) {
      return is_ready(candidate) && skipped_count-- == 0;
    });
    if (queue.pending.front().run && !is_device_lost()) queue.pending.front().run();
    queue.pending.pop_front();
    ++queue.completed_count;
  }
  scheduler.queues.remove_if([](const auto& queue) { return queue->is_destroyed && queue->pending.empty(); });
}

// What cudaEvent_t points to.
struct Event : CUevent_st {
  std::vector<Position> positions;
};

std::vector<Position>& get_positions(cudaEvent_t event) { return static_cast<Event*>(event)->positions; }

}  // namespace

std::mutex& get_device_mutex() { return scheduler.mutex; }

void set_schedule_seed(uint64_t seed) {
  const std::lock_guard lock(scheduler.mutex);
  scheduler.random.seed(seed);
}

size_t get_pending_operation_count() {
  const std::lock_guard lock(scheduler.mutex);
  size_t count = 0;
  for (const auto& queue : scheduler.queues) count += queue->pending.size();
  return count;
}

void enqueue(cudaStream_t stream, std::function<void()> operation) {
  const std::lock_guard lock(scheduler.mutex);
  Queue& queue = *get_queue(stream);
  queue.pending.push_back({std::move(operation), {}});
  if (!kIsEager) return;
  mark_required(queue, queue.get_enqueued_count());
  run_required();
}

cudaStream_t create_stream() {
  auto stream = std::make_unique<CUstream_st>();
  const std::lock_guard lock(scheduler.mutex);
  add_queue(stream.get());
  return stream.release();
}

void destroy_stream(cudaStream_t stream) {
  const std::lock_guard lock(scheduler.mutex);
  get_queue(stream)->is_destroyed = true;
  run_required();
  delete stream;
}

cudaEvent_t create_event() { return new Event; }

void destroy_event(cudaEvent_t event) {
  const std::lock_guard lock(scheduler.mutex);
  delete static_cast<Event*>(event);
}

void record_stream(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(scheduler.mutex);
  const std::shared_ptr<Queue>& queue = get_queue(stream);
  get_positions(event) = {{queue, queue->get_enqueued_count()}};
}

void record_device(cudaEvent_t event) {
  const std::lock_guard lock(scheduler.mutex);
  std::vector<Position> positions;
  for (const std::shared_ptr<Queue>& queue : scheduler.queues) {
    if (queue->device == event->device && !queue->pending.empty())
      positions.push_back({queue, queue->get_enqueued_count()});
  }
  get_positions(event) = std::move(positions);
}

void enqueue_wait(cudaStream_t stream, cudaEvent_t event) {
  const std::lock_guard lock(scheduler.mutex);
  get_queue(stream)->pending.push_back({nullptr, get_positions(event)});
}

void synchronize_stream(cudaStream_t stream) {
  const std::lock_guard lock(scheduler.mutex);
  Queue& queue = *get_queue(stream);
  mark_required(queue, queue.get_enqueued_count());
  run_required();
}

void synchronize_event(cudaEvent_t event) {
  const std::lock_guard lock(scheduler.mutex);
  for (const Position& position : get_positions(event)) mark_required(*position.queue, position.operation_count);
  run_required();
}

void synchronize_device() {
  const int device = ensure_current_device();
  const std::lock_guard lock(scheduler.mutex);
  for (const std::shared_ptr<Queue>& queue : scheduler.queues) {
    if (queue->device == device) mark_required(*queue, queue->get_enqueued_count());
  }
  run_required();
}

}  // namespace cuda_emulator
