#include "codecs/raw/codec.h"

#include <memory>
#include <utility>
#include <variant>

#include "base/fail.h"
#include "codecs/raw/plan.h"
#include "codecs/raw/reader.h"
#include "codecs/raw/unpack.h"
#include "subband/raw.h"

namespace subband::raw {
namespace {

// Uncompressed data has no signature, so this type identifies it. Reading it as a file fails, because its samples could
// be mistaken for the signature of another format.
struct RawSource final : Reader {
  RawSource(Source bytes, const RawLayout& layout) : bytes(std::move(bytes)), layout(layout) {}

  [[nodiscard]] uint64_t size() const override { fail_as_file(); }
  void read(uint64_t /*offset*/, std::span<uint8_t> /*destination*/) const override { fail_as_file(); }

  [[noreturn]] static void fail_as_file() {
    fail(ErrorCode::unsupported, "a source from make_raw_source can be decoded, but not transcoded or read as a file");
  }

  Source bytes;
  RawLayout layout;
};

const RawSource* find_raw_source(const Source& source) {
  const auto* const reader = std::get_if<std::shared_ptr<Reader>>(&source);
  return reader != nullptr ? dynamic_cast<const RawSource*>(reader->get()) : nullptr;
}

class RawCodec final : public Codec {
 public:
  [[nodiscard]] bool probe(ProbedSource& source) const override {
    return find_raw_source(source.get_source()) != nullptr;
  }

  [[nodiscard]] std::unique_ptr<ImageReader> open_image(const Source& source, const Limits& limits) const override {
    const RawSource& raw_source = *find_raw_source(source);
    return make_image_reader(raw_source.bytes, raw_source.layout, limits);
  }

  void decode_on_cpu(DecodeTasks tasks, size_t thread_count) const override { raw::decode_on_cpu(tasks, thread_count); }

#ifdef SUBBAND_WITH_CUDA
  Route decode_on_cuda(DecodeTasks tasks, cuda::SubBatchQueue& queue) const override {
    return raw::decode_on_cuda(tasks, queue);
  }

  void preload_cuda_kernels() const override { preload_kernels(); }
#endif
};

}  // namespace

const Codec& get_codec() {
  static constexpr RawCodec kCodec;
  return kCodec;
}

}  // namespace subband::raw

subband::Source subband::make_raw_source(Source bytes, const RawLayout& layout) {
  return std::make_shared<raw::RawSource>(std::move(bytes), layout);
}
