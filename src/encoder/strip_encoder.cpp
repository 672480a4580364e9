#include "encoder/strip_encoder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.h"
#include "encoder/byte_budget.h"
#include "encoder/encode_batch.h"
#include "encoder/encode_pictures.h"
#include "encoder/input_validation.h"
#include "encoder/output_assembly.h"
#include "encoder/sample_range.h"
#include "runtime/errors.h"

namespace subband {
namespace {

// Encodes a picture in strips of tile rows, with one strip in memory at a time.
class StripEncoder {
 public:
  StripEncoder(const Picture& picture, const EncodeOptions& options, Encoder::State& state)
      : picture_(picture),
        options_(options),
        state_(state),
        parameters_(j2k::derive_encode_parameters(picture, options)) {
    constexpr uint64_t kStripSamples = 1 << 24;
    const uint64_t row_samples = uint64_t{get_grid().x.image.size()} * get_grid().components.size();
    // Rate control works best on the whole image, so JPH's default tiling alone does not split the image into strips.
    const bool is_single_strip = (has_byte_budget(options) || options.layers > 1) && !options.tile &&
                                 row_samples <= j2k::kMaxUntiledSamples / get_grid().y.image.size();
    const uint64_t rows = is_single_strip ? get_grid().y.tile_count
                                          : std::clamp<uint64_t>(kStripSamples / row_samples / get_grid().y.tile_size,
                                                                 1, get_grid().y.tile_count);
    for (uint32_t first = 0; first < get_grid().get_tile_count(); first = strips_.back().end)
      strips_.push_back({first, static_cast<uint32_t>(std::min<uint64_t>(first + (rows * get_grid().x.tile_count),
                                                                         get_grid().get_tile_count()))});
  }

  [[nodiscard]] bool is_one_strip() const { return strips_.size() == 1; }

  [[nodiscard]] std::vector<Samples> read_strip(const StripSource& source, Range rows) const {
    std::vector<Samples> planes = source(rows.begin - get_grid().y.image.begin, rows.size());
    if (planes.size() != picture_.planes.size()) {
      fail(ErrorCode::invalid_argument, "the strip source returned {} planes, but the picture has {}", planes.size(),
           picture_.planes.size());
    }
    for (size_t index = 0, component = 0; index < planes.size(); component += planes[index++].channels) {
      const Samples provided = std::exchange(planes[index], picture_.planes[index]);
      planes[index].height = j2k::subsample(rows, get_grid().components[component].subsampling_y).size();
      planes[index].data = provided.data;
      planes[index].row_stride = provided.row_stride;
      planes[index].pixel_stride = provided.pixel_stride;
      planes[index].channel_stride = provided.channel_stride;
    }
    return planes;
  }

  Route run(const StripSource& source, const StripSink& sink) {
    if (options_.quality) {
      const std::optional<int> declared = get_declared_range_bits(picture_, options_);
      parameters_ =
          j2k::derive_encode_parameters(picture_, options_, declared ? *declared : measure_range_bits(source));
    }
    j2k::FilePrefix prefix = plan_file_prefix();
    sink(0, prefix.get_bytes());
    Route route;
    std::vector<j2k::TlmEntry> tile_parts;
    uint64_t tile_bytes = 0;
    for (const Range tiles : strips_) {
      const Bytes coded = encode_strip(tiles, source, route);
      j2k::append_tile_part_lengths(coded.data, tile_parts);
      sink(prefix.get_bytes().size() + tile_bytes, coded.data);
      tile_bytes += coded.data.size();
    }
    sink(prefix.get_bytes().size() + tile_bytes, j2k::kEndOfCodestream);
    prefix.patch_lengths(tile_bytes, tile_parts);
    sink(0, prefix.get_bytes());
    return route;
  }

  [[nodiscard]] const j2k::ReferenceGrid& get_grid() const { return parameters_.codestream.main_header.grid; }

 private:
  [[nodiscard]] std::shared_ptr<const CodestreamPlan> make_strip_plan(Range tiles) const {
    return std::make_shared<CodestreamPlan>(parameters_, get_plane_channels(picture_), tiles,
                                            may_truncate_passes(options_));
  }

  [[nodiscard]] Range get_rows(Range tiles) const {
    return get_bounding_union(get_grid().get_tile_bounds(tiles.begin).y, get_grid().get_tile_bounds(tiles.end - 1).y);
  }

  // All strips share the quantizer steps of the main header, so the measurement needs a separate pass over `source`.
  int measure_range_bits(const StripSource& source) {
    RangeMeter meter(options_.no_data);
    Picture strip;
    strip.device = picture_.device;
    strip.alpha = picture_.alpha;
    for (const Range tiles : strips_) {
      EncodeItem item;
      attach_planes(item, read_strip(source, get_rows(tiles)), picture_.device, state_);
      DeviceAccess device_access(state_.context, options_.stream);
      if (item.is_on_device) device_access.wait_for_input();
      strip.planes = std::move(item.planes);
      meter.add_picture(strip, state_.context.get_thread_count(), &device_access);
    }
    return meter.get_range_bits();
  }

  // Computes what depends on all strips before any is read: the workload, the size of TLM, and the byte budget.
  j2k::FilePrefix plan_file_prefix() {
    std::shared_ptr<const CodestreamPlan> plan;
    size_t tile_part_count = 0;
    uint64_t empty_bytes = j2k::kEndOfCodestream.size();
    for (const Range tiles : strips_) {
      plan = make_strip_plan(tiles);
      cost_ += plan->cost;
      tile_part_count += plan->count_tile_parts();
      empty_bytes += has_byte_budget(options_) ? plan->compute_empty_bytes() : 0;
    }
    j2k::FilePrefix prefix(make_boxes(picture_, get_grid(), options_), plan->main_header,
                           parameters_.codestream.writes_tlm ? tile_part_count : 0);
    if (has_byte_budget(options_)) budget_.emplace(options_, get_grid(), prefix.get_bytes().size() + empty_bytes);
    return prefix;
  }

  Bytes encode_strip(Range tiles, const StripSource& source, Route& route) {
    const Range rows = get_rows(tiles);
    EncodeItem item;
    item.plan = make_strip_plan(tiles);
    item.is_strip = true;
    attach_planes(item, read_strip(source, rows), picture_.device, state_);
    if (budget_)
      budget_->grant(item, item.plan->compute_empty_bytes(), 1.0 * rows.size() / (get_grid().y.image.end - rows.begin));
    item.set_distortion_limits(options_.layer_targets);
    const uint64_t limit = options_.bpp ? item.byte_budgets.back() : 0;
    route = encode_items(std::array{&item}, cost_, options_, state_.context);
    if (item.exception) throw to_error(item.exception);
    if (options_.bpp) budget_->return_unused(limit - item.tile_bytes);
    return std::move(item.output);
  }

  const Picture& picture_;
  const EncodeOptions& options_;
  Encoder::State& state_;
  j2k::EncodeParameters parameters_;
  std::vector<Range> strips_;
  CostEstimate cost_;
  std::optional<ByteBudget> budget_;
};

}  // namespace

Route encode_in_strips(const Picture& picture, const StripSource& source, const StripSink& sink,
                       const EncodeOptions& options, Encoder::State& state) {
  const EncodeOptions resolved_options = j2k::resolve_options(options);
  StripEncoder strips(picture, resolved_options, state);
  if (!strips.is_one_strip()) return strips.run(source, sink);
  Picture complete_picture = picture;
  complete_picture.planes = strips.read_strip(source, strips.get_grid().y.image);
  const EncodedBatch batch = encode_pictures(std::span(&complete_picture, 1), resolved_options, state);
  throw_first_error(batch.errors);
  sink(0, batch.outputs.front().data);
  return batch.route;
}

}  // namespace subband
