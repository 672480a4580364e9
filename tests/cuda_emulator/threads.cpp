// The threads of a warp run round-robin, each from one warp-level primitive to the next.
#include "threads.h"

#include <algorithm>
#include <array>
#include <boost/context/fiber.hpp>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace {

namespace context = boost::context;

constexpr unsigned kWarpSize = 32;

struct Thread {
  context::fiber fiber;
  context::fiber scheduler;
  bool is_at_barrier = false;
};

// A stack allocator over memory that is never freed. Boost's own pool aborts if an allocation fails.
struct Stack {
  // The extra 320 bytes map the tops of the stacks to different cache sets.
  static constexpr size_t kBytes = (128 << 10) + 320;

  [[nodiscard]] context::stack_context allocate() const { return {kBytes, bottom + kBytes}; }
  static void deallocate(context::stack_context&) {}

  std::byte* bottom;
};

struct Block {
  // One for each entry of `threads`.
  std::unique_ptr<std::byte[]> stacks;
  std::vector<Thread> threads;
  std::vector<uint4> shared;
  // The values that the running warp's threads passed to the current warp-level primitive, and to the previous one.
  std::array<uint64_t, kWarpSize> current_values{};
  std::array<uint64_t, kWarpSize> previous_values{};
};

// Never destroyed, as the runtime outlives static decoders.
Block* const block = new Block;

void yield() {
  Thread& thread = block->threads[threadIdx.x];
  thread.scheduler = std::move(thread.scheduler).resume();
}

// Runs a warp until each thread has exited or reached `__syncthreads`. Returns whether any thread has not exited.
bool run_warp(unsigned first) {
  const unsigned end = std::min(first + kWarpSize, blockDim.x);
  bool is_alive = false;
  for (bool is_running = true; is_running;) {
    is_running = is_alive = false;
    block->previous_values = std::exchange(block->current_values, {});
    for (threadIdx.x = first; threadIdx.x < end; ++threadIdx.x) {
      Thread& thread = block->threads[threadIdx.x];
      if (thread.fiber && !thread.is_at_barrier) thread.fiber = std::move(thread.fiber).resume();
      is_running |= thread.fiber && !thread.is_at_barrier;
      is_alive |= static_cast<bool>(thread.fiber);
    }
  }
  return is_alive;
}

}  // namespace

void __syncthreads() {  // NOLINT(bugprone-reserved-identifier)
  block->threads[threadIdx.x].is_at_barrier = true;
  yield();
}

namespace cuda_emulator {

void* get_dynamic_shared_memory() { return block->shared.data(); }

const uint64_t* exchange_in_warp(uint64_t value) {
  block->current_values[threadIdx.x % kWarpSize] = value;
  yield();
  return block->previous_values.data();
}

void reserve_grid(const cudaLaunchConfig_t& config) {
  block->shared.reserve((config.dynamicSmemBytes + 15) / 16);
  if (block->threads.size() >= config.blockDim.x) return;
  block->stacks = std::make_unique_for_overwrite<std::byte[]>(config.blockDim.x * Stack::kBytes);
  block->threads.resize(config.blockDim.x);
}

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
  const std::span threads(block->threads.data(), config.blockDim.x);
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    block->shared.assign((config.dynamicSmemBytes + 15) / 16, {0xA5A5A5A5, 0xA5A5A5A5, 0xA5A5A5A5, 0xA5A5A5A5});
    for (size_t index = 0; Thread& thread : threads) {
      thread.fiber = context::fiber(std::allocator_arg, Stack{&block->stacks[index++ * Stack::kBytes]},
                                    [&](context::fiber&& scheduler) {
                                      thread.scheduler = std::move(scheduler);
                                      kernel();
                                      return std::move(thread.scheduler);
                                    });
    }
    for (bool is_alive = true; is_alive;) {
      is_alive = false;
      for (unsigned first = 0; first < blockDim.x; first += kWarpSize) is_alive |= run_warp(first);
      for (Thread& thread : threads) thread.is_at_barrier = false;
    }
  }
}

}  // namespace cuda_emulator
