#include "matrix_load.h"

#include <cublas_v2.h>

#include <array>
#include <chrono>
#include <random>
#include <utility>
#include <vector>

#include "device.h"
#include "measure.h"

namespace subband::bench {
namespace {

constexpr int kSide = 8192;
constexpr size_t kElementCount = size_t{kSide} * kSide;

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(format_text("cuBLAS: {}", cublasGetStatusString(status)));
}

/// The elements are random, because zeros draw less power and therefore run faster.
DeviceMemory make_random_matrix() {
  constexpr uint32_t kSignsAndMantissas = 0x807F807F;
  constexpr uint32_t kExponents = 0x3F003F00;
  std::vector<uint32_t> pairs(kElementCount / 2);
  // NOLINTNEXTLINE(bugprone-random-generator-seed): workloads must repeat.
  for (std::minstd_rand random; uint32_t& pair : pairs)
    pair = ((random() * 2) & kSignsAndMantissas) | kExponents;  // NOLINT(cert-msc51-cpp)
  DeviceMemory matrix = allocate_device_memory(2 * kElementCount);
  check_cuda(cudaMemcpy(matrix.get(), pairs.data(), 2 * kElementCount, cudaMemcpyHostToDevice));
  return matrix;
}

}  // namespace

MatrixLoad::MatrixLoad() : thread_(std::async(std::launch::async, [this] { run(); })) {
  while (product_count_ == 0 && thread_.wait_for(std::chrono::milliseconds(1)) == std::future_status::timeout) {
  }
  measure_teraflops();
}

double MatrixLoad::measure_teraflops() {
  if (thread_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) thread_.get();
  const double now = get_wall_seconds();
  const auto product_count = static_cast<double>(product_count_.exchange(0));
  return 2e-12 * product_count * kSide * kElementCount / (now - std::exchange(start_time_, now));
}

void MatrixLoad::run() {
  const auto input = make_random_matrix();
  const auto output = make_random_matrix();
  const CudaStream stream = create_cuda_stream();
  cublasHandle_t library = nullptr;
  check(cublasCreate(&library));
  const UniqueHandle<cublasHandle_t, cublasDestroy> library_owner(library);
  check(cublasSetStream(library, stream.get()));
  // Several products are queued, so that the GPU stays busy while this thread waits for a core.
  std::array<UniqueHandle<cudaEvent_t, cudaEventDestroy>, 8> events;
  for (auto& owner : events) {
    cudaEvent_t event = nullptr;
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming));
    owner.reset(event);
  }
  const float alpha = 1;
  const float beta = 0;
  for (size_t index = 0; !is_stopping_; ++index) {
    cudaEvent_t event = events[index % events.size()].get();
    check_cuda(cudaEventSynchronize(event));
    if (index >= events.size()) ++product_count_;
    check(cublasGemmEx(library, CUBLAS_OP_T, CUBLAS_OP_N, kSide, kSide, kSide, &alpha, input.get(), CUDA_R_16BF, kSide,
                       input.get(), CUDA_R_16BF, kSide, &beta, output.get(), CUDA_R_16BF, kSide, CUBLAS_COMPUTE_32F,
                       CUBLAS_GEMM_DEFAULT));
    check_cuda(cudaEventRecord(event, stream.get()));
  }
  check_cuda(cudaStreamSynchronize(stream.get()));
}

}  // namespace subband::bench
