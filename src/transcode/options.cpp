#include "transcode/options.h"

#include "base/fail.h"
#include "codecs/j2k/codec.h"
#include "codecs/j2k/writer/encode_parameters.h"

namespace subband {

EncodeOptions make_encode_options(const TranscodeOptions& options) {
  if (options.format != Format::jxr && !j2k::is_jpeg2000(options.format))
    fail(ErrorCode::invalid_argument, "format is {}, but transcoding writes jph, jp2, j2k or jxr",
         to_string(options.format));
  if (options.format == Format::jxr && (options.quality || options.coder == Coder::classic))
    fail(ErrorCode::invalid_argument, "the format jxr only wraps a codestream, and takes no quality or coder");
  if (options.bits && *options.bits < 1)
    fail(ErrorCode::invalid_argument, "bits is {}, and must be 1 to 32", *options.bits);
  EncodeOptions encode_options;
  if (options.format != Format::jxr) encode_options.format = options.format;
  encode_options.coder = options.coder;
  encode_options.quality = options.quality;
  encode_options.range_bits = options.bits.value_or(kMeasuredRange);
  encode_options.no_data = options.no_data;
  // The encoder of a lossy source has already applied visual weighting.
  encode_options.visual_weighting = false;
  return j2k::resolve_options(encode_options);
}

TranscodeOptions resolve_options(TranscodeOptions options, const EncodeOptions& encode_options) {
  options.coder = encode_options.coder;
  if (options.format != Format::jxr) options.format = encode_options.format.value();
  return options;
}

void validate_request(const Request& request) {
  if (request.region || request.reduce != 0 || request.layers || request.partial)
    fail(ErrorCode::invalid_argument, "transcoding takes whole images, but the request sets {}",
         request.region        ? "region"
         : request.reduce != 0 ? "reduce"
         : request.layers      ? "layers"
                               : "partial");
  if (!request.processing.empty())
    fail(ErrorCode::invalid_argument,
         "transcoding keeps the samples, but the request sets size, srgb, rescale or window");
}

}  // namespace subband
