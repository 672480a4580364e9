#include "tiled/patch_writer.h"

#include <algorithm>
#include <functional>

#include "base/fail.h"
#include "base/text.h"

namespace subband {
namespace {

// Blit jobs of similar size balance the load across threads. On the device, several thread blocks share a job.
constexpr size_t kSamplesPerBlit = 16384;
constexpr size_t kSamplesPerDeviceBlit = 8 * kSamplesPerBlit;

// Returns up to four boxes that make up the part of `box` outside `hole`.
std::vector<Box> find_uncovered_boxes(Box box, Box hole) {
  const Box overlap = intersect(box, hole);
  if (overlap.empty()) return {box};
  std::vector<Box> remainder;
  subtract_box(box, overlap, remainder);
  return remainder;
}

// Reinterpreting the sign changes no bit if the samples fill their type.
bool has_output_bits(const DecodedTile& decoded, SampleType type, const PixelView& view) {
  if (decoded.type == type && decoded.unused_bits == 0) return true;
  return view.conversions == nullptr && size_of(decoded.type) == size_of(type) &&
         decoded.unused_bits == 64 - (8 * size_of(type));
}

// Whether the runtime clamps the processed samples to the bit depth in the plan's `info` (runtime/result_format.cpp).
bool clamps_to_bit_depth(const Processing& processing, SampleType type) {
  if (processing.rescale || processing.window || is_float(type) || type == SampleType::uint8) return false;
  return processing.srgb || (processing.size && (size_of(type) > 2 || processing.resample >= Resample::bicubic));
}

}  // namespace

std::optional<PixelView> PatchWriter::find_direct_view(const TileRequest& request, const DecodedTile& decoded,
                                                       const DecodePlan* tile_plan) const {
  const VisibleRect& rect = request.visible_rects.front();
  const PatchPlan& plan = get_plan(rect.patch);
  const Output& output = plan.outputs.front();
  PixelView view = *tasks_[rect.patch]->outputs;
  if (request.visible_rects.size() != 1 || request.is_for_cache || request.is_widened || decoded.box != request.box ||
      !has_output_bits(decoded, output.type, view)) {
    return std::nullopt;
  }
  const uint32_t channel_count = request.get_image().get_tile_channel_count();
  const Box box = plan.to_output_box(request.box);
  const bool is_interleaved = view.pixel_stride == size_t{channel_count} * view.sample_bytes;
  // Only the codec of uncompressed data accepts a view whose samples are not contiguous.
  const bool is_accepted = request.layout != nullptr ? is_interleaved || view.pixel_stride == view.sample_bytes
                                                     : (is_interleaved && box.x == output.box.x) ||
                                                           (channel_count == output.channels && box == output.box);
  if (!is_accepted) return std::nullopt;
  view.data = view.get_address(box.x.begin, box.y.begin, rect.channel);
  const Box tile_box = tile_plan != nullptr ? tile_plan->outputs.front().box : request.box;
  view.x = tile_box.x.begin;
  view.y = tile_box.y.begin;
  if (is_interleaved) view.channel_stride = view.sample_bytes;
  if (view.conversions != nullptr) view.conversions += rect.channel;
  return view;
}

void PatchWriter::append_blits(uint32_t patch, Box box, Range channels, pixels::BlitJob job, BlitJobs& jobs) const {
  const PixelView& view = *tasks_[patch]->outputs;
  job.destination = view;
  job.destination.x = job.destination.y = 0;
  if (view.conversions != nullptr) job.destination.conversions += channels.begin;
  job.width = box.x.size();
  job.channel_count = channels.size();
  const size_t sample_count = is_on_device_ ? kSamplesPerDeviceBlit : kSamplesPerBlit;
  const auto rows = static_cast<uint32_t>(std::max<size_t>(sample_count / job.width / job.channel_count, 4));
  for (uint32_t y = box.y.begin; y < box.y.end; y += rows) {
    job.destination.data = view.get_address(box.x.begin, y, channels.begin);
    job.height = std::min(rows, box.y.end - y);
    jobs.push_back(job);
    if (job.source != nullptr) job.source += job.height * job.source_stride;
  }
}

void PatchWriter::append_fill_blits(uint32_t patch, Box box, Range channels, BlitJobs& jobs) const {
  const TileMap& map = get_plan(patch).image->map;
  const std::vector<double>& values = map.channel_backgrounds;
  const bool is_uniform = std::ranges::adjacent_find(values, std::not_equal_to{}) == values.end();
  for (uint32_t channel = channels.begin; channel < channels.end;) {
    const Range filled{channel, is_uniform ? channels.end : channel + 1};
    const double value = values.empty() ? map.background : values[channel];
    pixels::BlitJob job{};
    job.type = map.type;
    job.background = is_float(map.type) ? pixels::encode_float_sample(value, map.type) : static_cast<int64_t>(value);
    append_blits(patch, box, filled, job, jobs);
    channel = filled.end;
  }
}

void PatchWriter::append_background_blits(const VisibleRect& rect, BlitJobs& jobs) const {
  const PatchPlan& plan = get_plan(rect.patch);
  append_fill_blits(rect.patch, plan.to_output_box(rect.box),
                    {rect.channel, rect.channel + plan.image->get_tile_channel_count()}, jobs);
}

void PatchWriter::append_outside_blits(BlitJobs& jobs) const {
  for (uint32_t patch = 0; patch < tasks_.size(); ++patch) {
    const PatchPlan& plan = get_plan(patch);
    const Output& output = plan.outputs.front();
    for (const Box& box :
         find_uncovered_boxes(output.box, plan.inside.empty() ? Box{} : plan.to_output_box(plan.inside)))
      append_fill_blits(patch, box, {0, output.channels}, jobs);
  }
}

void PatchWriter::append_tile_blits(const TileRequest& request, const DecodedTile& decoded, BlitJobs& jobs) const {
  const uint32_t channel_count = request.get_image().get_tile_channel_count();
  const size_t pixel_bytes = channel_count * size_of(decoded.type);
  pixels::BlitJob job{};
  job.source_stride = decoded.box.x.size() * pixel_bytes;
  job.type = decoded.type;
  job.unused_bits = decoded.unused_bits;
  job.is_signed = request.get_image().info->channel_info.front().is_signed;
  for (const VisibleRect& rect : request.visible_rects) {
    const Box requested = intersect(rect.box, request.box);
    if (requested.empty()) continue;
    const Box box = intersect(requested, decoded.box);
    if (box != requested) {
      for (const Box& uncovered : find_uncovered_boxes(requested, decoded.box))
        append_background_blits({rect.tile, rect.patch, rect.channel, uncovered}, jobs);
    }
    if (box.empty()) continue;
    job.source = decoded.samples + ((box.y.begin - decoded.box.y.begin) * job.source_stride) +
                 ((box.x.begin - decoded.box.x.begin) * pixel_bytes);
    append_blits(rect.patch, get_plan(rect.patch).to_output_box(box), {rect.channel, rect.channel + channel_count}, job,
                 jobs);
  }
}

// The runtime has validated the patch only for the bit depth of the probed tile.
void PatchWriter::validate_bit_depth(const TileRequest& request, uint32_t patch) const {
  const OpenTileMap& image = request.get_image();
  const ChannelInfo& probed = image.info->channel_info.front();
  if (request.bits <= probed.bits) return;
  const ChannelConversion* const conversions = tasks_[patch]->outputs->conversions;
  if (clamps_to_bit_depth(get_plan(patch).processing, image.map.type)) {
    fail(ErrorCode::unsupported,
         "it has {} bits, but size or srgb would clamp it to the {} bits of the image's first tile", request.bits,
         probed.bits);
  }
  for (uint32_t i = 0; conversions != nullptr && i < image.get_tile_channel_count(); ++i) {
    const uint32_t channel = request.tile.channel + i;
    const ChannelConversion& conversion = conversions[channel];
    const ChannelInfo depth{request.bits, probed.is_signed};
    BatchOptions options;
    options.dtype = conversion.destination_type;
    options.mean = {conversion.mean};
    options.std = {conversion.std};
    if (const LinearMap& map = conversion.linear_map; !map.is_enabled) {
      make_channel_conversion(options, image.map.type, depth, channel, image.map.channels);
    } else if (!map.is_clamped) {
      const auto apply = [&](float value) { return ((value - map.origin) * map.slope) + map.intercept; };
      const auto [minimum, maximum] = get_sample_range(image.map.type, depth);
      add_normalization(conversion, options, {apply(minimum), apply(maximum)}, channel, image.map.channels);
    }
  }
}

void PatchWriter::report_outcome(const TileRequest& request, BlitJobs& jobs) const {
  const auto locate = [&](std::string_view message) {
    const std::span<const ByteRange> ranges = request.get_ranges();
    const auto offset = ranges.empty() ? std::nullopt : std::optional(ranges.front().offset);
    return format_text("{}: {}", request.get_image().format_tile_location(request.tile, offset), message);
  };
  for (const VisibleRect& rect : request.visible_rects) {
    const Box box = intersect(rect.box, request.box);
    if (box.empty()) continue;
    DecodeTask& task = *tasks_[rect.patch];
    const auto fail_patch = [&](const Error& error) {
      if (!task.exception) task.exception = std::make_exception_ptr(Error(error.code(), locate(error.what())));
    };
    if (!request.error) {
      // A patch has one warning: the first, unless a later one reports lost data.
      if (!request.warning.empty() && task.warning.empty()) task.warning = locate(request.warning);
      try {
        validate_bit_depth(request, rect.patch);
      } catch (const Error& error) {
        fail_patch(error);
      }
    } else if (const ErrorCode code = request.error->code();
               request.group->selection.partial && (code == ErrorCode::invalid_data || code == ErrorCode::truncated)) {
      append_background_blits({rect.tile, rect.patch, rect.channel, box}, jobs);
      task.warning = locate(format_text("{}; the tile is filled with the background", request.error->what()));
    } else {
      fail_patch(*request.error);
    }
  }
}

}  // namespace subband
