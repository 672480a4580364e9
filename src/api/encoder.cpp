#include "subband/encoder.h"

#include <utility>

#include "base/fail.h"
#include "encoder/encode_pictures.h"
#include "encoder/state.h"
#include "encoder/strip_encoder.h"
#include "runtime/errors.h"
#include "transcode/transcode.h"
#include "transcode/verify.h"

namespace subband {

namespace {

Bytes get_single_output(EncodedBatch batch) {
  throw_first_error(batch.errors);
  return std::move(batch.outputs.front());
}

}  // namespace

Samples Samples::of(const Tensor& tensor, size_t image) {
  if (is_float(tensor.type)) {
    fail(ErrorCode::invalid_argument, "floating-point samples ({}) cannot be encoded: convert them to integers",
         to_string(tensor.type));
  }
  const auto sample_bytes = static_cast<int64_t>(size_of(tensor.type));
  const bool is_planar = tensor.layout == Layout::nchw;
  const int64_t pixel_stride = is_planar ? sample_bytes : sample_bytes * tensor.channels();
  return {.data = static_cast<const std::byte*>(tensor.data) + (image * tensor.image_bytes()),
          .width = tensor.width(),
          .height = tensor.height(),
          .channels = tensor.channels(),
          .row_stride = pixel_stride * tensor.width(),
          .pixel_stride = pixel_stride,
          .channel_stride = is_planar ? sample_bytes * tensor.width() * tensor.height() : sample_bytes,
          .sample_bytes = static_cast<int>(sample_bytes),
          .is_signed = tensor.type == SampleType::int16 || tensor.type >= SampleType::int32};
}

Picture Picture::of(const Tensor& tensor, size_t image) {
  Picture picture;
  picture.planes = {Samples::of(tensor, image)};
  picture.device = tensor.device;
  return picture;
}

Encoder::Encoder(const EncoderOptions& options) try : state_(std::make_shared<State>(options)) {
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

const EncoderOptions& Encoder::options() const { return state_->options; }

EncodedBatch Encoder::encode_batch(std::span<const Picture> pictures, const EncodeOptions& options) const try {
  return encode_pictures(pictures, options, *state_);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

EncodedBatch Encoder::encode_batch(const Tensor& tensor, const EncodeOptions& options) const try {
  std::vector<Picture> pictures;
  for (int64_t image = 0; image < tensor.images(); ++image) pictures.push_back(Picture::of(tensor, image));
  return encode_batch(pictures, options);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Bytes Encoder::encode(const Picture& picture, const EncodeOptions& options) const try {
  return get_single_output(encode_batch(std::span(&picture, 1), options));
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Route Encoder::encode_strips(const Picture& picture, const StripSource& source, const StripSink& sink,
                             const EncodeOptions& options) const try {
  return encode_in_strips(picture, source, sink, options, *state_);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

TranscodedBatch Encoder::transcode_batch(std::span<const Item> items, const TranscodeOptions& options) const try {
  return transcode_items(state_->context, items, options);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Bytes Encoder::transcode(const Item& item, const TranscodeOptions& options) const try {
  return get_single_output(transcode_batch(std::span(&item, 1), options));
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

TranscodeReport Encoder::verify_copy(const Item& source, const Source& copy, const TranscodeOptions& options) const
    try {
  return subband::verify_copy(state_->context, source, copy, options);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

}  // namespace subband
