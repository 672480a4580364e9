#include "encoder/encode_pictures.h"

#include <map>
#include <utility>

#include "base/icc.h"
#include "base/thread_pool.h"
#include "encoder/byte_budget.h"
#include "encoder/encode_batch.h"
#include "encoder/input_validation.h"
#include "encoder/output_assembly.h"
#include "encoder/sample_range.h"

namespace subband {
namespace {

// Returns the range that `quality` refers to for each picture. A picture that cannot be measured fails its item.
std::vector<int> find_range_bits(std::span<const Picture> pictures, std::span<EncodeItem> items,
                                 const EncodeOptions& options, Encoder::State& state) {
  std::vector<int> range_bits(pictures.size(), j2k::kMaxSampleBits);
  if (!options.quality) return range_bits;
  std::vector<size_t> measured_indices;
  DeviceAccess device_access(state.context, options.stream);
  for (size_t index = 0; index < pictures.size(); ++index) {
    const Picture& picture = pictures[index];
    if (const auto declared = get_declared_range_bits(picture, options)) {
      range_bits[index] = *declared;
      continue;
    }
    items[index].run_and_capture([&] {
      // The shape and the addresses must be valid before any sample is read.
      j2k::derive_encode_parameters(picture, options);
      attach_planes(items[index], picture.planes, picture.device, state);
      measured_indices.push_back(index);
    });
    if (items[index].is_on_device && !items[index].exception) device_access.wait_for_input();
  }
  const size_t thread_count = state.context.get_thread_count();
  parallel_for(measured_indices.size(), thread_count, [&](size_t position) {
    const size_t index = measured_indices[position];
    items[index].run_and_capture([&] {
      RangeMeter meter(options.no_data);
      meter.add_picture(pictures[index], ceil_div(thread_count, measured_indices.size()), &device_access);
      range_bits[index] = meter.get_range_bits();
    });
  });
  return range_bits;
}

// Builds one encode plan for each distinct shape and sample range, and shares it among the matching items.
void assign_codestream_plans(std::span<const Picture> pictures, std::span<const int> range_bits,
                             std::span<EncodeItem> items, const EncodeOptions& options, size_t thread_count) {
  std::map<std::vector<int64_t>, size_t> first_index_by_shape;
  std::vector<size_t> first_indices;
  std::vector<size_t> model_indices(items.size());
  std::vector<int64_t> shape;
  for (size_t index = 0; const Picture& picture : pictures) {
    shape = {static_cast<int>(picture.color), static_cast<int>(picture.alpha), picture.icc.empty() ? 0 : 1,
             static_cast<int>(get_profile_color_space(picture.icc)),
             items[index].exception ? -1 - static_cast<int64_t>(index) : range_bits[index]};
    for (const Samples& plane : picture.planes) {
      shape.insert(shape.end(), {plane.width, plane.height, plane.channels, plane.sample_bytes, plane.is_signed ? 1 : 0,
                                 plane.bits, plane.subsampling_x, plane.subsampling_y});
    }
    const auto [entry, is_new] = first_index_by_shape.try_emplace(shape, index);
    if (is_new) first_indices.push_back(index);
    model_indices[index++] = entry->second;
  }
  parallel_for(first_indices.size(), thread_count, [&](size_t position) {
    const Picture& picture = pictures[first_indices[position]];
    EncodeItem& item = items[first_indices[position]];
    item.run_and_capture([&] {
      j2k::EncodeParameters parameters =
          j2k::derive_encode_parameters(picture, options, range_bits[first_indices[position]]);
      const Range tiles{0, parameters.codestream.main_header.grid.get_tile_count()};
      item.plan = std::make_shared<CodestreamPlan>(std::move(parameters), get_plane_channels(picture), tiles,
                                                   may_truncate_passes(options));
    });
  });
  for (size_t index = 0; index < items.size(); ++index) {
    items[index].plan = items[model_indices[index]].plan;
    items[index].exception = items[model_indices[index]].exception;
  }
}

}  // namespace

EncodedBatch encode_pictures(std::span<const Picture> pictures, const EncodeOptions& options, Encoder::State& state) {
  const EncodeOptions resolved_options = j2k::resolve_options(options);
  std::vector<EncodeItem> items(pictures.size());
  assign_codestream_plans(pictures, find_range_bits(pictures, items, resolved_options, state), items, resolved_options,
                          state.context.get_thread_count());
  std::vector<EncodeItem*> valid_items;
  CostEstimate cost;
  for (size_t index = 0; EncodeItem& item : items) {
    const Picture& picture = pictures[index++];
    item.run_and_capture([&] {
      const j2k::ReferenceGrid& grid = item.plan->parameters.codestream.main_header.grid;
      attach_planes(item, picture.planes, picture.device, state);
      item.boxes = make_boxes(picture, grid, resolved_options);
      if (has_byte_budget(resolved_options)) {
        const uint64_t empty_bytes = item.plan->compute_empty_bytes();
        ByteBudget(resolved_options, grid,
                   item.make_file_prefix().get_bytes().size() + empty_bytes + j2k::kEndOfCodestream.size())
            .grant(item, empty_bytes, 1);
      }
      item.set_distortion_limits(resolved_options.layer_targets);
      cost += item.plan->cost;
      valid_items.push_back(&item);
    });
  }
  EncodedBatch batch;
  batch.route = encode_items(valid_items, cost, resolved_options, state.context);
  batch.outputs.reserve(items.size());
  for (EncodeItem& item : items) item.append_result(batch);
  return batch;
}

}  // namespace subband
