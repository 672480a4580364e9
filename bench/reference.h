#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "images.h"
#include "subband/batch.h"
#include "workloads.h"

namespace subband::bench {

/// Throws unless every item of the batch was decoded.
void require_success(const Batch& batch);

/// The expected output of a workload: the source if it is lossless, otherwise the CPU baseline's output within
/// rounding. If the baseline is not comparable, it is the output of subband's CPU backend. A failed check throws an
/// error with the position of the first wrong sample.
class Reference {
 public:
  explicit Reference(const Workload& workload);

  /// Verifies the output of subband's CPU backend, and makes it the expected output with zero tolerance.
  void require_cpu_equality();

  /// Checks one image. `extra_tolerance` applies only to lossy workloads.
  void check(size_t index, const uint8_t* samples, int extra_tolerance = 0) const;
  /// The tensor may be on a device.
  void check(size_t index, const Tensor& tensor, size_t row = 0) const;
  /// Checks a batch whose first item is image `rotation`.
  void check(const Batch& batch, size_t rotation = 0) const;

  [[nodiscard]] const HostImage& get_expected(size_t index) const {
    return decoded_.empty() ? workload_.images[index] : decoded_[index];
  }

 private:
  void set_expected(const Batch& batch);

  Workload workload_;
  std::vector<HostImage> decoded_;
  std::string origin_ = "the source";
  int tolerance_ = 0;
};

}  // namespace subband::bench
