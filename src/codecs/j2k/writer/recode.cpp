#include "codecs/j2k/writer/recode.h"

#include <algorithm>
#include <functional>

#include "base/fail.h"
#include "base/streamed_bytes.h"
#include "codecs/j2k/plan/recoding.h"
#include "codecs/j2k/planner/block_jobs.h"
#include "codecs/j2k/planner/jobs.h"
#include "codecs/j2k/planner/planner.h"

namespace subband::j2k {
namespace {

class Recoder {
 public:
  Recoder(const MainHeader& main_header, Coder target, Recoding& result)
      : grid_(main_header.grid), target_(target), result_(result) {
    result.parameters.main_header = {convert_header(main_header), main_header.grid, {}};
    result.parameters.writes_tlm = !main_header.length_segments.empty();
  }

  void add_tile(const Tile& tile, BlockJobBuilder& block_builder, J2kDecodePlan& plan) {
    const Header& header = tile.get_header();
    if (header.tile_style || header.defaults.quantization || header.defaults.sign_magnitude ||
        !header.by_component.empty())
      result_.parameters.tile_headers[tile.get_index()] = convert_header(header);
    result_.parameters.writes_plt |= !header.length_segments.empty();
    result_.layer_count = std::max<uint32_t>(result_.layer_count, tile.get_style().layer_count);
    // Tiles without samples are never visited, so they get empty tile plans here.
    while (plan.tiles.size() < tile.get_index()) finish_tile_plan(plan);
    for (uint32_t index = 0; index < tile.get_resolutions().size(); ++index)
      add_resolution(tile, index, block_builder, plan);
    finish_tile_plan(plan);
  }

 private:
  [[nodiscard]] Header convert_header(const Header& source) const {
    Header converted{source.tile_style, source.defaults, source.by_component, {}, {}, {}};
    if (converted.tile_style) converted.tile_style->layer_count = 1;
    const auto set_coder = [&](ComponentSettings& settings) {
      if (!settings.style) return;
      uint8_t& style = settings.style->block_style;
      style = target_ == Coder::ht ? kHtBlocks | (style & block_style::kVerticallyCausal) : 0;
    };
    set_coder(converted.defaults);
    for (auto& [component, settings] : converted.by_component) set_coder(settings);
    return converted;
  }

  // Recoding preserves the quantization indices, so the job undoes no ROI shift and adds no midpoint fraction bit.
  BlockJob add_band(const TileComponentCoding& coding, const Resolution& resolution, uint32_t band,
                    J2kDecodePlan& plan) const {
    const int bit_planes =
        BandQuantizer(coding, grid_.components[resolution.component], resolution, band).bit_planes + coding.roi_shift;
    const CoefficientType wide_type = bit_planes <= 30 ? CoefficientType::int32 : CoefficientType::int64;
    const uint32_t plane =
        add_plane(plan, resolution.get_band_bounds(band), bit_planes <= 15 ? CoefficientType::int16 : wide_type);
    return make_block_template(resolution, band, plane, bit_planes);
  }

  // Adds exactly one job for each code-block, in the order that the Tier-2 encoder expects.
  void add_resolution(const Tile& tile, uint32_t index, BlockJobBuilder& block_builder, J2kDecodePlan& plan) {
    const Resolution& resolution = tile.get_resolutions()[index];
    result_.uses_only_target_coder &=
        (resolution.block_style & (kHtBlocks | kMixedBlocks)) == (target_ == Coder::ht ? kHtBlocks : 0);
    result_.has_roi |= tile.get_components()[resolution.component].coding.roi_shift != 0;
    if (resolution.bounds.empty()) return;
    std::array<BlockJob, 3> jobs{};
    for (uint32_t band = 0; band < resolution.get_band_count(); ++band)
      jobs[band] = add_band(tile.get_components()[resolution.component].coding, resolution, band, plan);
    std::span<const Precinct> precincts = tile.get_precincts(index);
    TileLayout::for_each_precinct_band(resolution, [&](uint32_t band, Box block_indices) {
      const TagTreeNode* const root = precincts.empty() ? nullptr : &precincts.front().tag_trees[band];
      if (root != nullptr && band + 1 == resolution.get_band_count()) precincts = precincts.subspan(1);
      const Box bounds = resolution.get_band_bounds(band);
      for (uint32_t y = block_indices.y.begin; y < block_indices.y.end; ++y) {
        for (uint32_t x = block_indices.x.begin; x < block_indices.x.end; ++x) {
          const Box single_block{{x, x + 1}, {y, y + 1}};
          if (root != nullptr && root->children != nullptr) {
            block_builder.add_blocks(jobs[band], bounds, resolution.block_size, *root, block_indices, single_block);
          } else {
            add_block(plan, jobs[band], get_partition_bounds(single_block, resolution.block_size, bounds));
            plan.block_offsets.push_back(0);
          }
        }
      }
    });
  }

  const ReferenceGrid& grid_;
  Coder target_;
  Recoding& result_;
};

}  // namespace

Recoding plan_recoding(const Input& file, const FileHeaders& headers, Coder target, Limits limits) {
  const Info& info = *headers.info;
  double bytes = 0;
  for (const ComponentInfo& component : info.components)
    bytes += static_cast<double>(component.width) * static_cast<double>(component.height * ceil_div(component.bits, 8));
  check_streamed_bytes(bytes, file.size, limits);
  limits.output_bytes = UINT64_MAX;
  const MainHeader& main_header = headers.main_header;
  const DecodeWindow window(headers, {}, OutputKind::components, limits);
  RangeReader range_reader(file);
  ParseCache cache(scan_tile_parts(range_reader, main_header), false);
  Recoding result;
  Recoder recoder(main_header, target, result);
  J2kDecodePlan source;
  plan_window(window, false, cache, range_reader, limits, source, std::bind_front(&Recoder::add_tile, &recoder));
  source.cost = estimate_decode_cost(source);
  result.cost = source.get_total_cost();
  result.plan = {std::move(static_cast<JobArrays&>(source)), std::move(source.block_offsets),
                 target == Coder::ht ? BlockCoder::ht : BlockCoder::classic, std::move(source.owners)};
  result.plan.tiles.resize(main_header.grid.get_tile_count());
  result.warnings = std::move(source.warnings);
  return result;
}

std::vector<uint8_t> count_source_passes(const RecodePlan& plan, std::span<const CodedBlock> blocks) {
  // A packet header cannot signal more coding passes (T.800 Table B.4).
  constexpr int kMaxPassCount = 164;
  std::vector<uint8_t> pass_counts(blocks.size());
  for (size_t index = 0; index < blocks.size(); ++index) {
    // The lowest coded bit-plane has three passes, of which the source may have only SigProp, or SigProp and MagRef.
    const int refinement_count = make_ht_job(plan.blocks[index]).pass_count - 1;
    const int count = std::max(blocks[index].pass_count - (refinement_count == 0 ? 0 : 3 - refinement_count), 0);
    if (count > kMaxPassCount)
      fail(ErrorCode::unsupported, "code-block {} needs {} coding passes; Part 1 allows {}", index, count,
           kMaxPassCount);
    pass_counts[index] = static_cast<uint8_t>(count);
  }
  return pass_counts;
}

}  // namespace subband::j2k
