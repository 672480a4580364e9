#pragma once

#include <atomic>
#include <cstdint>
#include <future>

namespace subband::bench {

/// Keeps the GPU busy with bfloat16 matrix multiplications on a stream of their own, as a training job does.
class MatrixLoad {
 public:
  /// Returns once the multiplications are running.
  MatrixLoad();
  ~MatrixLoad() { is_stopping_ = true; }
  MatrixLoad(const MatrixLoad&) = delete;
  MatrixLoad& operator=(const MatrixLoad&) = delete;

  /// Returns the TFLOP/s since the previous call, or since construction. Throws if the multiplications have failed.
  double measure_teraflops();

 private:
  void run();

  std::atomic<bool> is_stopping_ = false;
  std::atomic<uint64_t> product_count_ = 0;
  double start_time_ = 0;
  /// Its destructor waits for the thread.
  std::future<void> thread_;
};

}  // namespace subband::bench
