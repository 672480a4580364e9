#include "core/codec.h"

#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "core/host_decode.h"

namespace subband {

uint64_t ImageSource::size() const {
  fail(ErrorCode::unsupported, "this source can be decoded, but not transcoded or read as a file");
}

void ImageSource::read(uint64_t /*offset*/, std::span<uint8_t> /*destination*/) const { static_cast<void>(size()); }

const ImageSource* find_image_source(const Source& source) {
  const auto* const reader = std::get_if<std::shared_ptr<Reader>>(&source);
  return reader != nullptr ? dynamic_cast<const ImageSource*>(reader->get()) : nullptr;
}

std::unique_ptr<ImageReader> CompositeCodec::open_image(const Source& source, const Limits& limits) const {
  return find_image_source(source)->open_image(limits);
}

void CompositeCodec::decode_on_cpu(DecodeTasks tasks, size_t thread_count) const {
  decode_composite(tasks, {nullptr, thread_count});
}

DecodePlanPtr Codec::make_plan(const Source& source, const Request& request, OutputKind kind, const Limits& limits,
                               DecodePlanPtr recycled) const {
  return open_image(source, limits)->make_plan(request, kind, std::move(recycled));
}

Route Codec::decode_on_cuda([[maybe_unused]] DecodeTasks tasks, [[maybe_unused]] cuda::SubBatchQueue& queue) const {
#ifdef SUBBAND_WITH_CUDA
  decode_on_host_and_upload(*this, tasks, queue);
#endif
  return {};
}

Error Codec::format_error(StreamError error) const {
  return {ErrorCode::invalid_data, format_text("the data at byte {} is corrupt (code {})", error.offset, error.code)};
}

}  // namespace subband
