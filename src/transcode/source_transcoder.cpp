#include "transcode/source_transcoder.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "codecs/j2k/drivers.h"
#include "codecs/j2k/writer/gdal_layout.h"
#include "codecs/j2k/writer/recode.h"
#include "codecs/j2k/writer/source_segments.h"
#include "codecs/jxr/container.h"
#include "codecs/jxr/reader.h"
#include "codecs/registry.h"
#include "core/request.h"
#include "encoder/sample_range.h"
#include "transcode/metadata_check.h"
#include "transcode/owned_bytes.h"
#include "transcode/source_bytes.h"
#include "transcode/verify.h"

namespace subband {

std::shared_ptr<const CodestreamPlan> TranscodeContext::get_jpeg_plan(const Picture& picture) {
  std::vector<int64_t> shape{static_cast<int>(picture.color)};
  for (const Samples& plane : picture.planes)
    shape.insert(shape.end(), {plane.width, plane.height, plane.subsampling_x, plane.subsampling_y});
  std::unique_lock lock(mutex_);
  if (const auto cached = jpeg_plans_.find(shape); cached != jpeg_plans_.end()) return cached->second;
  lock.unlock();
  EncodeOptions untiled = encode_options;
  untiled.tile = {std::ranges::max(picture.planes, {}, &Samples::width).width,
                  std::ranges::max(picture.planes, {}, &Samples::height).height};
  const auto plan = make_codestream_plan(picture, untiled, options.bits.value_or(j2k::kMaxSampleBits));
  lock.lock();
  return jpeg_plans_.try_emplace(shape, plan).first->second;
}

std::shared_ptr<CodestreamPlan> TranscodeContext::make_codestream_plan(const Picture& picture,
                                                                       const EncodeOptions& encode_options,
                                                                       int range_bits) {
  j2k::EncodeParameters parameters = j2k::derive_encode_parameters(picture, encode_options, range_bits);
  const Range tiles{0, parameters.codestream.main_header.grid.get_tile_count()};
  return std::make_shared<CodestreamPlan>(std::move(parameters), get_plane_channels(picture), tiles, false);
}

void SourceTranscoder::start(const Item& source_item, TranscodeContext& context) {
  validate_request(source_item.request);
  context_ = &context;
  request_ = source_item.request;
  source_ = read_all(source_item.source);
  report.bytes_in = source_.data.size();
  if (get_options().format == Format::jxr) {
    item.output = make_owned_bytes(jxr::wrap_in_file(source_, get_options().limits));
    return;
  }
  const Source source = source_;
  ProbedSource probed(source);
  const Codec* const codec = &find_codec(probed);
  if (codec == &j2k::get_codec()) {
    start_from_jpeg2000();
  } else if (codec == &jpeg::get_codec()) {
    start_from_coefficients();
  } else {
    plan_decoding();
  }
}

void SourceTranscoder::resume(Image image) {
  decode_plan.reset();
  const std::shared_ptr<CodestreamPlan> plan = plan_from_samples(std::move(image));
  item.plan = plan;
  const j2k::MainHeader& main_header = plan->parameters.codestream.main_header;
  if (!j2k::is_jpeg2000(decoded_.info->format)) {
    item.boxes = metadata_->make_boxes(main_header.grid);
    return;
  }
  const Input input(source_);
  RangeReader reader(input);
  const j2k::FileHeaders headers(reader, input.size, get_options().limits);
  item.boxes = metadata_->make_boxes_from_source(source_, headers, main_header);
  // The copy has a different tile grid, so the segments of the source's tile headers move to the main header.
  for (const j2k::SourceSegment& segment : j2k::list_source_segments(reader, headers).segments) {
    if (segment.is_copied()) ByteWriter(plan->main_header).append(get_bytes(segment.range));
  }
}

void SourceTranscoder::finish() {
  // Only entropy decoding finds stray bytes within a scan.
  const bool may_have_stray_bytes = jpeg_ && !(item.warnings.empty() && decoded_.warnings.empty());
  if (may_have_stray_bytes) metadata_->add_stray_bytes(jpeg_->job, item.output);
  report.bytes_out = item.output.data.size();
  report.exact = !get_options().quality;
  report.notes.insert(report.notes.end(), item.warnings.begin(), item.warnings.end());
  item.plan.reset();
  decoded_ = {};
  if (get_options().format != Format::jxr)
    report_losses({source_, request_}, item.output, get_options(), get_options().verify || may_have_stray_bytes,
                  report);
  if (get_options().verify || must_verify_)
    verify_samples(context_->decoder_context, source_, item.output, request_, get_options(), report);
}

OutputKind SourceTranscoder::select_output_kind(const Info& info) {
  stores_decoded_pixels_ = requires_decoded_pixels(info, request_.color, get_options());
  return stores_decoded_pixels_ ? OutputKind::image : OutputKind::components;
}

void SourceTranscoder::plan_decoding() {
  const auto reader = open_image(source_, get_options().limits);
  decode_plan = reader->make_plan(request_, select_output_kind(*reader->get_info()), nullptr);
}

OutputMetadata& SourceTranscoder::make_metadata(const Info& info) {
  if (!stores_decoded_pixels_) return metadata_.emplace(info, request_.color, get_options(), report.notes);
  Info decoded_info = info;
  decoded_info.color = resolve_output_color(info, request_.color).space;
  for (ComponentInfo& component : decoded_info.components)
    component = {info.width, info.height, component.bits, component.is_signed};
  return metadata_.emplace(decoded_info, Color::automatic, get_options(), report.notes);
}

std::span<const uint8_t> SourceTranscoder::get_bytes(ByteInterval interval) const {
  return source_.data.subspan(interval.begin, interval.size());
}

void SourceTranscoder::start_from_coefficients() {
  report.method = TranscodeMethod::coefficients;
  const jpeg::JpegReader image(source_, get_options().limits);
  jpeg_ = image.make_jpeg_plan(request_, select_output_kind(*image.get_info()));
  const Info& info = *jpeg_->info;
  OutputMetadata& metadata = make_metadata(info);
  metadata.add_jpeg_segments(jpeg_->job);
  if (info.orientation != 1) {
    report.notes.push_back(
        format_text("the EXIF orientation {} is not applied, and most JPEG 2000 readers ignore it", info.orientation));
  }
  // The encoder decodes the source itself only for a single tile of unconverted 8-bit components.
  if (stores_decoded_pixels_ || jpeg_->job.precision != 8 ||
      (get_options().format == Format::jph && std::max(info.width, info.height) > j2k::kGdalBlockSize)) {
    decode_plan = jpeg_;
    return;
  }
  item.sample_source = jpeg_.get();
  item.plan = context_->get_jpeg_plan(metadata.picture);
  item.boxes = metadata.make_boxes(item.plan->parameters.codestream.main_header.grid);
}

std::shared_ptr<CodestreamPlan> SourceTranscoder::plan_from_samples(Image image) {
  decoded_ = std::move(image);
  const Info& info = *decoded_.info;
  report.notes.insert(report.notes.end(), decoded_.warnings.begin(), decoded_.warnings.end());
  if (info.format != Format::jpeg) {
    report.method = TranscodeMethod::samples;
    if (info.orientation != 1)
      report.notes.push_back(format_text("the orientation {} is neither applied nor kept", info.orientation));
    if (info.type == SampleType::float16 || info.type == SampleType::float32)
      fail(ErrorCode::unsupported,
           "JPEG XR with floating-point samples ({}) cannot be transcoded: HTJ2K stores integers",
           to_string(info.type));
    make_metadata(info);
    if (info.format == Format::jxr && get_options().format != Format::j2k) add_jxr_source_bytes();
  }
  Picture& picture = metadata_->picture;
  picture.device = decoded_.tensor().device;
  // Decoded pixels are one interleaved tensor.
  picture.planes.resize(decoded_.tensors.size());
  for (size_t c = 0; Samples& plane : picture.planes) {
    Samples samples = Samples::of(decoded_.tensors[c++]);
    samples.bits = plane.bits;
    samples.is_signed = plane.is_signed;
    samples.subsampling_x = plane.subsampling_x;
    samples.subsampling_y = plane.subsampling_y;
    plane = samples;
  }
  EncodeOptions encode_options = context_->encode_options;
  encode_options.origin_x = info.origin_x;
  encode_options.origin_y = info.origin_y;
  item.planes = picture.planes;
  item.is_on_device = picture.device.kind == Device::Kind::cuda;
  return TranscodeContext::make_codestream_plan(
      picture, encode_options, encode_options.quality ? find_range_bits(picture) : j2k::kMaxSampleBits);
}

void SourceTranscoder::add_jxr_source_bytes() {
  const Input input(source_);
  RangeReader reader(input);
  std::vector<SourceRange> ranges;
  for (const ByteInterval interval : jxr::find_unread_data(reader, input.size, get_options().limits).ranges)
    ranges.push_back({interval.begin, get_bytes(interval)});
  if (ranges.empty()) return;
  Picture& picture = metadata_->picture;
  UuidBox box = make_source_bytes_box(ranges, {}, {});
  if (box.data.size() + box.id.size() + picture.icc.size() < get_options().limits.metadata_bytes)
    picture.uuids.push_back(std::move(box));
}

int SourceTranscoder::find_range_bits(const Picture& picture) const {
  if (const auto declared = get_declared_range_bits(picture, context_->encode_options)) return *declared;
  DeviceAccess device_access(context_->decoder_context, nullptr);
  if (item.is_on_device) device_access.wait_for_input();
  RangeMeter meter(get_options().no_data);
  meter.add_picture(picture, context_->decoder_context.get_thread_count(), &device_access);
  return meter.get_range_bits();
}

void SourceTranscoder::start_from_jpeg2000() {
  const Input input(source_);
  RangeReader reader(input);
  const j2k::FileHeaders headers(reader, input.size, get_options().limits);
  const Info& info = *headers.info;
  if (info.has_palette && (get_options().quality || get_options().format == Format::j2k))
    fail(ErrorCode::invalid_argument,
         "an image with a palette can only be transcoded exactly, and to jph or jp2, but {}",
         get_options().quality ? "quality is set" : "format is j2k");
  if (get_options().quality) return plan_decoding();
  const Coder coder = get_options().coder.value();
  OutputMetadata& metadata = make_metadata(info);
  j2k::Recoding recoding = j2k::plan_recoding(input, headers, coder, get_options().limits);
  report.notes.insert(report.notes.end(), recoding.warnings.begin(), recoding.warnings.end());
  item.boxes = metadata.make_boxes_from_source(source_, headers, headers.main_header);
  j2k::CodestreamParameters& parameters = recoding.parameters;
  const bool is_unchanged = recoding.uses_only_target_coder;
  // Part 1 codestreams that are only rewrapped keep their tile size.
  if (get_options().format == Format::jph || (get_options().format == Format::jp2 && !is_unchanged)) {
    if (j2k::adapt_single_tile(parameters.main_header.grid, coder) && coder == Coder::ht)
      report.notes.emplace_back(j2k::get_single_tile_note(parameters.main_header.grid));
  }
  if (is_unchanged) return rewrap(headers.container.codestream, parameters.main_header.grid);
  report.method = TranscodeMethod::blocks;
  if (recoding.has_roi && coder == Coder::ht)
    report.notes.emplace_back("it has a region of interest, which OpenJPEG and OpenJPH do not read in HTJ2K");
  if (recoding.layer_count > 1) report.notes.emplace_back("the quality layers are collapsed to one");
  // Only HT samples of this type wrap around (see Channel::wraps).
  must_verify_ =
      std::ranges::any_of(info.components, [](const ComponentInfo& c) { return c.bits == 32 && !c.is_signed; });
  if (get_options().format == Format::jph) parameters.writes_tlm = parameters.writes_plt = true;
  std::vector<uint8_t> main_segments;
  for (const j2k::SourceSegment& segment : j2k::list_source_segments(reader, headers).segments) {
    if (!segment.is_copied()) continue;
    ByteWriter(segment.tile_index ? parameters.passthrough_segments[*segment.tile_index] : main_segments)
        .append(get_bytes(segment.range));
  }
  const auto plan = std::make_shared<CodestreamPlan>(std::move(recoding));
  ByteWriter(plan->main_header).append(main_segments);
  item.plan = plan;
}

void SourceTranscoder::rewrap(ByteInterval codestream, const j2k::ReferenceGrid& grid) {
  j2k::FilePrefix prefix(std::move(item.boxes), {}, 0);
  prefix.patch_lengths(codestream.size() - j2k::kEndOfCodestream.size(), {});
  std::vector<uint8_t> file(prefix.get_bytes().begin(), prefix.get_bytes().end());
  ByteWriter out(file);
  out.append(get_bytes(codestream));
  j2k::patch_tile_grid(grid, prefix.get_bytes().size(), out);
  item.output = make_owned_bytes(std::move(file));
}

}  // namespace subband
