#include "codecs/j2k/codec.h"

#include <string_view>
#include <utility>

#include "base/text.h"
#include "base/trace.h"
#include "codecs/j2k/drivers.h"
#include "codecs/j2k/plan/compact_plan.h"
#include "codecs/j2k/reader.h"

namespace subband::j2k {
namespace {

std::string_view describe_block_error(BlockError error) {
  switch (error) {
    case BlockError::suffix_length: return "its HT suffix length (Scup) is invalid";
    case BlockError::vlc_overrun: return "its HT VLC stream ends too soon";
    case BlockError::outside_block: return "it codes samples outside its bounds";
    case BlockError::too_many_bit_planes: return "its samples exceed the declared bit-planes";
    case BlockError::magsgn_overrun: return "its HT MagSgn stream ends too soon";
    case BlockError::segmentation_symbol: return "a segmentation symbol is wrong";
    case BlockError::none: break;
  }
  return "";
}

class J2kCodec : public Codec {
 public:
  [[nodiscard]] bool probe(ProbedSource& /*source*/) const override { return true; }

  [[nodiscard]] std::unique_ptr<ImageReader> open_image(const Source& source, const Limits& limits) const override {
    return open_reader(source, limits);
  }

  [[nodiscard]] DecodePlanPtr make_plan(const Source& source, const Request& request, OutputKind kind,
                                        const Limits& limits, DecodePlanPtr recycled) const override {
    return make_uncached_plan(source, request, kind, limits, std::move(recycled));
  }

  void decode_on_cpu(DecodeTasks tasks, size_t thread_count) const override { j2k::decode_on_cpu(tasks, thread_count); }

#ifdef SUBBAND_WITH_CUDA
  Route decode_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue) const override {
    j2k::decode_on_cuda(tasks, queue);
    return kCudaRoute;
  }

  void preload_cuda_kernels() const override {
    preload_decode_kernels();
    preload_encode_kernels();
  }

  void upload_sources(std::span<DecodePlan* const> plans, const ExecutionContext& context) const override {
    upload_codewords(plans, context);
  }
#endif

  [[nodiscard]] Error format_error(StreamError error) const override {
    return {ErrorCode::invalid_data, format_text("the code-block at byte {} is corrupt: {}", error.offset,
                                                 describe_block_error(static_cast<BlockError>(error.code)))};
  }

 protected:
  ~J2kCodec() = default;
};

class J2kJobCodec final : public J2kCodec {};

class J2kCompactCodec final : public J2kCodec {
 public:
  void decode_on_cpu(DecodeTasks tasks, size_t thread_count) const override {
    decode_compact_on_cpu(tasks, thread_count);
  }

#ifdef SUBBAND_WITH_CUDA
  Route decode_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue) const override {
    decode_compact_on_cuda(tasks, queue);
    return kCudaRoute;
  }

  void upload_sources(std::span<DecodePlan* const> plans, const ExecutionContext& context) const override {
    upload_compact_codewords(plans, context);
  }
#endif
};

template <class Task>
void dispatch_coding_tasks(std::span<Task> tasks, const ExecutionContext& context) {
  const TraceRange range("subband encode");
#ifdef SUBBAND_WITH_CUDA
  if (context.device != nullptr) {
    return context.device->run_sub_batches(context.thread_count, context.ready_event,
                                           [&](cuda::SubBatchQueue& queue) { encode_on_cuda(tasks, queue); });
  }
#endif
  encode_on_cpu(tasks, context.thread_count);
}

}  // namespace

const Codec& get_codec() {
  static constexpr J2kJobCodec kCodec;
  return kCodec;
}

const Codec& get_compact_codec() {
  static constexpr J2kCompactCodec kCodec;
  return kCodec;
}

void execute_tasks(std::span<EncodeTask> tasks, const ExecutionContext& context) {
  dispatch_coding_tasks(tasks, context);
}
void execute_tasks(std::span<RecodeTask> tasks, const ExecutionContext& context) {
  dispatch_coding_tasks(tasks, context);
}

}  // namespace subband::j2k
