// Decodes one macroblock of one image plane: entropy decoding of the DC, low-pass (LP) and high-pass (HP) bands, coded
// block patterns (CBP), prediction, dequantization (T.832 8.7.11 to 9.8) and the first-level inverse transform. Int is
// the lane type for the per-block arithmetic.
#if defined(SUBBAND_JXR_MACROBLOCK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_JXR_MACROBLOCK_INL_H
#undef SUBBAND_JXR_MACROBLOCK_INL_H
#else
#define SUBBAND_JXR_MACROBLOCK_INL_H
#endif

#include <cstdint>

#include "base/portable.h"
#include "codecs/jxr/blocks-inl.h"
#include "codecs/jxr/decode_job.h"
#include "codecs/jxr/job_view.h"
#include "codecs/jxr/lane_operations-inl.h"
#include "codecs/jxr/lifting-inl.h"
#include "codecs/jxr/state.h"
#include "codecs/jxr/vlc_tables.h"
#include "pixels/jobs.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

using namespace jxr;

// QuantMap (T.832 Table 149). `is_doubled` is false only for the DC and LP bands of chroma.
SUBBAND_INLINE int32_t compute_step_size(uint32_t quantizer, bool is_scaled, bool is_doubled) {
  const int32_t mantissa = 16 + as_signed(quantizer % 16);
  if (quantizer == 0) return 1;
  if (is_scaled) return (quantizer < 16 ? mantissa - 16 : mantissa << ((quantizer / 16) - 1)) << (is_doubled ? 1 : 0);
  if (quantizer < 32) return as_signed(quantizer + 3) / 4;
  return quantizer < 48 ? (mantissa + 1) / 2 : mantissa << ((quantizer / 16) - 3);
}

// Indexes a table of sixteen 4-bit values in an integer constant, which avoids a memory load on the CPU and the GPU.
SUBBAND_INLINE constexpr uint32_t get_nibble(uint64_t table, uint32_t index) { return (table >> (4 * index)) & 15; }

SUBBAND_INLINE int32_t get_magnitude(int32_t value) { return max(value, -value); }

SUBBAND_INLINE uint32_t find_lowest_set_bit(uint32_t word) { return count_ones(~word & (word - 1)); }

enum class PredictionMode : uint8_t { left, top, both, none };

// Predicts along the axis whose gradient is less than a quarter of the other, or returns `default_mode`.
SUBBAND_INLINE PredictionMode select_prediction_mode(int32_t horizontal_gradient, int32_t vertical_gradient,
                                                     PredictionMode default_mode) {
  if (vertical_gradient * 4 < horizontal_gradient) return PredictionMode::top;
  return horizontal_gradient * 4 < vertical_gradient ? PredictionMode::left : default_mode;
}

template <class Int>
struct MacroblockDecoder {
  const VlcTables& tables;
  const JobView& job;
  const PlaneCoding& plane;
  TileState& tile;
  PlaneState& state;
  const uint8_t (*quantizers)[kMaxQuantizerSets][kMaxComponents];
  // Both arrays are indexed by component. Each decoded band overwrites its fields of `above`.
  Neighbor* above;
  const Neighbor* left;
  bool is_top;
  // The macroblock coordinates relative to the job. They are valid only if `is_in_region` is set.
  uint32_t x;
  uint32_t y;
  bool is_in_region;

  // If `should_adapt` is set, the VLC tables are reselected after this macroblock.
  SUBBAND_INLINE void decode(bool should_adapt) {
    BitReader bits{tile.streams[kDc]};
    const auto begin_band = [&](uint32_t band) {
      if (!job.coding.is_frequency_mode) return;
      tile.streams[band - 1] = bits;
      bits = {tile.streams[band]};
      decode_qp_index(bits, band);
    };
    for (uint32_t band = kLowpass; !job.coding.is_frequency_mode && band < min<uint32_t>(plane.band_count, kFlexbits);
         ++band)
      decode_qp_index(bits, band);
    const PredictionMode mode = decode_dc(bits);
    if (plane.band_count > kLowpass) {
      begin_band(kLowpass);
      decode_lowpass(bits, mode);
    }
    if (plane.band_count > kHighpass) {
      begin_band(kHighpass);
      decode_cbphp(bits);
      decode_highpass(bits);
    }
    tile.streams[job.coding.is_frequency_mode ? min<uint32_t>(plane.band_count, kFlexbits) - 1 : 0] = bits;
    for (uint32_t c = 0; is_in_region && c < plane.component_count; ++c) write_lowpass(c);
    if (should_adapt) adapt_all_vlcs();
  }

  // Writes zero coefficients in place of a corrupt macroblock.
  SUBBAND_INLINE void write_blank() const {
    for (uint32_t c = 0; c < plane.component_count; ++c) {
      const int32_t zeros[16] = {};
      write_blocks(get_component(c), zeros, true, 0);
    }
  }

 private:
  using Word = decltype(as_unsigned(Int{}));

  SUBBAND_INLINE static void clear_block(int32_t* block) {
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < 16; i += kLaneCount<Int>) store(Int(0), block + i);
  }

  [[nodiscard]] SUBBAND_INLINE const ComponentView& get_component(uint32_t c) const {
    return job.components[plane.first_component + c];
  }

  [[nodiscard]] SUBBAND_INLINE int32_t get_step_size(uint32_t band, uint32_t c) const {
    return compute_step_size(quantizers[band][state.qp_indices[band]][c], plane.is_scaled, c == 0 || band == kHighpass);
  }

  // DECODE_QP_INDEX (T.832 8.7.10.10).
  SUBBAND_INLINE void decode_qp_index(BitReader& bits, uint32_t band) {
    const uint32_t count = state.qp_counts[band];
    uint32_t qp_index = count == 0 ? state.qp_indices[band - 1] : 0;
    if (count > 1 && bits.read(1) != 0)
      qp_index = 1 + bits.read_buffered(count < 10 ? get_nibble(0x3333221100, count) : 4);
    if (count > 0 && qp_index >= count) tile.status = TileError::syntax;
    state.qp_indices[band] = static_cast<uint8_t>(qp_index % kMaxQuantizerSets);
  }

  SUBBAND_INLINE void adapt_all_vlcs() {
    adapt_vlc(state.dc_levels[0]);
    adapt_vlc(state.dc_levels[1]);
    adapt_vlc(state.lowpass_vlcs);
    adapt_vlc(state.highpass_vlcs);
    adapt_vlc(state.num_cbphp);
    adapt_vlc(state.num_blkcbphp);
  }

  // UpdateModelMB (T.832 Table 116). The arguments count the nonzero levels in luma and in all other components.
  SUBBAND_INLINE void update_model(uint32_t band, uint32_t luma_count, uint32_t chroma_count) {
    const uint32_t chroma_components = max<uint32_t>(plane.component_count, 2) - 1;
    if (band == kDc) {
      chroma_count *= 240 / chroma_components + (chroma_components == 9 || chroma_components == 11 ? 1 : 0);
    } else if (band == kLowpass) {
      chroma_count *= plane.is_subsampled() ? (plane.color_format == InternalColorFormat::yuv420 ? 37 : 18)
                                            : get_nibble(0x11111112222346C0, chroma_components);
    } else if (!plane.is_subsampled()) {
      chroma_count =
          chroma_components == 1 ? chroma_count : chroma_count * get_nibble(0x1111122223345800, chroma_components) / 16;
    } else if (plane.color_format == InternalColorFormat::yuv420) {
      chroma_count *= 2;
    }
    luma_count *= band == kDc ? 240 : (band == kLowpass ? 12 : 1);
    CoefficientModel& model = state.models[band];
    for (uint32_t i = 0; i < 2; ++i) {
      const int32_t delta = (as_signed(i == 0 ? luma_count : chroma_count) - 70) >> 2;
      int32_t sum = model.state[i] + (delta <= -8 ? max(delta + 4, -16) : 0) + (delta >= 8 ? min(delta - 4, 15) : 0);
      const uint32_t bits = model.bits[i] + (sum > 8 ? 1 : 0) - (sum < -8 ? 1 : 0);
      sum = bits == model.bits[i] || bits > 15 ? min(max(sum, -8), 8) : 0;
      model.state[i] = sum;
      model.bits[i] = bits > 15 ? model.bits[i] : bits;
    }
  }

  // CalcDCPredMode (T.832 Table 128).
  [[nodiscard]] SUBBAND_INLINE PredictionMode get_dc_prediction_mode() const {
    if (left == nullptr) return is_top ? PredictionMode::none : PredictionMode::top;
    if (is_top) return PredictionMode::left;
    int32_t horizontal_gradient = 0;
    int32_t vertical_gradient = 0;
    for (uint32_t c = 0; c < (plane.has_chroma() ? 3 : 1); ++c) {
      const uint32_t weight =
          c == 0 && plane.has_chroma() ? 1 + plane.get_log2_subsampling_x(1) + plane.get_log2_subsampling_y(1) : 0;
      horizontal_gradient += get_magnitude(state.top_left_dc[c] - above[c].values[0]) << weight;
      vertical_gradient += get_magnitude(state.top_left_dc[c] - left[c].values[0]) << weight;
    }
    return select_prediction_mode(horizontal_gradient, vertical_gradient, PredictionMode::both);
  }

  // MB_DC (T.832 8.7.11) and DC prediction (9.6.1).
  SUBBAND_INLINE PredictionMode decode_dc(BitReader& bits) {
    const PredictionMode mode = get_dc_prediction_mode();
    bits.refill();
    const uint32_t yuv_flags = plane.is_yuv() ? bits.decode(tables.dc_yuv).value : 0;
    uint32_t luma_count = 0;
    uint32_t chroma_count = 0;
    for (uint32_t c = 0; c < plane.component_count; ++c) {
      bits.refill();
      const uint32_t has_level = plane.is_yuv() ? (yuv_flags >> (2 - c)) & 1 : bits.read_buffered(1);
      luma_count += c == 0 ? has_level : 0;
      chroma_count += c == 0 ? 0 : has_level;
      const uint32_t length = state.models[kDc].bits[min(c, 1)];
      AdaptiveVlc& adaptive = state.dc_levels[plane.is_yuv() ? min(c, 1) : 0];
      int32_t value = decode_level(bits, tables, adaptive, get_level_table_offset(adaptive, has_level)) - 1;
      value = (value << length) | as_signed(bits.read_buffered(length));
      value = apply_sign(value, bits.read_sign(value != 0 ? 1 : 0));
      const int32_t from_top = is_top ? 0 : above[c].values[0];
      const int32_t from_left = left == nullptr ? 0 : left[c].values[0];
      const int32_t mean = (from_top + from_left + as_signed(plane.get_log2_subsampling_x(c))) >> 1;
      above[c].values[0] =
          value + (mode == PredictionMode::top ? from_top : (mode == PredictionMode::left ? from_left : mean));
      if (c < 3) state.top_left_dc[c] = from_top;
    }
    update_model(kDc, luma_count, chroma_count);
    return mode;
  }

  // Returns the low-pass coded block pattern (CBPLP): one bit for each component with nonzero LP levels. Subsampled U
  // and V share one bit.
  SUBBAND_INLINE uint32_t decode_cbplp(BitReader& bits) {
    bits.refill();
    uint32_t cbp = 0;
    if (!plane.is_yuv()) {
      for (uint32_t c = 0; c < plane.component_count; ++c) cbp |= bits.read_buffered(1) << c;
      return cbp;
    }
    const uint32_t full_cbp = plane.is_subsampled() ? 3 : 7;
    if (state.cbplp_count_zero > 0 && state.cbplp_count_max >= 0) {
      cbp = bits.read_buffered(plane.is_subsampled() ? 2 : 3);
    } else {
      cbp = (plane.is_subsampled() ? bits.decode(tables.cbplp_subsampled) : bits.decode(tables.cbplp_444)).value;
      if (state.cbplp_count_max < state.cbplp_count_zero) cbp = full_cbp - cbp;
    }
    state.cbplp_count_zero = min(max(state.cbplp_count_zero + (cbp == 0 ? -3 : 1), -8), 7);
    state.cbplp_count_max = min(max(state.cbplp_count_max + (cbp == full_cbp ? -3 : 1), -8), 7);
    return cbp;
  }

  // MB_LP (T.832 8.7.16.1). Subsampled U and V share one block: U is in the first half of `levels` and V in the second.
  SUBBAND_INLINE void decode_lowpass(BitReader& bits, PredictionMode mode) {
    const uint32_t cbp = decode_cbplp(bits);
    const bool is_420 = plane.color_format == InternalColorFormat::yuv420;
    int32_t* const levels = tile.levels;
    uint32_t luma_count = 0;
    uint32_t chroma_count = 0;
    for (uint32_t c = 0; c < (plane.is_subsampled() ? 2U : plane.component_count); ++c) {
      const bool is_shared = plane.get_log2_subsampling_x(c) != 0;
      if (((cbp >> c) & 1) != 0) {
        const uint32_t start = !is_shared ? 1 : (is_420 ? 10 : 2);
        const auto store_level = [=, &scan = state.lowpass_scan](uint32_t position, int32_t level) SUBBAND_LAMBDA {
          const uint32_t shared = get_nibble(is_420 ? 0x312 : 0x7563124, (position - start) / 2) + (8 * (position % 2));
          levels[is_shared ? shared : advance_scan(scan, position)] = level;
        };
        const uint32_t count =
            decode_block(bits, tables, state.lowpass_vlcs, min(c, 1), start, tile.status, store_level);
        luma_count += c == 0 ? count : 0;
        chroma_count += c == 0 ? 0 : count;
      }
      refine_lowpass(bits, state.models[kLowpass].bits[min(c, 1)], is_shared);
      for (uint32_t half = 0; half < (is_shared ? 2U : 1U); ++half)
        predict_lowpass(c + half, levels + (size_t{8} * half), mode);
      clear_block(levels);
    }
    update_model(kLowpass, luma_count, chroma_count);
  }

  // REFINE_LP (T.832 8.7.16.2).
  SUBBAND_INLINE void refine_lowpass(BitReader& bits, uint32_t length, bool is_shared) const {
    if (length == 0) return;
    if (is_shared) {
      for (uint64_t indices = plane.color_format == InternalColorFormat::yuv420 ? 0xB391A2 : 0xF7D5E6C4B391A2;
           indices != 0; indices /= 16) {
        bits.refill();
        tile.flexbit_fields[indices % 16] = read_flexbit_field(bits, length, tile.levels[indices % 16]);
      }
    } else {
      read_flexbit_fields(bits, length, tile.levels, tile.flexbit_fields);
    }
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < 16; i += kLaneCount<Int>) {
      store(apply_flexbits(load<Int>(tile.levels + i), load<Word>(tile.flexbit_fields + i), length), tile.levels + i);
    }
  }

  // CalcLPPredMode and LPCoefficientPrediction (T.832 Tables 132 and 133).
  SUBBAND_INLINE void predict_lowpass(uint32_t c, int32_t* values, PredictionMode mode) {
    const uint32_t qp_index = state.qp_indices[kLowpass];
    const bool is_full = plane.get_log2_subsampling_x(c) == 0;
    const bool is_422 = !is_full && plane.color_format == InternalColorFormat::yuv422;
    const auto add_prediction = [&](const Neighbor& neighbor, uint32_t indices, uint32_t sources) {
      if (neighbor.lowpass_qp_index != qp_index) return;
      for (; indices != 0; indices /= 16, sources /= 16) values[indices % 16] += neighbor.values[sources % 16];
    };
    if (mode == PredictionMode::left) {
      const uint32_t indices = is_full ? 0xC84 : (is_422 ? 0x642 : 0x2);
      add_prediction(left[c], indices, indices);
    } else if (mode == PredictionMode::top) {
      const uint32_t indices = is_full ? 0x321 : (is_422 ? 0x41 : 0x1);
      add_prediction(above[c], indices, is_422 ? 0x45 : indices);
      if (is_422) values[5] += values[1];
    }
    SUBBAND_UNROLL
    for (uint32_t i = 1; i < 16; ++i) above[c].values[i] = is_full || i < 8 ? values[i] : 0;
    above[c].lowpass_qp_index = qp_index;
  }

  // REFINE_CBPHP (T.832 8.7.17.3). Returns a 4-bit mask with `count` bits set.
  SUBBAND_INLINE uint32_t decode_refined_cbphp(BitReader& bits, uint32_t count) const {
    if (count == 2) return bits.decode(tables.two_of_four).value;
    const uint32_t single_bit = (count % 2) << bits.read_buffered(2 * (count % 2));
    return count > 2 ? 15 ^ single_bit : single_bit;
  }

  // Decodes the CBPHP of one group of 2x2 blocks. Bits 0 to 3 are for luma or the only component, and bits 4 and 5 flag
  // U and V.
  SUBBAND_INLINE uint32_t decode_block_group_cbphp(BitReader& bits) {
    bits.refill();
    uint32_t symbol =
        1 + (plane.is_yuv() ? bits.decode(tables.num_blkcbphp_yuv[state.num_blkcbphp.table], state.num_blkcbphp)
                            : bits.decode(tables.num_cbphp[state.num_blkcbphp.table], state.num_blkcbphp));
    uint32_t chroma = 0;
    if (symbol >= 6) {
      chroma = 1 + bits.decode(tables.one_of_three).value;
      if (symbol == 9) symbol += bits.decode(tables.one_of_three).value;
      symbol -= 6;
    }
    return (16 * chroma) + get_nibble(0xEDB7A9658421C3F0,
                                      get_nibble(0x1C8240, symbol) + bits.read_buffered(get_nibble(0x022120, symbol)));
  }

  SUBBAND_INLINE uint32_t decode_chroma_cbphp(BitReader& bits, uint32_t group) const {
    if (plane.color_format == InternalColorFormat::yuv420) return 1U << group;
    if (plane.color_format == InternalColorFormat::yuv422)
      return get_nibble(0x541, bits.decode(tables.one_of_three).value) << get_nibble(0x5410, group);
    return decode_refined_cbphp(bits, 1 + bits.decode(tables.num_ch_blk).value) << (4 * group);
  }

  // MB_CBPHP (T.832 8.7.17.2): decodes the high-pass coded block pattern of each component.
  SUBBAND_INLINE void decode_cbphp(BitReader& bits) {
    for (uint32_t c = 0; c < (plane.is_yuv() ? 1U : plane.component_count); ++c) {
      uint32_t residuals[3] = {};
      bits.refill();
      const uint32_t groups =
          decode_refined_cbphp(bits, bits.decode(tables.num_cbphp[state.num_cbphp.table], state.num_cbphp));
      for (uint32_t remaining_groups = groups; remaining_groups != 0; remaining_groups &= remaining_groups - 1) {
        const uint32_t group = find_lowest_set_bit(remaining_groups);
        const uint32_t blocks = decode_block_group_cbphp(bits);
        residuals[0] |= (blocks % 16) << (4 * group);
        if ((blocks & 16) != 0) residuals[1] |= decode_chroma_cbphp(bits, group);
        if ((blocks & 32) != 0) residuals[2] |= decode_chroma_cbphp(bits, group);
      }
      predict_cbphp(c, residuals[0]);
      if (!plane.is_yuv()) continue;
      predict_cbphp(1, residuals[1]);
      predict_cbphp(2, residuals[2]);
    }
  }

  // CBPHP prediction and UpdateCBPHPModel (T.832 8.7.17.5 and 8.10.2).
  SUBBAND_INLINE void predict_cbphp(uint32_t c, uint32_t cbp) {
    CbphpModel& model = state.cbphp_models[min(c, 1)];
    const uint32_t log2_subsampling = plane.get_log2_subsampling_x(c) + plane.get_log2_subsampling_y(c);
    const uint32_t full_cbp = (1U << (16 >> log2_subsampling)) - 1;
    if (model.state == CbphpModel::kNeighbors) {
      const uint32_t from_top = is_top ? 1 : above[c].cbphp >> (10 - (4 * log2_subsampling));
      cbp ^= (left == nullptr ? from_top : left[c].cbphp >> (log2_subsampling == 0 ? 5 : 1)) & 1;
      cbp ^= (cbp & 1) << 1;
      if (log2_subsampling == 0) {
        cbp ^= (cbp & 0x02) << 3;
        cbp ^= (cbp & 0x10) << 1;
        cbp ^= (cbp & 0x33) << 2;
        cbp ^= (cbp & 0xCC) << 6;
        cbp ^= (cbp & 0x3300) << 2;
      } else {
        cbp ^= cbp << 2;
        cbp = (cbp ^ (cbp << 4)) & full_cbp;
      }
    } else if (model.state == CbphpModel::kAll) {
      cbp ^= full_cbp;
    }
    above[c].cbphp = cbp;
    const int32_t ones = as_signed(count_ones(cbp) << log2_subsampling);
    model.count_ones = min(max(model.count_ones + ones - 3, -16), 15);
    model.count_zeros = min(max(model.count_zeros + 13 - ones, -16), 15);
    const auto dominant_state = model.count_ones < model.count_zeros ? CbphpModel::kNone : CbphpModel::kAll;
    model.state = min(model.count_ones, model.count_zeros) < 0 ? dominant_state : CbphpModel::kNeighbors;
  }

  // CalcHPPredMode (T.832 Table 135).
  [[nodiscard]] SUBBAND_INLINE PredictionMode get_highpass_prediction_mode() const {
    const auto get_lowpass_magnitude = [&](uint32_t c, uint32_t index) {
      return get_magnitude(above[c].values[index]);
    };
    int32_t horizontal_gradient =
        get_lowpass_magnitude(0, 1) + get_lowpass_magnitude(0, 2) + get_lowpass_magnitude(0, 3);
    int32_t vertical_gradient =
        get_lowpass_magnitude(0, 4) + get_lowpass_magnitude(0, 8) + get_lowpass_magnitude(0, 12);
    for (uint32_t c = 1; c < (plane.has_chroma() ? 3 : 1); ++c) {
      const bool is_422 = plane.color_format == InternalColorFormat::yuv422;
      horizontal_gradient += get_lowpass_magnitude(c, 1) + (is_422 ? get_lowpass_magnitude(c, 5) : 0);
      vertical_gradient +=
          get_lowpass_magnitude(c, plane.is_subsampled() ? 2 : 4) + (is_422 ? get_lowpass_magnitude(c, 6) : 0);
    }
    return select_prediction_mode(horizontal_gradient, vertical_gradient, PredictionMode::none);
  }

  SUBBAND_INLINE void decode_highpass(BitReader& bits) {
    const PredictionMode mode = get_highpass_prediction_mode();
    const int32_t predicted = mode == PredictionMode::left ? 0x1110 : (mode == PredictionMode::top ? 0xE : 0);
    for (int32_t i = 0; i < 16; i += kLaneCount<Int>) {
      store(0 - ((Int(predicted) >> (make_lane_indices<Int>() + i)) & 1), tile.prediction_mask + i);
    }
    uint32_t luma_count = 0;
    uint32_t chroma_count = 0;
    for (uint32_t c = 0; c < plane.component_count; ++c) {
      const uint32_t count = decode_blocks(bits, c, mode);
      luma_count += c == 0 ? count : 0;
      chroma_count += c == 0 ? 0 : count;
    }
    update_model(kHighpass, luma_count, chroma_count);
  }

  // Decodes the HP band and flexbits of component `c`, and returns the number of nonzero levels.
  SUBBAND_INLINE uint32_t decode_blocks(BitReader& bits, uint32_t c, PredictionMode mode) {
    const ComponentView& view = get_component(c);
    const bool from_top = mode == PredictionMode::top;
    const bool is_written = is_in_region && !job.coding.is_lowpass_only();
    const bool has_flexbits_packet = job.coding.is_frequency_mode;
    AdaptiveScan& scan = state.highpass_scans[from_top ? 1 : 0];
    const uint32_t model_bits = state.models[kHighpass].bits[min(c, 1)];
    const uint32_t length = plane.band_count > kFlexbits ? max(model_bits, tile.trim_flexbits) - tile.trim_flexbits : 0;
    const int32_t step_size = get_step_size(kHighpass, c);
    // Each nibble is 4 * row + column of a block, in coding order.
    const uint64_t order = view.log2_subsampling_x == 0 ? 0xFEBADC9876325410 : 0xDC985410;
    const uint32_t block_count = view.get_block_columns() * view.get_block_rows();
    int32_t* const origin =
        is_written ? view.get_highpass(x * view.get_block_columns(), y * view.get_block_rows()) : nullptr;
    const size_t stride = view.stride;
    if (!kOnDevice && length == 0 && above[c].cbphp == 0) {
      if (is_written) clear_highpass(view);
      return 0;
    }
    // The host decodes the levels of all blocks first, unless flexbits are interleaved with them. That avoids one
    // branch misprediction for each block.
    const bool decodes_levels_first = !kOnDevice && (length == 0 || has_flexbits_packet);
    alignas(64) int32_t block_levels[kOnDevice ? 1 : 16][16];
    const auto get_block_levels = [&](uint32_t block) { return kOnDevice ? tile.levels : block_levels[block]; };
    const bool reads_levels = !decodes_levels_first || is_written || length > 0;
    for (uint32_t block = 0; !kOnDevice && reads_levels && block < block_count; ++block)
      clear_block(get_block_levels(block));
    uint32_t count = 0;
    for (uint32_t block = 0, pending = above[c].cbphp; block < block_count; ++block) {
      for (const uint32_t block_mask = decodes_levels_first ? UINT32_MAX : 1U << block; (pending & block_mask) != 0;
           pending &= pending - 1) {
        const auto store_level =
            [&scan, levels = get_block_levels(find_lowest_set_bit(pending))](uint32_t position, int32_t level)
                SUBBAND_LAMBDA { levels[advance_scan(scan, position)] = level; };
        count += decode_block(bits, tables, state.highpass_vlcs, min(c, 1), 1, tile.status, store_level);
      }
      if (!reads_levels) break;
      if (length > 0) {
        BitReader flexbits{has_flexbits_packet ? tile.streams[kFlexbits] : bits};
        read_flexbit_fields(flexbits, length, get_block_levels(block), tile.flexbit_fields);
        if (has_flexbits_packet) {
          tile.streams[kFlexbits] = flexbits;
        } else {
          bits = flexbits;
        }
      }
      const uint32_t row = get_nibble(order, block) / 4;
      const uint32_t column = get_nibble(order, block) % 4;
      if (is_written) {
        finish_block(get_block_levels(block), length, model_bits - length, step_size,
                     tile.predictors[from_top ? column : row], (from_top ? row : column) == 0 ? 0 : -1,
                     origin + (16 * ((row * stride) + column)));
      }
      if (kOnDevice) clear_block(tile.levels);
    }
    return count;
  }

  // Applies flexbits, dequantization and HP prediction to one block (T.832 9.5.4, 9.8.3 and 9.6.3.3). `has_predictor`
  // is a mask of -1 or 0.
  SUBBAND_INLINE void finish_block(const int32_t* levels, uint32_t length, uint32_t trim, int32_t step_size,
                                   int32_t* predictor, int32_t has_predictor, int32_t* destination) const {
    constexpr uint32_t kLanes = kLaneCount<Int>;
    Int values[16 / kLanes];
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < 16; i += kLanes) values[i / kLanes] = load<Int>(levels + i);
    if (length > 0) {
      SUBBAND_UNROLL
      for (uint32_t i = 0; i < 16; i += kLanes) {
        values[i / kLanes] = apply_flexbits(values[i / kLanes], load<Word>(tile.flexbit_fields + i), length);
      }
    }
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < 16; i += kLanes) {
      Int& value = values[i / kLanes];
      value = value * (step_size << trim);
      if (i < 4 || i % 4 == 0) {
        value += load<Int>(predictor + i) & load<Int>(tile.prediction_mask + i) & has_predictor;
        store(value, predictor + i);
      }
    }
    store_block(values, destination);
  }

  // Dequantizes the DC and LP bands and applies the first-level inverse transform (T.832 9.8.1, 9.8.2 and 9.9.2).
  SUBBAND_INLINE void write_lowpass(uint32_t c) const {
    const ComponentView& view = get_component(c);
    const int32_t lowpass_step = plane.band_count > kLowpass ? get_step_size(kLowpass, c) : 0;
    int32_t values[16];
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < 16; ++i) values[i] = above[c].values[i] * (i == 0 ? get_step_size(kDc, c) : lowpass_step);
    int32_t low[16] = {};
    if (view.log2_subsampling_x == 0) {
      invert_core_transform(values, low);
    } else {
      if (view.log2_subsampling_y == 0) {
        values[0] -= (values[4] + 1) >> 1;
        values[4] += values[0];
      }
      SUBBAND_UNROLL
      for (uint32_t i = 0; i < 8; i += 4) {
        apply_hadamard(values[i], values[i + 1], values[i + 2], values[i + 3]);
        SUBBAND_UNROLL
        for (uint32_t j = 0; j < 4; ++j) low[(2 * i) + (4 * (j % 2)) + (j / 2)] = values[i + j];
      }
    }
    SUBBAND_UNROLL
    for (int32_t& value : low) value <<= c > 0 && plane.is_scaled ? 1 : 0;
    // For subsampled chroma, HD Photo takes the leakage limit from the step size of the previous component. It does not
    // compensate at step sizes up to 20.
    const bool has_highpass = plane.band_count > kHighpass;
    const int32_t limit = has_highpass && view.leakage_limits != nullptr
                              ? get_step_size(kHighpass, c - view.log2_subsampling_x)
                              : INT32_MAX;
    write_blocks(view, low, !has_highpass, limit > 20 ? limit : 0);
  }

  // `low` has a row stride of 4, also for subsampled chroma.
  SUBBAND_INLINE void write_blocks(const ComponentView view, const int32_t (&low)[16], bool clears_highpass,
                                   int32_t limit) const {
    const uint32_t first_x = x * view.get_block_columns();
    const uint32_t first_y = y * view.get_block_rows();
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < 16; ++i) {
      if (i % 4 < view.get_block_columns() && i / 4 < view.get_block_rows())
        view.get_lowpass(first_x, first_y + (i / 4))[i % 4] = low[i];
    }
    if (view.leakage_limits != nullptr) view.get_leakage_limits(y)[x] = limit;
    if (clears_highpass && view.highpass != nullptr) clear_highpass(view);
  }

  SUBBAND_INLINE void clear_highpass(const ComponentView view) const {
    for (uint32_t row = 0; row < view.get_block_rows(); ++row) {
      int32_t* const high = view.get_highpass(x * view.get_block_columns(), (y * view.get_block_rows()) + row);
      for (size_t block = 0; block < view.get_block_columns(); ++block) clear_block(high + (16 * block));
    }
  }
};

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
