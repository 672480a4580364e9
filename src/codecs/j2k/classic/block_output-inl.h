// Converts the bit-plane masks of a code-block to coefficients in its plane, on the CPU.
#if defined(SUBBAND_J2K_CLASSIC_BLOCK_OUTPUT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_BLOCK_OUTPUT_INL_H
#undef SUBBAND_J2K_CLASSIC_BLOCK_OUTPUT_INL_H
#else
#define SUBBAND_J2K_CLASSIC_BLOCK_OUTPUT_INL_H
#endif

#include <cstddef>
#include <cstdint>

#include "codecs/j2k/block_rows-inl.h"
#include "codecs/j2k/classic/layout.h"
#include "codecs/j2k/classic/reconstruction-inl.h"
#include "codecs/j2k/coefficients-inl.h"
#include "simd/halfwords-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

// Whole vectors are loaded, so up to this many cells after the masks are read.
inline constexpr size_t kMaskMargin = 32;

// The masks that `get_mask_count` describes, in the layout of cell_masks-inl.h.
struct BitPlaneMasks {
  const uint16_t* cells;
  size_t pitch;
  size_t mask_stride;
};

// Calls `write(destination rows, x, mask bytes)` for every `column_step` columns of each stripe.
template <class Write>
HWY_INLINE void for_each_stripe_part(const PlaneView& plane, const BlockJob& job, const BitPlaneMasks& masks,
                                     uint32_t column_step, const Write& write) {
  PrefetchingRowCursor rows(plane, job);
  for (uint32_t y = 0; y < job.height; y += 4) {
    // Rows below the code-block alias its last row. They must be written first, so that the valid row overwrites them.
    std::byte* destination[4];
    SUBBAND_UNROLL
    for (uint32_t row = 0; row < 4; ++row)
      destination[row] = row == 0 || y + row < job.height ? rows.next_row() : destination[row - 1];
    const auto* const stripe = reinterpret_cast<const uint8_t*>(masks.cells + (y / 4 * masks.pitch));
    for (uint32_t x = 0; x < job.width; x += column_step) write(destination, x, stripe + (x / 2));
  }
}

template <class Word>
HWY_NOINLINE void write_coefficients(const BlockTask& block, BitPlaneMasks masks) {
  // Local copies stay in registers, because the stores below cannot alias them.
  const BlockJob job = *block.job;
  const CoefficientType coefficient_type = block.plane->coefficient_type;
  for_each_stripe_part(
      *block.plane, job, masks, 2 * kLaneCount<Word>,
      [&](std::byte* const* destination, uint32_t x, const uint8_t* bytes) __attribute__((always_inline)) {
        const StripeColumnPair<Word> columns =
            assemble_columns<Word>(job, [&](size_t mask) __attribute__((always_inline)) {
              return load<Word>(bytes + (mask * masks.mask_stride * 2));
            });
        // `assemble_columns` expects the opposite bit order, which reverses the columns and the rows.
        SUBBAND_UNROLL
        for (int row = 3; row >= 0; --row)
          store_columns(columns.odd[3 - row], columns.even[3 - row], coefficient_type, destination[row], x, job.width);
      });
}

#if SUBBAND_VECTORS

// Returns whether all intermediate values of `reconstruct_coefficient` fit in 16 bits, and its result in int16.
HWY_INLINE bool fits_halfwords(const BlockJob& job) {
  return job.roi_shift == 0 && job.bit_planes - job.zero_bit_planes + job.fraction_bits <= 15;
}

// Transposes each square bit matrix that has the same kSize bits of each of `rows`.
template <int kSize>
HWY_INLINE void transpose_bits(simd::Halfwords (&rows)[kSize]) {
  SUBBAND_UNROLL
  for (int level = 0; (1 << level) < kSize; ++level) {
    constexpr uint16_t kLowBits[3] = {0x5555, 0x3333, 0x0F0F};
    const int distance = 1 << level;
    SUBBAND_UNROLL
    for (int i = 0; i < kSize; ++i) {
      if ((i & distance) != 0) continue;
      const simd::Halfwords change = ((rows[i] >> distance) ^ rows[i + distance]) & kLowBits[level];
      rows[i + distance] ^= change;
      rows[i] ^= change << distance;
    }
  }
}

// `reconstruct_coefficient` for a job that `fits_halfwords`, with two columns of a stripe in each 16-bit lane.
class ShortReconstructor {
 public:
  // With up to this many masks, which is usual at low bit rates, a sample's bits are an index into a table.
  static constexpr uint32_t kMaxTableMasks = 4;

  HWY_INLINE ShortReconstructor(const BlockJob& job, const BitPlaneMasks& masks)
      : mask_count_(get_mask_count(job)),
        mask_bytes_(masks.mask_stride * 2),
        shift_(job.bit_planes - job.zero_bit_planes - get_coded_plane_count(job) + job.fraction_bits),
        unrefined_limit_(job.pass_count % 3 == 2 ? 3 : 0xFFFF),
        factor_(shift_ == 0 ? 1 : 1U << (shift_ - 1)) {
    alignas(16) static constexpr uint8_t kIndices[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const simd::Octets indices = simd::load_octet_table(kIndices);
    table_ = pack_octets(convert_bits(simd::unpack_first(indices, 0)), convert_bits(simd::unpack_second(indices, 0)));
  }

  // `columns` receives the four rows of the even columns, and then those of the odd ones.
  HWY_INLINE void reconstruct_columns(const uint8_t* bytes, simd::Halfwords (&columns)[8]) const {
    if (mask_count_ <= kMaxTableMasks) {
      simd::Halfwords rows[kMaxTableMasks];
      load_bits(bytes, rows);
      SUBBAND_UNROLL
      for (int i = 0; i < 8; ++i) {
        const auto indices = simd::bit_cast<uint8_t>((rows[i % 4] << (i < 4 ? 8 : 4)) & 0xF00);
        columns[i] = as_unsigned(simd::bit_cast<int16_t>(lookup_octets(table_, indices)) >> 8) * factor_;
      }
    } else {
      load_bits(bytes, columns);
      SUBBAND_UNROLL
      for (simd::Halfwords& column : columns) column = convert_bits(column) * factor_;
    }
  }

 private:
  template <int kSize>
  HWY_INLINE void load_bits(const uint8_t* bytes, simd::Halfwords (&rows)[kSize]) const {
    SUBBAND_UNROLL
    for (simd::Halfwords& row : rows) row = 0;
    SUBBAND_UNROLL
    for (uint32_t mask = 0; mask < (kSize == 8 ? 16 : kSize); ++mask) {
      if (mask >= mask_count_) break;
      rows[mask % kSize] |= load<simd::Halfwords>(bytes + (mask * mask_bytes_)) << (mask & 8);
    }
    transpose_bits(rows);
  }

  // Returns the coefficient in units of `factor_`.
  [[nodiscard]] HWY_INLINE simd::Halfwords convert_bits(simd::Halfwords bits) const {
    const simd::Halfwords doubled = (bits | min(bits, 1)) + min(subtract_saturated(bits, unrefined_limit_), 1);
    const simd::Halfwords is_negative = broadcast_sign(bits << 15);
    return ((doubled >> (shift_ == 0 ? 1 : 0)) ^ is_negative) - is_negative;
  }

  uint32_t mask_count_;
  size_t mask_bytes_;
  uint32_t shift_;
  simd::Halfwords unrefined_limit_;
  simd::Halfwords factor_;
  simd::Octets table_;
};

// `store_columns` for 16-bit lanes.
HWY_INLINE void store_short_columns(simd::Halfwords even, simd::Halfwords odd, bool is_int16, std::byte* row, size_t x,
                                    size_t column_count) {
  // Each 32-bit lane then has two adjacent columns.
  interleave_halfwords(even, odd);
  SUBBAND_UNROLL
  for (size_t first = 0; first < 2 * kLaneCount<simd::Halfwords>; first += kLaneCount<simd::Halfwords>) {
    if (first >= column_count) return;
    const auto pairs = simd::bit_cast<int32_t>(first == 0 ? even : odd);
    if (is_int16) {
      store_partial(pairs, row + (2 * (x + first)), 2 * (column_count - first));
    } else {
      store_interleaved((pairs << 16) >> 16, pairs >> 16, row + (4 * (x + first)), 4 * (column_count - first));
    }
  }
}

// `write_coefficients` for a job that `fits_halfwords`, with twice as many lanes.
HWY_NOINLINE inline void write_short_coefficients(const BlockTask& block, BitPlaneMasks masks) {
  constexpr uint32_t kColumnStep = 2 * kLaneCount<simd::Halfwords>;
  const BlockJob job = *block.job;
  const bool is_int16 = block.plane->coefficient_type == CoefficientType::int16;
  const ShortReconstructor reconstructor(job, masks);
  for_each_stripe_part(
      *block.plane, job, masks, kColumnStep,
      [&](std::byte* const* destination, uint32_t x, const uint8_t* bytes) __attribute__((always_inline)) {
        simd::Halfwords columns[8];
        reconstructor.reconstruct_columns(bytes, columns);
        const auto store_rows = [&](bool has_int16, size_t column_count) __attribute__((always_inline)) {
          SUBBAND_UNROLL
          for (int row = 3; row >= 0; --row)
            store_short_columns(columns[row], columns[4 + row], has_int16, destination[row], x, column_count);
        };
        // Constant arguments remove all branches from the usual case.
        is_int16&& x + kColumnStep <= job.width ? store_rows(true, kColumnStep) : store_rows(is_int16, job.width - x);
      });
}

#endif  // SUBBAND_VECTORS

// Writes the coefficients of `block`, or zeros if a segmentation symbol was wrong.
inline void finish_block(BlockTask& block, BitPlaneMasks masks, bool has_segmentation_error) {
  const CoefficientType coefficient_type = block.plane->coefficient_type;
  block.error = has_segmentation_error ? BlockError::segmentation_symbol : BlockError::none;
  if (has_segmentation_error) {
    clear_block(*block.plane, *block.job);
  } else if (needs_64_bit_words(block.job->bit_planes) || coefficient_type == CoefficientType::int64) {
    write_coefficients<uint64_t>(block, masks);
#if SUBBAND_VECTORS
  } else if (fits_halfwords(*block.job) && coefficient_type != CoefficientType::float32) {
    write_short_coefficients(block, masks);
#endif
  } else {
    write_coefficients<Lanes<uint32_t>>(block, masks);
  }
}

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
