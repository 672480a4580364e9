// Determines the sample range that `quality` and the PSNR refer to.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/context.h"
#include "subband/encoder.h"

namespace subband {

int get_precision(const Samples& plane);
// Returns the precision of the deepest plane.
int get_precision(const Picture& picture);

// Returns the range in bits, or nothing if it has to be measured.
std::optional<int> get_declared_range_bits(const Picture& picture, const EncodeOptions& options);

// Calls `visit` with a value of the plane's sample type.
template <class Visit>
void visit_sample_type(const Samples& plane, const Visit& visit) {
  switch (plane.sample_bytes) {
    case 1: return plane.is_signed ? visit(int8_t{}) : visit(uint8_t{});
    case 2: return plane.is_signed ? visit(int16_t{}) : visit(uint16_t{});
    case 4: return plane.is_signed ? visit(int32_t{}) : visit(uint32_t{});
    // Valid samples have at most 38 bits.
    default: return visit(int64_t{});
  }
}

// Synchronizes with the caller's CUDA stream, so that pictures on the device can be downloaded.
class DeviceAccess {
 public:
  DeviceAccess(Decoder::Context& context, std::optional<void*> stream) : context_(context), stream_(stream) {}

  // Blocks until the work queued on the stream has ended. Only the first call waits. Call it before `get_device`.
  void wait_for_input();
  [[nodiscard]] cuda::Device& get_device() const { return *device_; }

 private:
  Decoder::Context& context_;
  std::optional<void*> stream_;
  cuda::Device* device_ = nullptr;
};

// Measures the range that samples use, over any number of strips.
class RangeMeter {
 public:
  explicit RangeMeter(std::optional<ValueRange> no_data) : no_data_(no_data) {}

  // Adds all channels but opacity. The planes must be valid. `device_access` is needed if they are on the device.
  void add_picture(const Picture& picture, size_t threads, const DeviceAccess* device_access = nullptr);

  // Returns the bit length of the highest value minus the lowest, and at least 8. An extreme value that is further from
  // the others than their range counts as undeclared padding. Excluding it can only make a copy more accurate.
  [[nodiscard]] int get_range_bits() const;

 private:
  void add_host_plane(const Samples& plane, size_t threads);
  void add_device_plane(const Samples& plane, size_t threads, cuda::Device& device);

  std::optional<ValueRange> no_data_;
  // The two lowest and the two highest distinct values, in ascending order.
  std::vector<int64_t> extremes_;
};

}  // namespace subband
