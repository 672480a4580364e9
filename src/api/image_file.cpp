#include "subband/image_file.h"

#include <utility>

#include "base/parallel_reads.h"
#include "codecs/registry.h"
#include "core/request.h"
#include "core/strips.h"
#include "runtime/batch_decode.h"
#include "runtime/context.h"
#include "runtime/errors.h"

namespace subband {
namespace {

class SharedImageReader final : public ImageReader {
 public:
  explicit SharedImageReader(std::shared_ptr<const ImageReader> reader) : reader_(std::move(reader)) {}

  [[nodiscard]] std::shared_ptr<const Info> get_info() const override { return reader_->get_info(); }
  [[nodiscard]] DecodePlanPtr make_plan(const Request& request, OutputKind kind,
                                        DecodePlanPtr recycled) const override {
    return reader_->make_plan(request, kind, std::move(recycled));
  }
  [[nodiscard]] bool decodes_tiles_from_top() const override { return reader_->decodes_tiles_from_top(); }
  [[nodiscard]] std::vector<uint8_t> build_index() const override { return reader_->build_index(); }
  void use_index(std::span<const uint8_t> index) const override { reader_->use_index(index); }

 private:
  std::shared_ptr<const ImageReader> reader_;
};

// Its plans are subject to the limits with which the file was opened.
class OpenImageSource final : public ImageSource {
 public:
  explicit OpenImageSource(std::shared_ptr<const ImageReader> reader) : reader_(std::move(reader)) {}

  [[nodiscard]] std::unique_ptr<ImageReader> open_image(const Limits& /*limits*/) const override {
    return std::make_unique<SharedImageReader>(reader_);
  }

 private:
  std::shared_ptr<const ImageReader> reader_;
};

}  // namespace

Info info(const Source& source, const Limits& limits) try {
  return *open_image(source, limits)->get_info();
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

struct ImageFile::Impl {
  [[nodiscard]] DecodePlanPtr make_plan(const Request& request, OutputKind kind, DecodePlanPtr recycled) const {
    return attach_processing(reader->make_plan(request, kind, std::move(recycled)), request, kind);
  }

  std::unique_ptr<const ImageReader> reader;
};

ImageFile::ImageFile(const Source& source, Decoder decoder) try
    : impl_(std::make_shared<Impl>(open_image(source, decoder.options().limits))), decoder_(std::move(decoder)) {
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

std::shared_ptr<const Info> ImageFile::info() const { return impl_->reader->get_info(); }

std::vector<uint8_t> ImageFile::build_index() const try {
  return impl_->reader->build_index();
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

void ImageFile::use_index(std::span<const uint8_t> index) const try {
  impl_->reader->use_index(index);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Source ImageFile::make_source() const try {
  return std::make_shared<OpenImageSource>(std::shared_ptr<const ImageReader>(impl_, impl_->reader.get()));
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

ImageFile ImageFile::with(Decoder decoder) const {
  ImageFile file = *this;
  file.decoder_ = std::move(decoder);
  return file;
}

Image ImageFile::read(const Request& request, const BatchOptions& options) const try {
  const CallContext call = decoder_.context_->begin_call(options, 1);
  const ParallelReadScope reads(decoder_.context_->get_thread_count());
  return decode_plan(*decoder_.context_, *impl_->make_plan(request, OutputKind::image, nullptr), call);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Batch ImageFile::read_regions(std::span<const Request> requests, const BatchOptions& options) const try {
  Decoder::Context& context = *decoder_.context_;
  const auto planner = [&](size_t index, DecodePlanPtr recycled) {
    return impl_->make_plan(requests[index], OutputKind::image, std::move(recycled));
  };
  return context.decode(requests.size(), planner, context.begin_call(options, requests.size()));
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Image ImageFile::read_planes(const Request& request, const BatchOptions& options) const try {
  const CallContext call = decoder_.context_->begin_call(options, 1);
  const ParallelReadScope reads(decoder_.context_->get_thread_count());
  return decode_plan(*decoder_.context_, *impl_->make_plan(request, OutputKind::components, nullptr), call,
                     OutputKind::components);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

void ImageFile::read_strips(const Request& request, const std::function<void(Image)>& consume, size_t bytes) const {
  for (const Request& strip : strips(request, bytes)) consume(read(strip));
}

std::vector<Request> ImageFile::strips(const Request& request, size_t bytes) const try {
  return split_into_strips(*impl_->reader, request, bytes);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

}  // namespace subband
