#include "transcode/frame_transcoder.h"

#include <algorithm>
#include <utility>

#include "base/thread_pool.h"
#include "codecs/jpeg/reader.h"
#include "transcode/output_metadata.h"
#include "transcode/psnr.h"
#include "transcode/source_metadata.h"
#include "transcode/stream_header.h"

namespace subband {
namespace {

using FrameResult = std::expected<CodedFrame, Error>;

std::unexpected<Error> make_failure(ErrorCode code, const std::string& message) {
  return std::unexpected(Error(code, message));
}

// The samples have the container's sign, and their `bits` is the precision to code them with.
struct DecodedFrame : OwnedSamples {
  std::vector<std::string> warnings;
};

// `stream_precision` is 0 for samples that the caller decoded, which have the container's type.
DecodedFrame apply_container_type(OwnedSamples frame, int stream_precision, const FrameSettings& settings) {
  const auto type = settings.container_type;
  if (stream_precision != 0 && type && type->is_signed != frame.samples.is_signed) {
    const int byte_count = std::max(type->byte_count, frame.samples.sample_bytes);
    frame = reinterpret_samples(frame.samples, stream_precision, {byte_count, type->is_signed});
  }
  const int bits = std::min(settings.bits, 8 * frame.samples.sample_bytes);
  frame.samples.bits = stream_precision <= bits ? bits : std::max(bits, compute_bit_depth(frame.samples));
  return {std::move(frame), {}};
}

std::vector<std::expected<DecodedFrame, Error>> decode_frames(const Decoder& decoder,
                                                              std::span<const FrameSource> sources,
                                                              const FrameSettings& settings) {
  std::vector<std::expected<DecodedFrame, Error>> frames(sources.size());
  std::vector<Item> items;
  std::vector<size_t> frame_indices;
  for (size_t index = 0; index < sources.size(); ++index) {
    if (const auto* const samples = std::get_if<Samples>(&sources[index])) {
      frames[index] = apply_container_type({*samples, nullptr}, 0, settings);
    } else {
      items.push_back(std::get<Item>(sources[index]));
      frame_indices.push_back(index);
    }
  }
  if (items.empty()) return frames;
  Batch batch = decoder.decode_batch(items);
  for (const ItemError& error : batch.errors)
    frames[frame_indices[error.index]] = make_failure(error.code, error.message);
  for (const GroupError& error : batch.group_errors) {
    for (const size_t index : error.indices) frames[frame_indices[index]] = make_failure(error.code, error.message);
  }
  for (Group& group : batch.groups) {
    for (size_t row = 0; row < group.indices.size(); ++row) {
      auto& frame = frames[frame_indices[group.indices[row]]];
      const int precision = std::ranges::max(group.info[row]->channel_info, {}, &ChannelInfo::bits).bits;
      try {
        frame = apply_container_type({Samples::of(group.tensor, row), group.tensor.owner}, precision, settings);
        frame->warnings = std::move(group.warnings[row]);
      } catch (const Error& error) {
        frame = std::unexpected(error);
      }
    }
  }
  return frames;
}

FrameSource make_copy_source(const Bytes& codestream) {
  Item item{codestream, {}};
  item.request.color = Color::stored;
  return item;
}

Picture make_picture(const Samples& samples) {
  Picture picture;
  picture.planes = {samples};
  return picture;
}

EncodeOptions make_encode_options(const FrameSettings& settings) {
  EncodeOptions options;
  options.format = Format::j2k;
  options.coder = settings.coder;
  options.quality = settings.quality;
  options.color_transform = settings.is_rgb;
  options.visual_weighting = false;
  options.range_bits = settings.range_bits.value_or(kMeasuredRange);
  options.no_data = settings.padding_range;
  if (const auto value = settings.no_data_value; value && !options.no_data) options.no_data = {*value, *value};
  return options;
}

// Only entropy decoding finds stray bytes within a JPEG scan, so `StreamHeader::comments` does not hold them. The
// decoder warns of them, so a frame without `notes` needs no second Huffman pass.
bool has_stray_bytes(const FrameSource& source, std::span<const std::string> notes, const Limits& limits) {
  const auto* const item = std::get_if<Item>(&source);
  if (item == nullptr || notes.empty()) return false;
  const auto& stream = std::get<Bytes>(item->source);
  return jpeg::has_signature(stream.data) && has_stray_bytes_in_scans(stream, item->request.tables, limits);
}

class FrameBatch {
 public:
  FrameBatch(const Encoder& encoder, const Decoder& decoder, std::span<const FrameSource> sources,
             const FrameSettings& settings)
      : encoder_(encoder), decoder_(decoder), sources_(sources), settings_(settings), results_(sources.size()) {}

  std::vector<FrameResult> convert_frames() && {
    // A lossy copy needs the samples if the container overrides their sign or has a no-data value.
    const bool needs_samples = settings_.quality && (settings_.container_type || settings_.no_data_value);
    if (settings_.keeps_components && !needs_samples) transcode_streams();
    encode_pending_frames();
    for (size_t index = 0; index < results_.size(); ++index) {
      FrameResult& result = results_[index];
      if (result && has_stray_bytes(sources_[index], result->notes, decoder_.options().limits))
        result = make_failure(ErrorCode::unsupported, "its JPEG stream has stray bytes within a scan");
    }
    return std::move(results_);
  }

 private:
  [[nodiscard]] bool is_pending(size_t index) const {
    return results_[index] && results_[index]->codestream.data.empty();
  }

  // Leaves the frames pending that readers would decode wrongly as raw codestreams of their own components.
  void transcode_streams() {
    std::vector<Item> items;
    for (const FrameSource& source : sources_) items.push_back(std::get<Item>(source));
    TranscodeOptions options;
    options.format = Format::j2k;
    options.quality = settings_.quality;
    options.coder = settings_.coder;
    options.bits = settings_.range_bits;
    options.limits = decoder_.options().limits;
    TranscodedBatch batch = encoder_.transcode_batch(items, options);
    for (const ItemError& error : batch.errors) {
      // `invalid_argument` means that the frame's colors or channel order depend on its JP2 boxes.
      if (error.code != ErrorCode::invalid_argument) results_[error.index] = make_failure(error.code, error.message);
    }
    for (size_t index = 0; index < items.size(); ++index) {
      if (!batch.outputs[index].data.empty())
        results_[index] = make_result(std::move(batch.outputs[index]), std::move(batch.reports[index]));
    }
  }

  [[nodiscard]] FrameResult make_result(Bytes codestream, TranscodeReport report) const {
    if (std::ranges::count(report.lost, Loss::marker_segments) != 0)
      return make_failure(ErrorCode::unsupported, std::string(describe_loss(Loss::marker_segments)));
    // OpenJPEG and OpenJPH do not read a region of interest in HTJ2K.
    if (report.method == TranscodeMethod::blocks && settings_.coder == Coder::ht &&
        has_region_of_interest(codestream.data)) {
      return {};
    }
    // The caller moves the metadata into COM marker segments, so it is not lost.
    for (const Loss loss : report.lost) std::erase(report.notes, describe_loss(loss));
    std::erase_if(report.notes, is_omitted_metadata_note);
    return CodedFrame{std::move(codestream), std::move(report.notes)};
  }

  void encode_pending_frames() {
    std::vector<size_t> indices;
    std::vector<FrameSource> sources;
    for (size_t index = 0; index < sources_.size(); ++index) {
      if (!is_pending(index)) continue;
      indices.push_back(index);
      sources.push_back(sources_[index]);
    }
    auto frames = decode_frames(decoder_, sources, settings_);
    samples_.resize(sources_.size());
    for (size_t position = 0; position < frames.size(); ++position) {
      if (auto& frame = frames[position]) {
        samples_[indices[position]] = frame->samples;
        results_[indices[position]]->notes = std::move(frame->warnings);
      } else {
        results_[indices[position]] = std::unexpected(frame.error());
      }
    }
    EncodeOptions options = make_encode_options(settings_);
    if (settings_.quality && settings_.no_data_value) {
      encode_frames_without_value(indices, *settings_.no_data_value, options);
      options.quality.reset();
    }
    encode_samples(indices, options);
  }

  // Leaves a frame pending, to be coded exactly, if it or its lossy copy contains `value`.
  void encode_frames_without_value(std::vector<size_t> indices, int64_t value, const EncodeOptions& options) {
    std::erase_if(indices, [&](size_t index) { return !is_pending(index) || contains_value(samples_[index], value); });
    encode_samples(indices, options);
    std::erase_if(indices, [&](size_t index) { return !results_[index]; });
    std::vector<FrameSource> copies;
    for (const size_t index : indices) copies.push_back(make_copy_source(results_[index]->codestream));
    const auto frames = decode_frames(decoder_, copies, settings_);
    for (size_t position = 0; position < frames.size(); ++position) {
      if (!frames[position] || contains_value(frames[position]->samples, value))
        results_[indices[position]]->codestream = {};
    }
  }

  // Encodes those of `indices` that are pending.
  void encode_samples(std::vector<size_t> indices, const EncodeOptions& options) {
    std::erase_if(indices, [&](size_t index) { return !is_pending(index); });
    if (indices.empty()) return;
    std::vector<Picture> pictures;
    for (const size_t index : indices) pictures.push_back(make_picture(samples_[index]));
    EncodedBatch batch = encoder_.encode_batch(pictures, options);
    for (size_t position = 0; position < indices.size(); ++position)
      results_[indices[position]]->codestream = std::move(batch.outputs[position]);
    for (const ItemError& error : batch.errors)
      results_[indices[error.index]] = make_failure(error.code, error.message);
  }

  const Encoder& encoder_;
  const Decoder& decoder_;
  std::span<const FrameSource> sources_;
  const FrameSettings& settings_;
  std::vector<FrameResult> results_;
  // By frame index. Valid during `encode_pending_frames`.
  std::vector<Samples> samples_;
};

FrameComparison compare_samples(const Samples& source, const Samples& copy, const FrameSettings& settings) {
  if (source.width != copy.width || source.height != copy.height || source.channels != copy.channels) return {};
  if (!settings.quality) return {have_equal_values(source, copy), std::nullopt};
  if (settings.no_data_value && !have_value_at_same_positions(source, copy, *settings.no_data_value)) return {};
  ErrorMeter meter(make_encode_options(settings));
  meter.add_pictures(make_picture(source), make_picture(copy));
  if (meter.get_rms_error() > meter.get_max_rms_error(*settings.quality)) return {};
  return {true, meter.get_psnr()};
}

}  // namespace

std::vector<FrameResult> transcode_frames(const Encoder& encoder, const Decoder& decoder,
                                          std::span<const FrameSource> sources, const FrameSettings& settings) {
  return FrameBatch(encoder, decoder, sources, settings).convert_frames();
}

std::vector<std::expected<FrameComparison, Error>> verify_frames(const Decoder& decoder,
                                                                 std::span<const FrameSource> sources,
                                                                 std::span<const Bytes> copies,
                                                                 const FrameSettings& settings) {
  std::vector<FrameSource> copy_sources;
  for (const Bytes& copy : copies) copy_sources.push_back(make_copy_source(copy));
  const auto expected = decode_frames(decoder, sources, settings);
  const auto actual = decode_frames(decoder, copy_sources, settings);
  std::vector<std::expected<FrameComparison, Error>> results(sources.size());
  const int thread_count = decoder.options().threads;
  parallel_for(results.size(), thread_count != 0 ? thread_count : get_available_threads(), [&](size_t index) {
    if (!expected[index]) {
      results[index] = std::unexpected(expected[index].error());
    } else if (actual[index]) {
      results[index] = compare_samples(expected[index]->samples, actual[index]->samples, settings);
    }
  });
  return results;
}

}  // namespace subband
