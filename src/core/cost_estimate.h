// The predicted cost of work on either backend. Codecs fill it in, and runtime/backend_selection.cpp compares the
// backends with it. Times are in nanoseconds; docs/contributing.md explains how to refit them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace subband {

// The time of jobs that each run on a single thread, such as entropy-coded segments.
struct SerialJobTime {
  double total = 0;
  double longest = 0;

  SerialJobTime& operator+=(const SerialJobTime& other) {
    total += other.total;
    longest = std::max(longest, other.longest);
    return *this;
  }

  // Returns the time until `thread_count` threads have finished all jobs.
  [[nodiscard]] double get_makespan(size_t thread_count) const {
    return std::max(longest, total / static_cast<double>(thread_count));
  }
};

// Entropy decoding that the CUDA backend can run on the device or on host threads.
struct MovableEntropyCost {
  SerialJobTime on_host;
  SerialJobTime on_device;
  // The remaining stages on the CPU backend, on one thread. They are parallel only as far as `on_host` is.
  double cpu_reconstruction_time = 0;
  // The H2D copy of the coefficients, if host threads decode them.
  double coefficient_upload_time = 0;

  [[nodiscard]] double get_host_time(size_t thread_count) const {
    return on_host.get_makespan(thread_count) + coefficient_upload_time;
  }

  [[nodiscard]] double get_device_time() const {
    constexpr size_t kConcurrentDeviceJobs = 1100;
    return on_device.get_makespan(kConcurrentDeviceJobs);
  }

  // Whether host threads are faster than the device, if at most `thread_count` can run.
  [[nodiscard]] bool prefers_host(size_t thread_count) const { return get_host_time(thread_count) < get_device_time(); }
};

struct CostEstimate {
  // The uncompressed samples: the output of decoding or the input of encoding.
  uint64_t sample_bytes = 0;
  // The compressed bytes that cross PCIe.
  uint64_t coded_bytes = 0;
  // Determines the device's scratch memory.
  uint64_t coefficient_count = 0;
  // On the CPU backend, on one thread, for work that any number of threads can share.
  double cpu_time = 0;
  // On the CPU backend, the time that more threads do not shorten. Items overlap theirs.
  double cpu_latency = 0;
  // On the CUDA backend, for kernels that are slower than the PCIe transfers. `total` is for the whole device.
  SerialJobTime kernel_time;
  // On the CUDA backend, on one thread, for entropy decoding that must run on the host.
  double host_entropy_time = 0;
  MovableEntropyCost movable_entropy;
  // An encoder has no samples to download, so it does not wake the thread pool for them.
  bool includes_encoding = false;

  CostEstimate& operator+=(const CostEstimate& other) {
    sample_bytes += other.sample_bytes;
    coded_bytes += other.coded_bytes;
    coefficient_count += other.coefficient_count;
    cpu_time += other.cpu_time;
    cpu_latency = std::max(cpu_latency, other.cpu_latency);
    kernel_time += other.kernel_time;
    host_entropy_time += other.host_entropy_time;
    movable_entropy.on_host += other.movable_entropy.on_host;
    movable_entropy.on_device += other.movable_entropy.on_device;
    movable_entropy.cpu_reconstruction_time += other.movable_entropy.cpu_reconstruction_time;
    movable_entropy.coefficient_upload_time += other.movable_entropy.coefficient_upload_time;
    includes_encoding |= other.includes_encoding;
    return *this;
  }
};

}  // namespace subband
