// The Tier-1 and DWT jobs of JPEG 2000. A planner validates every field, so kernels check only the entropy-coded bytes.
#pragma once

#include <cstdint>

#include "base/geometry.h"
#include "pixels/jobs.h"

namespace subband {

// `classic` is the MQ-based Tier-1 coder of Part 1 (EBCOT, T.800 Annex D), and `ht` is the block coder of T.814.
enum class BlockCoder : uint8_t { ht, classic };

enum class Orientation : uint8_t { ll, hl, lh, hh };

// The code-block style bits of T.800 Table A.19.
namespace block_style {
inline constexpr uint8_t kBypass = 0x01;
inline constexpr uint8_t kResetContexts = 0x02;
inline constexpr uint8_t kTerminateEachPass = 0x04;
inline constexpr uint8_t kVerticallyCausal = 0x08;
inline constexpr uint8_t kPredictableTermination = 0x10;
inline constexpr uint8_t kSegmentationSymbols = 0x20;
}  // namespace block_style

// With the fraction bit and the sign, this many magnitude bit-planes fill a 64-bit word.
inline constexpr int kMaxBitPlanes = 62;

// Relates a code-block's codeword to its quantization indices in a plane. The indices are signed fixed-point values
// with `fraction_bits` fraction bits, without the ROI shift, and are not multiplied by the step size. A decoder writes
// the midpoint of the interval that the coding passes leave open. An `int16` plane requires
// bit_planes - roi_shift + fraction_bits <= 15, and an `int32` plane <= 31.
struct BlockJob {
  // The codeword, which is empty in a job that is yet to be encoded. For HT it is the cleanup segment followed by the
  // refinement segment. With the classic bypass or terminate-each-pass style, it is preceded by the length of each
  // codeword segment, as little-endian 32-bit words. It is not aligned, and the host must not read outside it.
  const uint8_t* data;
  uint32_t length;
  uint32_t plane;
  uint32_t x;
  uint32_t y;
  // 1 to 1024 each, within a nominal code-block of at most 4096 samples.
  uint16_t width;
  uint16_t height;
  // The length of an HT cleanup segment: 2 to `length`.
  uint16_t cleanup_length;
  BlockCoder coder;
  // For HT (Z_blk) it is 1 to 3, and 1 if the cleanup pass codes the lowest bit-plane. For the classic coder it is 1 to
  // 3 * (bit_planes - zero_bit_planes) - 2. A code-block without data has 0 passes and the HT coder, which zeroes it.
  uint8_t pass_count;
  // M_b plus `roi_shift`; at most kMaxBitPlanes.
  uint8_t bit_planes;
  // The bit-planes above the first coding pass (S_blk for HT). It is less than `bit_planes` if there are passes.
  uint8_t zero_bit_planes;
  uint8_t roi_shift;
  // Decoders take 1 with the irreversible DWT and otherwise 0. Encoders take any number, and round toward zero.
  uint8_t fraction_bits;
  uint8_t style;
  Orientation orientation;
};

// Why a kernel rejected a code-block, which it then fills with zeros. If several apply, it reports the first listed.
enum class BlockError : uint8_t {
  none,
  suffix_length,
  vlc_overrun,
  outside_block,
  too_many_bit_planes,
  magsgn_overrun,
  segmentation_symbol,
};

// One decomposition level of the DWT: it relates a resolution's plane to its four subbands. The filter is 9/7 if that
// plane is `float32`, and otherwise 5/3.
struct WaveletJob {
  // The whole resolution of the tile-component. The signal is extended symmetrically at its edges.
  Box bounds;
  // Plane indices by Orientation. Each covers at least `get_subband_support` of the resolution plane's box. LL has the
  // type of the resolution plane; the other three all have that type too, or all `int16`.
  uint32_t bands[4];
  // The resolution plane, which the inverse DWT writes and the forward DWT reads. It is not empty, and lies in
  // `bounds`.
  uint32_t output;
  // For 9/7, the factor by which the kernel multiplies each subband's coefficients. It combines the filter's
  // normalization (`get_synthesis_scale`) with dequantization or quantization.
  float scales[4];
  // The number of higher resolutions in this tile-component.
  uint32_t depth;
};

}  // namespace subband
