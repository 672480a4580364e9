#include "c/dlpack.h"

namespace subband::c {
namespace {

// These structs mirror dlpack.h under other names, so that a statically linked program may define the originals.
struct DlTensor {
  void* data;
  int32_t device_type;
  int32_t device_index;
  int32_t dimensions;
  uint8_t type_code;
  uint8_t type_bits;
  uint16_t type_lanes;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
};

struct DlManagedTensorVersioned {
  uint32_t major = 1;
  uint32_t minor = 0;
  void* context;
  void (*deleter)(DlManagedTensorVersioned*);
  uint64_t flags = 0;
  DlTensor dl_tensor;
};

struct DlManagedTensor {
  DlTensor dl_tensor;
  void* context;
  void (*deleter)(DlManagedTensor*);
};

uint8_t get_type_code(SampleType type) {
  enum : uint8_t { kSigned = 0, kUnsigned = 1, kFloat = 2, kBfloat = 4 };
  switch (type) {
    case SampleType::uint8:
    case SampleType::uint16:
    case SampleType::uint32: return kUnsigned;
    case SampleType::float16:
    case SampleType::float32:
    case SampleType::float64: return kFloat;
    case SampleType::bfloat16: return kBfloat;
    case SampleType::int16:
    case SampleType::int32:
    case SampleType::int64: break;
  }
  return kSigned;
}

template <class Managed>
Managed* make_managed_tensor(const Tensor& tensor) {
  struct Context {
    Tensor tensor;
    std::array<int64_t, 4> strides;
    Managed managed{};
  };
  const auto& shape = tensor.shape;
  auto* context = new Context{tensor, {shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1}};
  const bool is_on_host = tensor.device.kind == Device::Kind::cpu;
  context->managed.dl_tensor = {.data = tensor.data,
                                .device_type = is_on_host ? 1 : 2,
                                .device_index = is_on_host ? 0 : tensor.device.index,
                                .dimensions = 4,
                                .type_code = get_type_code(tensor.type),
                                .type_bits = static_cast<uint8_t>(8 * size_of(tensor.type)),
                                .type_lanes = 1,
                                .shape = context->tensor.shape.data(),
                                .strides = context->strides.data(),
                                .byte_offset = 0};
  context->managed.context = context;
  context->managed.deleter = [](Managed* managed) { delete static_cast<Context*>(managed->context); };
  return &context->managed;
}

}  // namespace

void export_dlpack(const Tensor& tensor, DLManagedTensorVersioned*& exported) {
  exported = reinterpret_cast<DLManagedTensorVersioned*>(make_managed_tensor<DlManagedTensorVersioned>(tensor));
}

void export_dlpack(const Tensor& tensor, DLManagedTensor*& exported) {
  exported = reinterpret_cast<DLManagedTensor*>(make_managed_tensor<DlManagedTensor>(tensor));
}

}  // namespace subband::c
