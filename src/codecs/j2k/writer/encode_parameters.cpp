#include "codecs/j2k/writer/encode_parameters.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <format>
#include <functional>
#include <utility>

#include "base/fail.h"
#include "codecs/j2k/codec.h"
#include "codecs/j2k/writer/boxes.h"
#include "codecs/j2k/writer/gdal_layout.h"

namespace subband::j2k {
namespace {

constexpr int kDefaultLevels = 5;
constexpr int kMaxLayers = 255;
constexpr size_t kMaxCommentBytes = 65531;
constexpr int64_t kMaxCoordinate = UINT32_MAX;

template <class... Args>
void require(bool condition, std::format_string<Args...> format, Args&&... args) {
  if (!condition) fail(ErrorCode::invalid_argument, format, std::forward<Args>(args)...);
}

bool is_power_of_two(Size size, int64_t min_side, int64_t max_side) {
  return std::ranges::all_of(std::array{size.width, size.height}, [&](int64_t side) {
    return side >= min_side && side <= max_side && std::has_single_bit(static_cast<uint64_t>(side));
  });
}

Log2Size to_log2_size(Size size) {
  return {static_cast<uint8_t>(std::countr_zero(static_cast<uint64_t>(size.width))),
          static_cast<uint8_t>(std::countr_zero(static_cast<uint64_t>(size.height)))};
}

void apply_dicom_preset(EncodeOptions& options) {
  require(options.coder.value_or(Coder::ht) == Coder::ht, "preset dicom requires coder ht");
  require(options.format.value_or(Format::j2k) == Format::j2k, "preset dicom requires format j2k (a raw codestream)");
  require(options.progression.value_or(ProgressionOrder::rpcl) == ProgressionOrder::rpcl,
          "preset dicom requires progression rpcl");
  require(!is_lossy(options), "preset dicom is lossless, so quality, step and bpp must not be set");
  require(options.tile_parts == TileParts::none || options.tile_parts == TileParts::resolution,
          "preset dicom requires tile_parts resolution");
  options.format = Format::j2k;
  options.progression = ProgressionOrder::rpcl;
  options.tile_parts = TileParts::resolution;
  options.tlm = true;
}

void resolve_layer_targets(EncodeOptions& options) {
  const std::vector<LayerTarget>& targets = options.layer_targets;
  require(options.coder == Coder::classic, "layer_targets requires coder classic");
  require(!options.bpp && options.layer_bpp.empty(), "only one of layer_targets and bpp or layer_bpp may be set");
  require(options.layers == 1 || std::cmp_equal(options.layers, targets.size()),
          "layers is {}, but layer_targets defines {}", options.layers, targets.size());
  options.layers = static_cast<int>(std::min<size_t>(targets.size(), INT32_MAX));
  for (const LayerTarget& target : targets) {
    for (const double limit : {target.bpp.value_or(1), target.psnr.value_or(1)})
      require(limit > 0 && std::isfinite(limit), "layer_targets contains {}; expected finite values above 0", limit);
    if (!target.psnr) continue;
    require(!options.visual_weighting.value_or(false), "a psnr in layer_targets requires visual_weighting to be off");
    options.visual_weighting = false;
  }
}

void resolve_rate_options(EncodeOptions& options) {
  if (!options.layer_targets.empty()) resolve_layer_targets(options);
  const auto& [quality, step, bpp] = std::tie(options.quality, options.step, options.bpp);
  require((quality ? 1 : 0) + (step ? 1 : 0) + (bpp ? 1 : 0) <= 1, "only one of quality, step and bpp may be set");
  if (quality) require(*quality >= 1 && *quality <= 100, "quality is {}; expected 1 to 100", *quality);
  if (step) require(*step > 0 && *step <= 1, "step is {}; expected above 0 and at most 1", *step);
  if (bpp) require(*bpp > 0 && std::isfinite(*bpp), "bpp is {}; expected a finite value above 0", *bpp);
  if (const auto bits = options.range_bits)
    require(*bits >= kMeasuredRange && *bits <= 32, "range_bits is {}; expected 1 to 32", *bits);
  if (const auto values = options.no_data)
    require(values->min <= values->max, "no_data is empty: its minimum {} exceeds its maximum {}", values->min,
            values->max);
  if (const auto& rates = options.layer_bpp; !rates.empty()) {
    require(options.layers == 1 || std::cmp_equal(options.layers, rates.size() + 1),
            "layers is {}, but layer_bpp defines {}", options.layers, rates.size() + 1);
    double previous_rate = 0;
    for (const double rate : rates) {
      require(rate > std::exchange(previous_rate, rate) && rate < bpp.value_or(HUGE_VAL),
              "layer_bpp contains {}; expected increasing values above 0 and below bpp", rate);
    }
    options.layers = static_cast<int>(std::min<size_t>(rates.size() + 1, INT32_MAX));
  }
  require(options.layers >= 1 && options.layers <= kMaxLayers, "layers is {}; expected 1 to {}", options.layers,
          kMaxLayers);
}

void check_sizes(const EncodeOptions& options) {
  const int levels = options.levels.value_or(0);
  require(levels >= 0 && levels <= kMaxLevels, "levels is {}; expected 0 to {}", levels, kMaxLevels);
  require(is_power_of_two(options.block, 4, 1024) && options.block.width * options.block.height <= 4096,
          "block is {}x{}; expected powers of two from 4 to 1024, and at most 4096 samples", options.block.width,
          options.block.height);
  for (const Size size : options.precincts) {
    require(is_power_of_two(size, 2, 32768), "precincts contains {}x{}; expected powers of two from 2 to 32768",
            size.width, size.height);
  }
  const auto is_within = [](int64_t x, int64_t y, int64_t min_value) {
    return std::min(x, y) >= min_value && std::max(x, y) <= kMaxCoordinate;
  };
  if (const auto tile = options.tile)
    require(is_within(tile->width, tile->height, 1), "tile is {}x{}; expected 1 to {}", tile->width, tile->height,
            kMaxCoordinate);
  require(is_within(options.origin_x, options.origin_y, 0), "origin is ({}, {}); expected 0 to {}", options.origin_x,
          options.origin_y, kMaxCoordinate);
  require(is_within(options.tile_origin_x, options.tile_origin_y, 0) && options.tile_origin_x <= options.origin_x &&
              options.tile_origin_y <= options.origin_y,
          "tile_origin is ({}, {}); expected (0, 0) to the origin, ({}, {})", options.tile_origin_x,
          options.tile_origin_y, options.origin_x, options.origin_y);
  if (const auto size = options.image_size)
    require(is_within(size->width, size->height, 1), "image_size is {}x{}; expected 1 to {}", size->width, size->height,
            kMaxCoordinate);
}

// Returns the smallest subsampling factor that maps `pixels` to `sample_count` samples. A nonzero `requested_factor` is
// the only candidate.
uint8_t find_subsampling(Range pixels, int64_t sample_count, int requested_factor) {
  for (uint32_t factor = 1; factor <= UINT8_MAX; ++factor) {
    if ((requested_factor == 0 || std::cmp_equal(requested_factor, factor)) &&
        subsample(pixels, factor).size() == sample_count)
      return static_cast<uint8_t>(factor);
  }
  fail(ErrorCode::invalid_argument, "a plane's width or height is {}, which is not the image's {} subsampled by {}",
       sample_count, pixels.size(), requested_factor != 0 ? std::to_string(requested_factor) : "1 to 255");
}

ReferenceGrid make_grid(const Picture& picture, const EncodeOptions& options) {
  require(!picture.planes.empty(), "the image has no planes");
  Size size;
  for (const Samples& plane : picture.planes) {
    require(std::min({plane.width, plane.height, plane.channels}) > 0, "the image is empty: {}x{} with {} channels",
            plane.width, plane.height, plane.channels);
    size = {std::max(size.width, plane.width), std::max(size.height, plane.height)};
  }
  size = options.image_size.value_or(size);
  require(size.width <= kMaxCoordinate - options.origin_x && size.height <= kMaxCoordinate - options.origin_y,
          "an image of {}x{} at origin ({}, {}) exceeds the largest reference grid coordinate, {}", size.width,
          size.height, options.origin_x, options.origin_y, kMaxCoordinate);
  ReferenceGrid grid;
  grid.x.image = {static_cast<uint32_t>(options.origin_x), static_cast<uint32_t>(options.origin_x + size.width)};
  grid.y.image = {static_cast<uint32_t>(options.origin_y), static_cast<uint32_t>(options.origin_y + size.height)};
  for (const Samples& plane : picture.planes) {
    require(is_power_of_two({plane.sample_bytes, 1}, 1, 8), "sample_bytes is {}; expected 1, 2, 4 or 8",
            plane.sample_bytes);
    const int max_bits = std::min(32, 8 * plane.sample_bytes);
    const int bits = plane.bits != 0 ? plane.bits : max_bits;
    require(bits >= 1 && bits <= max_bits, "bits is {}; expected 1 to {}", bits, max_bits);
    // Data rarely uses the full range of a 32-bit type, and lossy coding would quantize 8-bit values in it to a
    // constant.
    require(plane.bits != 0 || max_bits < 32 || !is_lossy(options),
            "{}-bit samples need bits to be set for lossy coding, which is relative to the sample range",
            8 * plane.sample_bytes);
    require(std::cmp_less_equal(plane.channels, kMaxComponents - grid.components.size()),
            "the image has {} or more channels; the limit is {}", grid.components.size() + plane.channels,
            kMaxComponents);
    grid.components.insert(
        grid.components.end(), plane.channels,
        {static_cast<uint8_t>(bits), plane.is_signed, find_subsampling(grid.x.image, plane.width, plane.subsampling_x),
         find_subsampling(grid.y.image, plane.height, plane.subsampling_y)});
  }
  return grid;
}

void partition_into_tiles(ReferenceGrid& grid, const EncodeOptions& options) {
  const std::optional<Size> tile = options.tile;
  const bool is_jph = options.format == Format::jph;
  const bool is_gdal_layout = is_jph && !tile;
  const auto set_tile_size = [&](Size size) {
    for (auto [axis, side, origin] : {std::tuple(&grid.x, size.width, options.tile_origin_x),
                                      std::tuple(&grid.y, size.height, options.tile_origin_y)}) {
      axis->tile_size = static_cast<uint32_t>(side);
      // GDAL assumes that tiles start at the image's origin.
      axis->tile_origin =
          axis->image.begin - static_cast<uint32_t>(is_gdal_layout ? 0 : (axis->image.begin - origin) % side);
      axis->tile_count = ceil_div(axis->image.end - axis->tile_origin, axis->tile_size);
    }
    return uint64_t{grid.x.tile_count} * grid.y.tile_count;
  };
  constexpr int64_t kMaxTileSamples = int64_t{1} << 24;
  const size_t component_count = grid.components.size();
  const Size image_size{grid.x.image.size(), grid.y.image.size()};
  if ((is_gdal_layout && std::max(image_size.width, image_size.height) > kGdalBlockSize) ||
      (!tile && Box{grid.x.image, grid.y.image}.area() > kMaxUntiledSamples / component_count)) {
    int64_t side = kGdalBlockSize;
    while (std::cmp_greater(side * side * component_count, kMaxTileSamples)) side /= 2;
    while (set_tile_size({side, side}) > kMaxTiles) side *= 2;
    return;
  }
  const uint64_t tile_count = set_tile_size(tile.value_or(
      is_gdal_layout ? image_size
                     : Size{grid.x.image.end - options.tile_origin_x, grid.y.image.end - options.tile_origin_y}));
  require(tile_count <= kMaxTiles, "tile is {}x{}, which yields {} tiles; the limit is {}", grid.x.tile_size,
          grid.y.tile_size, tile_count, kMaxTiles);
  if (is_jph) adapt_single_tile(grid, Coder::ht);
}

// Returns the factor by which libjpeg scales its quantization tables for `quality`.
double get_quality_scale(double quality) { return quality < 50 ? 50 / quality : 2 - (quality / 50); }

CodingStyle make_coding_style(const ReferenceGrid& grid, const EncodeOptions& options) {
  int levels = options.levels.value_or(kDefaultLevels);
  if (options.preset == Preset::dicom) {
    int min_levels = 0;
    while (std::max(apply_reduction(grid.x.image, min_levels).size(),
                    apply_reduction(grid.y.image, min_levels).size()) > 64)
      ++min_levels;
    require(options.levels.value_or(min_levels) >= min_levels,
            "levels is {}; preset dicom requires at least {} for this image", levels, min_levels);
    levels = std::max(levels, min_levels);
  }
  CodingStyle style{.level_count = static_cast<uint8_t>(levels),
                    .block_size = to_log2_size(options.block),
                    .block_style = options.coder == Coder::ht ? kHtBlocks : uint8_t{0},
                    .is_reversible = !is_lossy(options),
                    .precinct_sizes = {}};
  Log2Size precinct{15, 15};
  for (size_t reduction = 0; reduction <= style.level_count; ++reduction) {
    if (reduction < options.precincts.size()) precinct = to_log2_size(options.precincts[reduction]);
    style.precinct_sizes[levels - reduction] = precinct;
  }
  return style;
}

// RPCL requires subsampling factors that are powers of two (T.800 B.12.1.3).
PacketOrder select_progression_order(const ReferenceGrid& grid, const EncodeOptions& options) {
  if (options.progression) return static_cast<PacketOrder>(*options.progression);
  if (options.layers != 1) return PacketOrder::lrcp;
  const auto supports_rpcl = [](Component component) {
    return is_power_of_two({component.subsampling_x, component.subsampling_y}, 1, UINT8_MAX);
  };
  return std::ranges::all_of(grid.components, supports_rpcl) ? PacketOrder::rpcl : PacketOrder::rlcp;
}

// The RCT and ICT require three components of equal size and bit depth (T.800 G.2 and G.3).
bool can_use_mct(const ReferenceGrid& grid) {
  const auto get_key = [&](size_t index) {
    const Component& component = grid.components[index];
    return std::tuple(component.bits, component.is_signed, component.subsampling_x, component.subsampling_y);
  };
  return grid.components.size() >= 3 && get_key(0) == get_key(1) && get_key(0) == get_key(2);
}

Box map_roi_to_grid(const ReferenceGrid& grid, Rect rect) {
  const auto map_axis = [&](Range image, int64_t begin, int64_t size) {
    require(begin >= 0 && size > 0 && size <= image.size() - begin,
            "region_of_interest ({}, {}, {}, {}) is empty or not inside the image of {}x{} pixels", rect.x, rect.y,
            rect.width, rect.height, grid.x.image.size(), grid.y.image.size());
    return Range{static_cast<uint32_t>(image.begin + begin), static_cast<uint32_t>(image.begin + begin + size)};
  };
  return {map_axis(grid.x.image, rect.x, rect.width), map_axis(grid.y.image, rect.y, rect.height)};
}

}  // namespace

EncodeOptions resolve_options(EncodeOptions options) {
  if (options.preset == Preset::dicom) apply_dicom_preset(options);
  options.coder = options.coder.value_or(options.format == Format::jp2 ? Coder::classic : Coder::ht);
  if (options.coder != Coder::ht && options.coder != Coder::classic)
    fail(ErrorCode::invalid_argument, "coder is {}; expected ht or classic", to_string(*options.coder));
  if (options.format && !is_jpeg2000(*options.format))
    fail(ErrorCode::invalid_argument, "format {} cannot be encoded; expected jph, jp2 or j2k",
         to_string(*options.format));
  if (options.format != Format::j2k) options.format = options.coder == Coder::ht ? Format::jph : Format::jp2;
  resolve_rate_options(options);
  check_sizes(options);
  require(options.comment.size() <= kMaxCommentBytes, "comment has {} bytes; the limit is {}", options.comment.size(),
          kMaxCommentBytes);
  require(options.profile < 0x4000, "profile is {:#x}; expected below 0x4000", options.profile);
  return options;
}

double get_quality_step(double quality, int range_bits, int precision) {
  return std::ldexp(0.04 * get_quality_scale(quality), std::min(range_bits - precision, 0)) +
         std::ldexp(0.7, -precision);
}

EncodeParameters derive_encode_parameters(const Picture& picture, const EncodeOptions& options, int range_bits) {
  EncodeParameters result;
  CodestreamParameters& parameters = result.codestream;
  ReferenceGrid& grid = parameters.main_header.grid = make_grid(picture, options);
  const bool is_jph = options.format == Format::jph;
  partition_into_tiles(grid, options);
  const ColorSpace space = resolve_color_space(picture, grid);
  const bool uses_mct = options.color_transform.value_or(space == ColorSpace::rgb && can_use_mct(grid));
  require(!uses_mct || can_use_mct(grid),
          "color_transform requires three components of equal size, bit depth and signedness");
  parameters.main_header.tile_style = {select_progression_order(grid, options), static_cast<uint16_t>(options.layers),
                                       uses_mct, options.eph};
  parameters.main_header.defaults.style = make_coding_style(grid, options);
  parameters.tile_parts = options.tile_parts;
  parameters.writes_tlm = options.tlm.value_or(is_jph);
  parameters.writes_plt = options.plt.value_or(is_jph);
  parameters.requires_plt = options.plt.value_or(false);
  parameters.writes_sop = options.sop;
  parameters.profile = options.profile;
  parameters.comment = options.comment;
  if (options.region_of_interest) result.region = map_roi_to_grid(grid, *options.region_of_interest);

  result.weighting.has_chroma = uses_mct || space == ColorSpace::ycbcr;
  if (options.visual_weighting.value_or(options.quality && result.weighting.has_chroma)) result.weighting.strength = 1;
  const int precision = std::ranges::max(grid.components, {}, &Component::bits).bits;
  result.base_step = options.step.value_or(std::ldexp(1, -precision));
  if (const auto quality = options.quality) {
    result.base_step = get_quality_step(*quality, range_bits, precision);
    // The visual weighting falls to 0 as `quality` goes from 75 to 100.
    result.weighting.strength *= std::min(1.0, 2 * get_quality_scale(*quality));
    // The 9/7 DWT uses float32, whose rounding error would exceed the step for a narrow range within a high precision.
    if (range_bits < precision && result.base_step < 0x1p-22)
      parameters.main_header.defaults.style->is_reversible = true;
  }
  assign_quantization(parameters, result.base_step, result.weighting, result.region.has_value());
  return result;
}

}  // namespace subband::j2k
