#include "codecs/raw/plan.h"

#include <algorithm>

#include "pixels/blit.h"

namespace subband::raw {

SourcePlane RawDecodePlan::crop_plane(size_t plane_index, Box box) const {
  const uint32_t left = get_box().x.begin;
  const uint32_t top = get_box().y.begin;
  const Box relative_box{{box.x.begin - left, box.x.end - left}, {box.y.begin - top, box.y.end - top}};
  return {planes[plane_index].data, planes[plane_index].rows.crop(relative_box, get_pixel_bits())};
}

UnpackJob make_unpack_job(const DecodeTask& task, Box box, uint32_t first_channel,
                          std::span<const SourcePlane> planes) {
  const auto& plan = task.get_plan<RawDecodePlan>();
  const bool needs_int64 = plan.info->type == SampleType::uint32 || size_of(plan.info->type) == 8;
  const Plane unpacked_plane{box, needs_int64 ? CoefficientType::int64 : CoefficientType::int32};
  const bool has_single_output = plan.outputs.size() == 1;

  UnpackJob job{};
  job.coding = plan.coding;
  job.pixel_bits = plan.get_pixel_bits();
  OutputJob output{};
  output.box = box;
  output.channel_count =
      static_cast<uint8_t>(std::min<uint32_t>(kMaxJobChannels, plan.get_channel_count() - first_channel));
  output.ycbcr_bits = first_channel == 0 ? plan.ycbcr_bits : 0;
  for (uint32_t c = 0; c < output.channel_count; ++c) {
    const uint32_t channel = first_channel + c;
    const SourcePlane& plane = planes[channel / plan.channels_per_plane];
    const uint32_t channel_offset = channel % plan.channels_per_plane * plan.coding.bits_allocated;
    job.sources[c] = {plane.data, plane.rows.offset + channel_offset, plane.rows.stride};
    const uint32_t output_channel = plan.is_bgr && channel < 3 ? 2 - channel : channel;
    output.channels[c] = pixels::make_passthrough_channel(has_single_output ? 0 : output_channel,
                                                          static_cast<uint16_t>(has_single_output ? output_channel : 0),
                                                          needs_int64 ? 64 : 32);
  }
  job.output = pixels::make_output_descriptor(output, {&unpacked_plane, 1}, task.outputs, nullptr);
  return job;
}

}  // namespace subband::raw
