// The entropy decoder of one tile (T.832 8.7.2 to 8.7.9), which runs on one host thread or one CUDA thread.
#if defined(SUBBAND_JXR_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_JXR_TILE_INL_H
#undef SUBBAND_JXR_TILE_INL_H
#else
#define SUBBAND_JXR_TILE_INL_H
#endif

#include <cstdint>
#include <cstring>

#include "base/geometry.h"
#include "base/portable.h"
#include "codecs/jxr/blocks-inl.h"
#include "codecs/jxr/decode_job.h"
#include "codecs/jxr/job_view.h"
#include "codecs/jxr/macroblock-inl.h"
#include "codecs/jxr/state.h"
#include "codecs/jxr/vlc_tables.h"
#include "pixels/jobs.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

using namespace jxr;

SUBBAND_INLINE void initialize_plane(PlaneState& state) {
  // ScanOrder0 and ScanOrder1 (T.832 Table 107).
  constexpr uint64_t kHorizontal = 0xFBE7DA3C69285140;
  constexpr uint64_t kVertical = 0xEBADFC7896345210;
  for (uint32_t i = 0; i < 16; ++i) {
    state.lowpass_scan.entries[i] = state.highpass_scans[0].entries[i] = get_nibble(kHorizontal, i);
    state.highpass_scans[1].entries[i] = get_nibble(kVertical, i);
  }
  BlockVlcs& vlcs = state.lowpass_vlcs;
  for (uint32_t i = 0; i < 2; ++i) {
    vlcs.first_index[i].table = vlcs.index[i][0].table = vlcs.index[i][1].table = 1;
    state.models[kDc].bits[i] = 8;
    state.models[kLowpass].bits[i] = 4;
    state.cbphp_models[i] = {-4, 4, CbphpModel::kNeighbors};
  }
  state.highpass_vlcs = vlcs;
  state.cbplp_count_zero = state.cbplp_count_max = 1;
}

template <class Int>
struct TileDecoder {
  const VlcTables& tables;
  const JobView& job;
  const Tile& tile;
  TileState& state;
  TileScratch& scratch;

  SUBBAND_INLINE void initialize() {
    const Coding& coding = job.coding;
    state = {};
    state.next_row = tile.macroblocks.y.begin;
    for (uint32_t band = 0; band < (coding.is_frequency_mode ? coding.planes[0].band_count : 1U); ++band)
      open_packet(band);
    for (uint32_t plane = 0; plane < coding.plane_count; ++plane) {
      initialize_plane(state.planes[plane]);
      for (uint32_t band = 0; band < min<uint32_t>(coding.planes[plane].band_count, kFlexbits); ++band)
        read_tile_header(plane, band);
    }
    check_overrun();
  }

  // Decodes up to `end_row`, an exclusive macroblock row of the image. After an error, all remaining macroblocks are
  // zero.
  SUBBAND_INLINE void decode_until(uint32_t end_row) {
    for (; state.next_row < min(end_row, tile.macroblocks.y.end); ++state.next_row) {
      uint32_t column = 0;
      while (state.status == TileError::none && column < tile.macroblocks.x.size() && decode_macroblock(column))
        ++column;
      if (state.status != TileError::none) write_blanks(column);
    }
  }

 private:
  // Returns false if the macroblock is corrupt.
  SUBBAND_INLINE bool decode_macroblock(uint32_t column) {
    for (uint32_t plane = 0; plane < job.coding.plane_count; ++plane) {
      PlaneState& contexts = state.planes[plane];
      if (column % 16 == 0) {
        reset_totals(contexts.lowpass_scan);
        reset_totals(contexts.highpass_scans[0]);
        reset_totals(contexts.highpass_scans[1]);
      }
      make_macroblock_decoder(plane, column).decode(column % 16 == 0 || column + 1 == tile.macroblocks.x.size());
      check_overrun();
      if (state.status != TileError::none) return false;
    }
    return true;
  }

  // Zeroes the row from `column` to its end. A corrupt tile may declare any size, so macroblocks outside the job's
  // region are skipped.
  SUBBAND_INLINE void write_blanks(uint32_t column) {
    if (state.next_row < job.macroblocks.y.begin) {
      state.next_row = job.macroblocks.y.begin - 1;
      return;
    }
    const Range columns = tile.macroblocks.x;
    const Range columns_in_region = intersect(Range{columns.begin + column, columns.end}, job.macroblocks.x);
    for (uint32_t x = columns_in_region.begin; x < columns_in_region.end; ++x) {
      for (uint32_t plane = 0; plane < job.coding.plane_count; ++plane)
        make_macroblock_decoder(plane, x - columns.begin).write_blank();
    }
  }

  [[nodiscard]] SUBBAND_INLINE MacroblockDecoder<Int> make_macroblock_decoder(uint32_t plane, uint32_t column) const {
    const PlaneCoding& coding = job.coding.planes[plane];
    Neighbor* const above = reinterpret_cast<Neighbor*>(&scratch + 1) + (size_t{column} * job.coding.component_count) +
                            coding.first_component;
    const uint32_t x = tile.macroblocks.x.begin + column - job.macroblocks.x.begin;
    const uint32_t y = state.next_row - job.macroblocks.y.begin;
    return {.tables = tables,
            .job = job,
            .plane = coding,
            .tile = state,
            .state = state.planes[plane],
            .quantizers = scratch.quantizers[plane],
            .above = above,
            .left = column == 0 ? nullptr : above - job.coding.component_count,
            .is_top = state.next_row == tile.macroblocks.y.begin,
            .x = x,
            .y = y,
            .is_in_region = x < job.macroblocks.x.size() && y < job.macroblocks.y.size()};
  }

  // An overrun replaces any other error, because reading past the packet may have caused that error.
  SUBBAND_INLINE void check_overrun() {
    for (const BitState& stream : state.streams) {
      if (BitReader::has_overrun(stream)) state.status = TileError::overrun;
    }
  }

  SUBBAND_INLINE void open_packet(uint32_t band) {
    constexpr uint32_t kAllTrimmed = 15;
    const bool is_omitted = band == kFlexbits && tile.packets[band].data == nullptr;
    BitReader bits = BitReader::from_packet(tile.packets[band]);
    const bool has_start_code = !is_omitted && bits.read(24) == 1;
    if (has_start_code) {
      bits.read_buffered(8);
      if (job.coding.trims_flexbits && band == (job.coding.is_frequency_mode ? kFlexbits : kDc))
        state.trim_flexbits = bits.read(4);
    } else if (band == kFlexbits) {
      state.trim_flexbits = kAllTrimmed;  // A flexbits packet without TILE_STARTCODE decodes as zeros (T.832 8.7.10.1).
    } else {
      state.status = TileError::start_code;
    }
    state.streams[band] = bits;
  }

  SUBBAND_INLINE void read_tile_header(uint32_t plane, uint32_t band) {
    const PlaneCoding& coding = job.coding.planes[plane];
    BitState& stream = state.streams[job.coding.is_frequency_mode ? band : 0];
    BitReader bits{stream};
    auto& qp_sets = scratch.quantizers[plane][band];
    uint32_t count = 1;
    if (coding.is_uniform[band]) {
      std::memcpy(qp_sets[0], coding.quantizers[band], kMaxComponents);
    } else if (band != kDc && bits.read(1) != 0) {
      std::memcpy(qp_sets, scratch.quantizers[plane][band - 1], sizeof qp_sets);
      count = 0;
    } else {
      if (band != kDc) count += bits.read(4);
      const auto read = [&](uint32_t length) { return bits.read(length); };
      for (uint32_t qp_index = 0; qp_index < count; ++qp_index) {
        if (!read_quantizers(read, coding.component_count, qp_sets[qp_index])) state.status = TileError::syntax;
      }
    }
    state.planes[plane].qp_counts[band] = static_cast<uint8_t>(count);
    stream = bits;
  }
};

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
