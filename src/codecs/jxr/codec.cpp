#include "codecs/jxr/codec.h"

#include <string_view>

#include "base/text.h"
#include "codecs/jxr/decode.h"
#include "codecs/jxr/plan.h"
#include "codecs/jxr/reader.h"

namespace subband::jxr {
namespace {

std::string_view describe_tile_error(TileError error) {
  switch (error) {
    case TileError::overrun: return "its bytes end before its last macroblock";
    case TileError::start_code: return "a packet lacks its start code";
    case TileError::syntax: return "it refers to a coefficient or a quantizer that does not exist";
    case TileError::none: break;
  }
  return "";
}

class JxrCodec final : public Codec {
 public:
  [[nodiscard]] bool probe(ProbedSource& source) const override { return has_signature(source.get_prefix()); }

  [[nodiscard]] std::unique_ptr<ImageReader> open_image(const Source& source, const Limits& limits) const override {
    return open_reader(source, limits);
  }

  void decode_on_cpu(DecodeTasks tasks, size_t thread_count) const override { jxr::decode_on_cpu(tasks, thread_count); }

#ifdef SUBBAND_WITH_CUDA
  Route decode_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue) const override {
    return jxr::decode_on_cuda(tasks, queue);
  }

  void preload_cuda_kernels() const override { preload_kernels(); }
#endif

  [[nodiscard]] Error format_error(StreamError error) const override {
    const auto tile_error = static_cast<TileError>(error.code);
    return {tile_error == TileError::overrun ? ErrorCode::truncated : ErrorCode::invalid_data,
            format_text("the JPEG XR tile at byte {} is corrupt: {}", error.offset, describe_tile_error(tile_error))};
  }
};

}  // namespace

const Codec& get_codec() {
  static constexpr JxrCodec kCodec;
  return kCodec;
}

}  // namespace subband::jxr
