#include "encoder/input_validation.h"

#include <utility>

#include "base/fail.h"
#include "runtime/backend_selection.h"

namespace subband {

void attach_planes(EncodeItem& item, std::vector<Samples> planes, Device device, const Encoder::State& state) {
  for (const Samples& plane : planes) {
    if (plane.data == nullptr) fail(ErrorCode::invalid_argument, "planes[{}].data is null", &plane - planes.data());
    if ((reinterpret_cast<intptr_t>(plane.data) | plane.row_stride | plane.pixel_stride | plane.channel_stride) %
            plane.sample_bytes !=
        0) {
      fail(ErrorCode::invalid_argument,
           "planes[{}] is not aligned: its data and strides must be multiples of sample_bytes={}",
           &plane - planes.data(), plane.sample_bytes);
    }
  }
  item.planes = std::move(planes);
  item.is_on_device = device.kind == Device::Kind::cuda;
  if (!item.is_on_device) return;
  if (!select_backend(state.options.backend, device.kind, CudaState::started, {}, 1)) {
    fail(ErrorCode::resident_output_requires_cuda, "the picture is on CUDA device {}, which needs the CUDA backend",
         device.index);
  }
  if (device.index != state.options.device_index) {
    fail(ErrorCode::invalid_argument, "the picture is on CUDA device {}, but the encoder's device_index is {}",
         device.index, state.options.device_index);
  }
}

}  // namespace subband
