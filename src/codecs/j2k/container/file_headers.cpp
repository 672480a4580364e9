#include "codecs/j2k/container/file_headers.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "base/text.h"
#include "codecs/j2k/codestream/layout.h"
#include "core/request.h"

namespace subband::j2k {
namespace {

void fill_codestream_info(const MainHeader& main_header, Info& info) {
  const ReferenceGrid& grid = main_header.grid;
  info.width = grid.x.image.size();
  info.height = grid.y.image.size();
  info.origin_x = grid.x.image.begin;
  info.origin_y = grid.y.image.begin;
  info.tile_width = grid.x.tile_size;
  info.tile_height = grid.y.tile_size;
  info.tiles = grid.get_tile_count();
  info.layers = main_header.tile_style->layer_count;
  info.levels = kMaxLevels;
  info.reversible = true;
  info.components.reserve(grid.components.size());
  for (uint32_t index = 0; index < grid.components.size(); ++index) {
    const Component& component = grid.components[index];
    const Box box = subsample({grid.x.image, grid.y.image}, component);
    info.components.push_back({box.x.size(), box.y.size(), component.bits, component.is_signed, component.subsampling_x,
                               component.subsampling_y});
    const CodingStyle& style = *resolve_coding(main_header, main_header, index).style;
    info.levels = std::min<int>(info.levels, style.level_count);
    info.reversible = info.reversible && style.is_reversible;
    Coder coder = (style.block_style & kHtBlocks) != 0 ? Coder::ht : Coder::classic;
    if ((style.block_style & kMixedBlocks) != 0 || (index != 0 && coder != info.coder)) coder = Coder::mixed;
    info.coder = coder;
  }
}

// Applies the component mapping box (T.800 I.5.3.5).
std::vector<ChannelInfo> map_channels(const ReferenceGrid& grid, Container& container) {
  const Palette& palette = container.palette;
  // Some writers emit one entry for each palette column, but all with the same column index. Such a box is ignored.
  const auto equals_first = [&](ChannelSource source) {
    return source.palette_column == container.mapping.front().palette_column;
  };
  if (grid.components.size() == 1 && palette.columns.size() > 1 && container.mapping.size() == palette.columns.size() &&
      std::ranges::all_of(container.mapping, equals_first)) {
    container.mapping.clear();
  }
  if (container.mapping.empty() && palette.entry_count != 0) {
    if (grid.components.size() != 1) {
      fail(ErrorCode::invalid_data,
           "the JP2 header box before byte {} has a palette but no component mapping box, which {} components require",
           container.codestream.begin, grid.components.size());
    }
    container.warnings.emplace_back(
        "the palette has no usable component mapping box, and is applied to the only component");
    for (size_t column = 0; column < palette.columns.size(); ++column) {
      container.mapping.push_back({0, static_cast<uint8_t>(column)});
    }
  }
  std::vector<ChannelInfo> channels(container.mapping.empty() ? grid.components.size() : container.mapping.size());
  for (size_t index = 0; index < channels.size(); ++index) {
    const ChannelSource source = container.get_channel_source(index);
    if (source.component >= grid.components.size() ||
        (source.palette_column && *source.palette_column >= palette.columns.size())) {
      fail(ErrorCode::invalid_data,
           "the component mapping box before byte {} maps channel {} to component {} (palette column {}), but there "
           "are {} components and {} palette columns",
           container.codestream.begin, index, source.component,
           source.palette_column ? std::to_string(*source.palette_column) : "none", grid.components.size(),
           palette.columns.size());
    }
    const Component& component = grid.components[source.component];
    channels[index] = source.palette_column ? palette.columns[*source.palette_column]
                                            : ChannelInfo{component.bits, component.is_signed};
  }
  return channels;
}

// Applies the channel definition box (T.800 I.5.3.6). Color channels come first, in the order of their color space. The
// other channels keep their relative order.
void order_channels(Container& container, std::vector<ChannelInfo>& channels) {
  constexpr uint16_t kNoColor = 0xFFFF;
  std::vector<uint16_t> ranks(channels.size(), kNoColor);
  for (const auto& [channel, type, association] : container.definitions) {
    if (channel >= channels.size()) {
      fail(ErrorCode::invalid_data, "the channel definition box before byte {} has channel index {}; expected 0 to {}",
           container.codestream.begin, channel, channels.size() - 1);
    }
    if (type == 0 && association != 0) ranks[channel] = std::min(ranks[channel], association);
    if (type == 1 || type == 2) channels[channel].alpha = type == 1 ? Alpha::straight : Alpha::premultiplied;
  }
  // Some writers define only the opacity channel.
  const bool has_colors = std::ranges::min(ranks) != kNoColor;
  std::vector<uint16_t> order(channels.size());
  std::iota(order.begin(), order.end(), uint16_t{0});
  std::ranges::sort(order, {}, [&](uint16_t channel) {
    const int opacity_last = channels[channel].alpha != Alpha::none ? 1 : 0;
    return std::pair(has_colors ? int{ranks[channel]} : opacity_last, channel);
  });
  std::vector<ChannelSource> mapping;
  std::vector<ChannelInfo> ordered;
  for (const uint16_t channel : order) {
    mapping.push_back(container.get_channel_source(channel));
    ordered.push_back(channels[channel]);
  }
  container.mapping = std::move(mapping);
  channels = std::move(ordered);
}

// Infers the color space of a file without a color specification box.
ColorSpace infer_color_space(const MainHeader& main_header, const Info& info) {
  if (main_header.grid.components.size() == 3 && has_subsampled_chroma(main_header.grid)) {
    return can_convert_ycbcr(info.channel_info) ? ColorSpace::ycbcr : ColorSpace::unknown;
  }
  if (info.channels == 3 || (info.channels == 4 && main_header.tile_style->uses_mct)) return ColorSpace::rgb;
  return info.channels == 1 ? ColorSpace::gray : ColorSpace::unknown;
}

void resolve_color_space(const MainHeader& main_header, Container& container, Info& info) {
  if (!container.has_color_box) {
    info.color = infer_color_space(main_header, info);
  } else if (info.color == ColorSpace::unknown && info.icc.empty()) {
    container.warnings.emplace_back(
        "the color specification box has an unknown color space; samples are returned as stored");
  } else if (info.channels < 3 && info.color != ColorSpace::gray && info.color != ColorSpace::unknown) {
    container.warnings.push_back(format_text("the color space is {}, but the file has {} channels; it is read as gray",
                                             to_string(info.color), info.channels));
    info.color = ColorSpace::gray;
    info.lab_axes.clear();
  } else if (info.color == ColorSpace::lab && info.icc.empty() && info.lab_axes.empty()) {
    // These are the default CIELab ranges and offsets of T.801 Annex M.
    info.lab_axes = {{100, 0},
                     {170, std::ldexp(0.5, info.channel_info[1].bits)},
                     {200, std::ldexp(0.375, info.channel_info[2].bits)}};
  }
}

}  // namespace

FileHeaders::FileHeaders(RangeReader& range_reader, uint64_t file_size, const Limits& limits)
    : info(std::make_shared<Info>()),
      container(read_container(range_reader, file_size, limits, *info)),
      main_header(read_main_header(range_reader, container.codestream, limits)) {
  fill_codestream_info(main_header, *info);
  if (container.ihdr_size &&
      *container.ihdr_size != std::array{main_header.grid.x.image.size(), main_header.grid.y.image.size()}) {
    container.warnings.push_back(
        format_text("the image header box declares {} x {} pixels, but the codestream has {} x {}",
                    (*container.ihdr_size)[0], (*container.ihdr_size)[1], info->width, info->height));
  }
  info->channel_info = map_channels(main_header.grid, container);
  if (!container.definitions.empty()) order_channels(container, info->channel_info);
  info->channels = static_cast<int>(info->channel_info.size());
  info->type = get_smallest_sample_type(info->channel_info);
  info->has_palette =
      std::ranges::any_of(container.mapping, [](ChannelSource source) { return source.palette_column.has_value(); });
  resolve_color_space(main_header, container, *info);
}

SampleType get_smallest_sample_type(std::span<const ChannelInfo> channels) {
  const bool is_signed = std::ranges::any_of(channels, &ChannelInfo::is_signed);
  int bits = 0;
  for (const ChannelInfo& channel : channels) {
    bits = std::max(bits, channel.bits + (is_signed && !channel.is_signed ? 1 : 0));
  }
  if (bits > 32) return SampleType::int64;
  if (is_signed) return bits > 16 ? SampleType::int32 : SampleType::int16;
  if (bits > 16) return SampleType::uint32;
  return bits > 8 ? SampleType::uint16 : SampleType::uint8;
}

bool has_subsampled_chroma(const ReferenceGrid& grid) {
  const auto is_subsampled = [&](const Component& chroma) {
    return chroma.subsampling_x > grid.components[0].subsampling_x ||
           chroma.subsampling_y > grid.components[0].subsampling_y;
  };
  return grid.components.size() >= 3 && is_subsampled(grid.components[1]) && is_subsampled(grid.components[2]);
}

}  // namespace subband::j2k
