#include "codestream_info.h"

#include <algorithm>
#include <span>

#include "image.h"

namespace subband::openjpeg {
namespace {

void fill_component_info(const j2k::TileComponentCoding& coding, opj_tccp_info_t& info) {
  const j2k::CodingStyle& style = *coding.style;
  info.numresolutions = style.level_count + 1;
  info.cblkw = style.block_size.x;
  info.cblkh = style.block_size.y;
  info.cblksty = style.block_style;
  info.qmfbid = style.is_reversible ? 1 : 0;
  info.roishift = coding.roi_shift;
  const auto precinct_sizes = std::span(style.precinct_sizes).first(info.numresolutions);
  std::ranges::transform(precinct_sizes, info.prcw, &j2k::Log2Size::x);
  std::ranges::transform(precinct_sizes, info.prch, &j2k::Log2Size::y);
  info.csty = std::ranges::any_of(precinct_sizes, [](j2k::Log2Size size) { return size.x + size.y != 30; }) ? 1 : 0;

  const j2k::Quantization& quantization = *coding.quantization;
  const uint32_t expounded_style = style.is_reversible ? 0 : 2;
  info.qntsty = quantization.is_derived ? 1 : expounded_style;
  info.numgbits = quantization.guard_bits;
  const auto steps = std::span(quantization.steps).first(quantization.is_derived ? 1 : (3 * style.level_count) + 1);
  std::ranges::transform(steps, info.stepsizes_expn, [](uint32_t step) { return step >> 11; });
  std::ranges::transform(steps, info.stepsizes_mant, [](uint32_t step) { return step & 0x7FF; });
}

}  // namespace

opj_codestream_info_v2_t* create_codestream_info(const j2k::MainHeader& main_header) {
  const j2k::ReferenceGrid& grid = main_header.grid;
  const auto component_count = static_cast<uint32_t>(grid.components.size());
  auto components = allocate_zeroed<opj_tccp_info_t>(component_count);
  for (uint32_t index = 0; index < component_count; ++index) {
    components[index].compno = index;
    fill_component_info(j2k::resolve_coding(main_header, main_header, index), components[index]);
  }
  const j2k::TileStyle& style = main_header.tile_style.value();
  auto info = allocate_zeroed<opj_codestream_info_v2_t>(1);
  info[0] = {.tx0 = grid.x.tile_origin,
             .ty0 = grid.y.tile_origin,
             .tdx = grid.x.tile_size,
             .tdy = grid.y.tile_size,
             .tw = grid.x.tile_count,
             .th = grid.y.tile_count,
             .nbcomps = component_count,
             .m_default_tile_info = {.tileno = 0,
                                     .csty = main_header.scod,
                                     .prg = static_cast<OPJ_PROG_ORDER>(style.order),
                                     .numlayers = style.layer_count,
                                     .mct = style.uses_mct ? 1U : 0U,
                                     .tccp_info = components.release()},
             .tile_info = nullptr};
  return info.release();
}

}  // namespace subband::openjpeg
