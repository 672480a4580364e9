#include "transcode/verify.h"

#include <algorithm>
#include <tuple>

#include "base/fail.h"
#include "codecs/j2k/codec.h"
#include "codecs/j2k/codestream/tile_part_index.h"
#include "codecs/j2k/container/file_headers.h"
#include "codecs/j2k/writer/gdal_layout.h"
#include "codecs/jxr/reader.h"
#include "codecs/registry.h"
#include "runtime/batch_decode.h"
#include "transcode/metadata_check.h"
#include "transcode/options.h"
#include "transcode/output_metadata.h"
#include "transcode/owned_bytes.h"
#include "transcode/psnr.h"

namespace subband {
namespace {

bool has_same_layout(const Tensor& first, const Tensor& second) {
  return first.shape == second.shape && first.type == second.type;
}

bool has_same_bytes(const Tensor& first, const Tensor& second) {
  const auto* const bytes = static_cast<const std::byte*>(first.data);
  return std::equal(bytes, bytes + first.bytes(), static_cast<const std::byte*>(second.data));
}

// A copy that was made with `Color::stored` has the source's components, and is equally valid.
bool has_decoded_pixels(const Info& copy, const Info& source, Color color, const TranscodeOptions& options) {
  return requires_decoded_pixels(source, color, options) &&
         j2k::get_gdal_color_note(copy.components, copy.color).empty();
}

Picture make_picture(const Image& components, const Info& info) {
  Picture picture;
  picture.alpha = info.channel_info.back().alpha;
  for (size_t index = 0; index < components.tensors.size(); ++index)
    picture.planes.emplace_back(Samples::of(components.tensors[index])).bits = info.components[index].bits;
  return picture;
}

void check_error_bound(const ErrorMeter& meter, double quality) {
  const double max_error = meter.get_max_rms_error(quality);
  if (meter.get_rms_error() > max_error) {
    fail(ErrorCode::unsupported, "the copy has an RMS error of {:.1f}, and quality {} allows {:.1f}",
         meter.get_rms_error(), quality, max_error);
  }
}

}  // namespace

void verify_structure(const Item& source, const Source& copy, const TranscodeOptions& options) {
  const Input input(copy);
  RangeReader range_reader(input);
  const j2k::FileHeaders headers(range_reader, input.size, options.limits);
  if (headers.container.truncation_error) throw Error(*headers.container.truncation_error);
  const j2k::TilePartIndex directory = j2k::scan_tile_parts(range_reader, headers.main_header);
  if (directory.error) throw Error(*directory.error);
  if (!directory.has_eoc) fail(ErrorCode::truncated, "the copy has no EOC marker at byte {}", directory.end_offset);
  const Info& actual = *headers.info;
  if (actual.format != options.format || actual.coder != options.coder) {
    fail(ErrorCode::invalid_data, "the copy is {} with the {} coder, not {} with the {} coder",
         to_string(actual.format), to_string(actual.coder), to_string(options.format),
         to_string(options.coder.value()));
  }
  const auto get_shape = [](const ComponentInfo& component) {
    return std::tuple(component.width, component.height, component.bits, component.is_signed);
  };
  Info expected = info(source.source, options.limits);
  if (has_decoded_pixels(actual, expected, source.request.color, options)) {
    for (ComponentInfo& component : expected.components)
      component = {expected.width, expected.height, component.bits, component.is_signed};
  }
  if (!std::ranges::equal(expected.components, actual.components, {}, get_shape, get_shape))
    fail(ErrorCode::invalid_data,
         "the copy's {} components of {} x {} pixels differ in number, size or precision from the source's {} of {} x "
         "{}",
         actual.components.size(), actual.width, actual.height, expected.components.size(), expected.width,
         expected.height);
}

// JPEG 2000 is compared in strips, since its images may not fit in memory.
void verify_samples(Decoder::Context& context, const Source& source, const Source& copy, Request request,
                    const TranscodeOptions& options, TranscodeReport& report) {
  constexpr int64_t kStripSamples = int64_t{1} << 26;
  const auto original = open_image(source, options.limits);
  const auto output = open_image(copy, options.limits);
  const Info& info = *original->get_info();
  const int64_t strip_height =
      j2k::is_jpeg2000(info.format)
          ? round_up<int64_t>(ceil_div(kStripSamples, info.width * std::ssize(info.components)), 256)
          : info.height;
  const OutputKind kind = has_decoded_pixels(*output->get_info(), info, request.color, options)
                              ? OutputKind::image
                              : OutputKind::components;
  EncodeOptions range_options;
  range_options.range_bits = options.bits.value_or(kMeasuredRange);
  range_options.no_data = options.no_data;
  ErrorMeter meter(range_options);
  for (int64_t y = 0; y < info.height; y += strip_height) {
    request.region = {0, y, info.width, std::min(strip_height, info.height - y)};
    const Image expected = decode_plan(context, *original->make_plan(request, kind, nullptr), {});
    Request copy_request = request;
    copy_request.color = Color::stored;
    const Image actual = decode_plan(context, *output->make_plan(copy_request, kind, nullptr), {});
    if (!std::ranges::equal(expected.tensors, actual.tensors, has_same_layout))
      fail(ErrorCode::unsupported, "the output would not decode to the source's size and type ({} x {} pixels of {})",
           info.width, info.height, to_string(info.type));
    if (options.quality) {
      meter.add_pictures(make_picture(expected, info), make_picture(actual, info));
    } else if (!std::ranges::equal(expected.tensors, actual.tensors, has_same_bytes)) {
      fail(ErrorCode::unsupported, "the output would not decode to the source's samples in rows {} to {}", y,
           y + request.region->height - 1);
    }
  }
  if (options.quality) {
    check_error_bound(meter, *options.quality);
    report.psnr = meter.get_psnr();
  }
  report.verified = true;
}

TranscodeReport verify_copy(Decoder::Context& context, const Item& source, const Source& copy,
                            const TranscodeOptions& options) {
  const TranscodeOptions resolved = resolve_options(options, make_encode_options(options));
  validate_request(source.request);
  TranscodeReport report;
  report.bytes_in = Input(source.source).size;
  report.bytes_out = Input(copy).size;
  report.exact = !options.quality;
  if (resolved.format == Format::jxr) {
    if (!std::ranges::equal(jxr::wrap_in_file(source.source, options.limits), read_all(copy).data))
      fail(ErrorCode::invalid_data, "the copy is not the source's codestream in a JPEG XR file");
  } else {
    verify_structure(source, copy, resolved);
    report_losses(source, copy, resolved, options.verify, report);
  }
  if (options.verify) verify_samples(context, source.source, copy, source.request, resolved, report);
  return report;
}

}  // namespace subband
