#include "codecs/jpeg/codec.h"

#include <utility>

#include "codecs/jpeg/plan.h"
#include "codecs/jpeg/reader.h"

namespace subband::jpeg {
namespace {

class JpegCodec final : public Codec {
 public:
  [[nodiscard]] bool probe(ProbedSource& source) const override { return has_signature(source.get_prefix()); }

  [[nodiscard]] std::unique_ptr<ImageReader> open_image(const Source& source, const Limits& limits) const override {
    return std::make_unique<JpegReader>(source, limits);
  }

  void decode_on_cpu(DecodeTasks tasks, size_t thread_count) const override {
    jpeg::decode_on_cpu(tasks, thread_count);
  }

#ifdef SUBBAND_WITH_CUDA
  Route decode_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue) const override {
    return jpeg::decode_on_cuda(tasks, queue);
  }

  void preload_cuda_kernels() const override { preload_kernels(); }

  void upload_sources(std::span<DecodePlan* const> plans, const ExecutionContext& context) const override {
    upload_streams(plans, context);
  }
#endif
};

}  // namespace

const Codec& get_codec() {
  static constexpr JpegCodec kCodec;
  return kCodec;
}

}  // namespace subband::jpeg
