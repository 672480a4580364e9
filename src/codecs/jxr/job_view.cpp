#include "codecs/jxr/job_view.h"

namespace subband::jxr {

size_t PlaneLayout::assign_planes(const DecodeJob& job, int32_t* base, ComponentView* views) const {
  constexpr uint32_t kMaxLaneCount = 16;
  const Coding& coding = job.coding;
  const PlaneCoding& primary = coding.planes[0];
  size_t value_count = 0;
  const auto allocate = [&](size_t count) {
    int32_t* const plane = views != nullptr ? base + value_count : nullptr;
    value_count += round_up<size_t>(count, kMaxLaneCount);
    return plane;
  };
  for (uint32_t index = 0; index < coding.component_count; ++index) {
    ComponentView view{};
    view.log2_subsampling_x = index < primary.component_count ? primary.get_log2_subsampling_x(index) : 0;
    view.log2_subsampling_y = index < primary.component_count ? primary.get_log2_subsampling_y(index) : 0;
    view.stride = job.x.macroblocks.size() * view.get_block_columns();
    if (!is_on_device) view.stride = round_up(view.stride, kMaxLaneCount) + kMaxLaneCount;
    view.block_stride = is_on_device ? 16 : 1;
    view.sample_stride = is_on_device ? 1 : view.stride;
    view.row_mask = row_count < job.y.macroblocks.size() ? (row_count * view.get_block_rows()) - 1 : UINT32_MAX;
    const size_t block_count = size_t{view.stride} * row_count * view.get_block_rows();
    view.lowpass = allocate(block_count);
    if (!coding.is_lowpass_only()) {
      view.highpass = allocate(16 * block_count);
      view.samples = is_on_device ? view.highpass : allocate(16 * block_count);
      if (coding.uses_hd_photo_filters) view.leakage_limits = allocate(size_t{view.stride} * row_count);
    }
    if (views != nullptr) views[index] = view;
  }
  return value_count;
}

pixels::OutputDescriptor make_store(const OutputFormatJob& format, const PixelView* outputs) {
  const Plane plane{format.output_job.box, CoefficientType::int32};
  return pixels::make_output_descriptor(format.output_job, {&plane, 1}, outputs, nullptr);
}

}  // namespace subband::jxr
