// Decodes MagSgn in 8-bit and 16-bit lanes, in about half the instructions of MagSgnDecoder. It requires coefficients
// that fit 16 bits, as nearly all of them do, even in 16-bit images.
//
// Each 128-bit block of a vector has four quads, with one byte for each sample. A prefix sum over those bytes gives the
// bit position at which each sample ends. Byte shuffles then fetch the 16 stream bits that end in that byte, and two
// multiplications act as the per-lane shifts that AVX2 lacks for 16-bit lanes:
//
//   fetched       ..vvvvv.........     v: the sample's MagSgn bits
//   aligned       vvvvv.........00     the low half of fetched * 2^(-end mod 8)
//   value         00000000000vvvvv     the high half of aligned * 2^length
//
// `aligned` has at least nine valid bits. For larger exponent bounds, a third byte fills its low bits.
#if defined(SUBBAND_J2K_HT_MAGSGN_PACKED_CPU_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_HT_MAGSGN_PACKED_CPU_INL_H
#undef SUBBAND_J2K_HT_MAGSGN_PACKED_CPU_INL_H
#else
#define SUBBAND_J2K_HT_MAGSGN_PACKED_CPU_INL_H
#endif

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/portable.h"
#include "simd/vector-inl.h"

#include "codecs/j2k/block_rows-inl.h"
#include "codecs/j2k/ht/decode.h"
#include "codecs/j2k/ht/magsgn_cpu-inl.h"
#include "codecs/j2k/ht/tables.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

#if SUBBAND_VECTORS
class PackedMagSgnDecoder {
 public:
  // A row has at most 64 quad pairs, so that a word has a bit for each.
  static constexpr size_t kMaxWidth = 256;

  // The code-block must have only a cleanup pass and no ROI shift.
  HWY_INLINE PackedMagSgnDecoder(const BlockJob& job, const MagSgnBuffer& magsgn)
      : shift_(min(job.bit_planes + job.fraction_bits - 1 - job.zero_bit_planes, kMaxBound)),
        multiplier_(static_cast<uint16_t>(1U << shift_)),
        midpoint_(multiplier_ + (multiplier_ >> 1)),
        job_(job),
        stream_(reinterpret_cast<const uint8_t*>(magsgn.get_words())),
        bit_count_(magsgn.get_bit_count()) {}

  // Returns false, with unspecified coefficients, if an exponent bound is too large or the code-block may be corrupt.
  // kIsNarrow is whether the plane is `int16`; otherwise it must be `int32` or `float32`.
  // Unless kWidth is 0, it is the code-block's width, and a multiple of a vector's. Unless `skipped_rows`
  // is null, rows of zeros may be left unwritten, and on success it receives their mask.
  template <bool kIsNarrow, size_t kWidth>
  HWY_INLINE bool try_decode(const uint32_t* records, size_t record_stride, const PlaneView& plane,
                             uint64_t* skipped_rows) {
    const size_t width = kWidth != 0 ? kWidth : job_.width;
    const size_t columns = (width + 1) / 2;
    const CoefficientType coefficient_type = plane.coefficient_type;
    // Up to this bound, no magnitude can exceed 15 bits or the declared bit-planes.
    const Ints bound_limit = min(kMaxBound - shift_, job_.zero_bit_planes + 1);
    const uint32_t* const column_masks = &kColumnMasks[(kMaxWidth / 2) - columns];
    const uint64_t valid_pairs = ~uint64_t{0} >> (64 - ((columns + 1) / 2));
    const uint64_t all_vectors = find_vectors(valid_pairs);
    // This line buffer has the magnitudes minus 1 of the previous quad row's bottom samples, between zeros.
    alignas(Words) uint32_t line_buffer[(kMaxWidth / 2) + (2 * kQuads)];
    uint32_t* const above = line_buffer + kQuads;
    for (size_t i = 0; i < columns + (2 * kQuads); i += kQuads) store(Words(0U), line_buffer + i);
    QuadFields fields[kMaxWidth / 2 / kQuads];
    // A code-block of this width has at most 64 rows.
    const bool skips_rows = kWidth >= 64 && skipped_rows != nullptr;
    uint64_t zero_rows = 0;
    BlockRowCursor rows(plane, job_);
    const size_t row_bytes = width * (kIsNarrow ? 2 : 4);
    for (int remaining_rows = job_.height; remaining_rows > 0; remaining_rows -= 2, records += record_stride) {
      std::byte* const top = rows.next_row();
      // With an odd height, the padding row aliases the last row. It is written first, so the valid row overwrites it.
      std::byte* const bottom = remaining_rows > 1 ? rows.next_row() : top;
      const uint64_t coded_vectors = find_vectors(find_significant_pairs<kWidth != 0>(records, columns) & valid_pairs);
      if (skips_rows && coded_vectors == 0) {
        zero_rows |= uint64_t{3} << (job_.height - remaining_rows);
        for_each_step<kWidth != 0>(columns, kQuads,
                                   [&](size_t column) SUBBAND_LAMBDA { store(Words(0U), above + column); });
        continue;
      }
      // The next code-block usually lies to the right, and the hardware prefetcher does not follow a long stride.
      for_each_step<kWidth != 0>(row_bytes, ArenaScope::kAlignment, [&](size_t offset) SUBBAND_LAMBDA {
        __builtin_prefetch(top + row_bytes + offset, 1);
        __builtin_prefetch(bottom + row_bytes + offset, 1);
      });
      const auto write_samples = [&](Shorts samples, std::byte* row, size_t column) SUBBAND_LAMBDA {
        if constexpr (kIsNarrow) {
          store_partial(samples, row + (4 * column), kWidth != 0 ? sizeof samples : (2 * width) - (4 * column));
        } else {
          const Ints pairs = simd::bit_cast<int32_t>(samples);
          store_columns(as_unsigned((pairs << 16) >> 16), as_unsigned(pairs >> 16), coefficient_type, row, 2 * column,
                        width);
        }
      };
      const auto write_vector = [&](size_t column, Shorts top_samples, Shorts bottom_samples) SUBBAND_LAMBDA {
        write_samples(bottom_samples, bottom, column);
        write_samples(top_samples, top, column);
      };
      // Two loops keep the dependency chains short enough for the processor to overlap their iterations.
      Ints max_bound = 0;
      QuadFields* next_fields = fields;
      for (uint64_t remaining = coded_vectors; remaining != 0; remaining &= remaining - 1) {
        const size_t column = 2 * static_cast<size_t>(std::countr_zero(remaining));
        Words record = load<Words>(reinterpret_cast<const uint16_t*>(records) + column);
        if (kWidth == 0) record &= load<Words>(column_masks + column);
        const Ints bound = compute_bounds(record, above + column);
        max_bound = max(max_bound, bound);
        locate_fields(record, bound, *next_fields++);
      }
      if (any(max_bound > bound_limit)) return false;
      const bool has_long_fields = any(max_bound > kMaxShortBound);
      if (coded_vectors != all_vectors) {
        for_each_step<kWidth != 0>(columns, kQuads, [&](size_t column) SUBBAND_LAMBDA {
          store(Words(0U), above + column);
          write_vector(column, uint16_t{0}, uint16_t{0});
        });
      }
      next_fields = fields;
      for (uint64_t remaining = coded_vectors; remaining != 0; remaining &= remaining - 1) {
        const size_t column = 2 * static_cast<size_t>(std::countr_zero(remaining));
        Shorts values[2];
        Shorts states[2];
        read_values(*next_fields++, has_long_fields, values, states);
        store(simd::bit_cast<uint32_t>(values[1] >> 1), above + column);
        write_vector(column, reconstruct_coefficients(values[0], states[0]),
                     reconstruct_coefficients(values[1], states[1]));
      }
    }
    if (position_ > bit_count_) return false;
    if (skips_rows) *skipped_rows = zero_rows;
    return true;
  }

 private:
  using Bytes = Lanes<uint8_t>;
  using Shorts = Lanes<uint16_t>;
  using Ints = Lanes<int32_t>;
  using ByteTable = std::array<uint8_t, 16>;

  static constexpr int kMaxShortBound = 9;
  // With this bound, the end positions of a block still fit in bytes.
  static constexpr int kMaxBound = 15;
  static constexpr size_t kQuads = kLaneCount<Words>;
  static constexpr size_t kBlocks = kQuads / 4;
  // A shuffle index that yields zero.
  static constexpr uint8_t kZero = 0x80;

  static constexpr auto kColumnMasks = [] {
    std::array<uint32_t, (kMaxWidth / 2) + kQuads> masks{};
    for (size_t i = 0; i < kMaxWidth / 2; ++i) masks[i] = ~0U;
    return masks;
  }();

  // In each 128-bit block, `lengths` and `ends` have the eight top samples and then the eight bottom ones.
  struct alignas(Bytes) QuadFields {
    // The low byte of each quad's record, four times.
    uint8_t states[sizeof(Bytes)];
    uint8_t lengths[sizeof(Bytes)];
    // In bits from the start of the block's first sample.
    uint8_t ends[sizeof(Bytes)];
  };

  // Calls `visit` with each multiple of `step` below `end`. kUnrolls is for an `end` that is a constant.
  template <bool kUnrolls, class Visit>
  HWY_INLINE static void for_each_step(size_t end, size_t step, const Visit& visit) {
    if constexpr (kUnrolls) {
      SUBBAND_UNROLL
      for (size_t index = 0; index < end; index += step) visit(index);
    } else {
      for (size_t index = 0; index < end; index += step) visit(index);
    }
  }

  template <class T>
  HWY_INLINE static Bytes as_bytes(Lanes<T> vector) {
    return simd::bit_cast<uint8_t>(vector);
  }
  HWY_INLINE static Bytes load_table(const ByteTable& table) {
    return Bytes(simd::hn::LoadDup128(simd::Tag<uint8_t>(), table.data()));
  }
  HWY_INLINE static Bytes shuffle_bytes(Bytes bytes, Bytes indices) {
    return Bytes(simd::hn::TableLookupBytesOr0(bytes.raw, indices.raw));
  }
  HWY_INLINE static Shorts multiply_high(Shorts a, Shorts b) { return Shorts(simd::hn::MulHigh(a.raw, b.raw)); }
  // Combines the lower or the upper eight bytes of each block of `low` and `high` into 16-bit lanes.
  HWY_INLINE static Shorts zip_bytes(Bytes low, Bytes high, bool is_upper) {
    const simd::Tag<uint8_t> tag;
    return simd::bit_cast<uint16_t>(Bytes(is_upper ? simd::hn::InterleaveUpper(tag, low.raw, high.raw)
                                                   : simd::hn::InterleaveLower(tag, low.raw, high.raw)));
  }
  // Loads each 128-bit block from its own address.
  template <size_t kCount = kBlocks>
  HWY_INLINE static auto load_blocks(const uint8_t* const* sources, size_t offset) {
    const simd::hn::FixedTag<uint8_t, 16 * kCount> tag;
    if constexpr (kCount == 1) {
      return simd::hn::LoadU(tag, sources[0] + offset);
    } else {
      return simd::hn::Combine(tag, load_blocks<kCount / 2>(sources + (kCount / 2), offset),
                               load_blocks<kCount / 2>(sources, offset));
    }
  }

  // Returns a bit for each quad pair with a significant sample. The bits past `columns` are unspecified.
  template <bool kUnrolls>
  HWY_INLINE static uint64_t find_significant_pairs(const uint32_t* records, size_t columns) {
    uint64_t zero_pairs = 0;
    for_each_step<kUnrolls>((columns + 1) / 2, kQuads, [&](size_t pair) SUBBAND_LAMBDA {
      uint8_t bytes[8] = {};
      simd::hn::StoreMaskBits(simd::Tag<uint32_t>(), (load<Words>(records + pair) == 0U).raw, bytes);
      zero_pairs |= uint64_t{bytes[0] + (kQuads > 8 ? 256U * bytes[1] : 0)} << pair;
    });
    return ~zero_pairs;
  }

  // Returns the bit of the first pair of each vector that has one of `pairs`.
  HWY_INLINE static uint64_t find_vectors(uint64_t pairs) {
    SUBBAND_UNROLL
    for (size_t distance = 1; distance < kQuads / 2; distance *= 2) pairs |= pairs >> distance;
    return pairs & (~uint64_t{0} / ((1U << (kQuads / 2)) - 1));
  }

  // Returns the exponent bound of each quad (T.814 7.3.7).
  HWY_INLINE static Ints compute_bounds(Words record, const uint32_t* above) {
    // Unaligned loads would have to wait until the previous row's stores, and all before them, have reached the cache.
    const Words center = load<Words>(above);
    const Words high_halves = center | slide_lanes_up(load<Words>(above - kQuads), center);
    const Words low_halves = center | slide_lanes_down(center, load<Words>(above + kQuads));
    const Words rho = (record | (record >> 4)) & 15U;
    const Words all_neighbors = (high_halves | (low_halves << 16)) >> 16;
    const Words neighbors = Words(simd::hn::IfThenZeroElse(((rho & (rho - 1U)) == 0U).raw, all_neighbors.raw)) | 1U;
    // The bit width of `neighbors` is its biased exponent as a float, less 126.
    return (float_to_bits(to_float(as_signed(neighbors))) >> 23) + (as_signed(record >> ht::kResidualShift) - 126);
  }

  HWY_INLINE static void locate_fields(Words record, Ints bound, QuadFields& fields) {
    alignas(16) static constexpr ByteTable kLowBytes = {0, 0, 0, 0, 4, 4, 4, 4, 8, 8, 8, 8, 12, 12, 12, 12};
    alignas(16) static constexpr ByteTable kPreviousQuad = {kZero, kZero, kZero, kZero, 3,  3,  3,  3,
                                                            kZero, kZero, kZero, kZero, 11, 11, 11, 11};
    alignas(16) static constexpr ByteTable kPreviousPair = {kZero, kZero, kZero, kZero, kZero, kZero, kZero, kZero,
                                                            7,     7,     7,     7,     7,     7,     7,     7};
    alignas(16) static constexpr ByteTable kRasterOrder = {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
    const Bytes states = shuffle_bytes(as_bytes(record), load_table(kLowBytes));
    const Bytes bounds = shuffle_bytes(as_bytes(bound), load_table(kLowBytes));
    const Bytes known_bits = as_bytes(Words(0x80402010U));
    const auto is_insignificant = (states & as_bytes(Words(0x88442211U))) == uint8_t{0};
    const Bytes lengths = Bytes(simd::hn::IfThenZeroElse(is_insignificant.raw, bounds.raw)) +
                          Bytes(simd::hn::VecFromMask(simd::Tag<uint8_t>(), ((states & known_bits) == known_bits).raw));
    Bytes ends = as_bytes(simd::bit_cast<uint32_t>(lengths) * 0x01010101U);
    ends += shuffle_bytes(ends, load_table(kPreviousQuad));
    ends += shuffle_bytes(ends, load_table(kPreviousPair));
    store(states, fields.states);
    store(shuffle_bytes(lengths, load_table(kRasterOrder)), fields.lengths);
    store(shuffle_bytes(ends, load_table(kRasterOrder)), fields.ends);
  }

  // Sets the MagSgn values of the top [0] and the bottom [1] row, and their two state bits of the record.
  HWY_INLINE void read_values(const QuadFields& fields, bool has_long_fields, Shorts (&values)[2],
                              Shorts (&states)[2]) {
    alignas(16) static constexpr ByteTable kAlignments = {128, 64, 32, 16, 8, 4, 2, 1};
    alignas(16) static constexpr ByteTable kLowPowers = {1, 2, 4, 8, 16, 32, 64, 128};
    alignas(16) static constexpr ByteTable kHighPowers = {0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 4, 8, 16, 32, 64, 128};
    // The offset of a block's first bit in its byte, plus 7 to round end positions up to whole bytes.
    alignas(16) static constexpr auto kEndOffsets = [] {
      std::array<ByteTable, 8> offsets{};
      for (uint8_t i = 0; i < 8; ++i) offsets[i].fill(i + 7);
      return offsets;
    }();
    const uint8_t* windows[kBlocks];
    const uint8_t* end_offsets[kBlocks];
    size_t overflow_bits = 0;
    position_ = min(position_, bit_count_ + 1);
    SUBBAND_UNROLL
    for (size_t block = 0; block < kBlocks; ++block) {
      const size_t length = fields.ends[(16 * block) + 15];
      windows[block] = stream_ + (position_ / 8);
      end_offsets[block] = kEndOffsets[position_ % 8].data();
      position_ += length;
      overflow_bits |= length + 7;
    }
    const Bytes ends = load<Bytes>(fields.ends) + Bytes(load_blocks(end_offsets, 0));
    const Bytes byte_counts = as_bytes(simd::bit_cast<uint16_t>(ends) >> 3) & uint8_t{31};
    const Bytes window(load_blocks(windows, 0));
    // Returns the byte that is `distance` bytes before each rounded end position.
    const auto fetch_bytes = [&](uint8_t distance, bool has_two_windows) SUBBAND_LAMBDA {
      const Bytes indices = byte_counts - distance;
      const Bytes bytes = shuffle_bytes(window, indices);
      if (!has_two_windows) return bytes;
      return select(simd::bit_cast<int8_t>(indices) > int8_t{15},
                    shuffle_bytes(Bytes(load_blocks(windows, 16)), indices - uint8_t{16}), bytes);
    };
    const Bytes alignments = shuffle_bytes(load_table(kAlignments), ends & uint8_t{7});
    Shorts aligned[2];
    const auto align_fields = [&](bool is_general) SUBBAND_LAMBDA {
      const Bytes fetched[3] = {fetch_bytes(3, is_general), fetch_bytes(2, is_general), fetch_bytes(1, is_general)};
      SUBBAND_UNROLL
      for (int row = 0; row < 2; ++row) {
        const Shorts factors = zip_bytes(alignments, uint8_t{0}, row == 1);
        aligned[row] = zip_bytes(fetched[1], fetched[2], row == 1) * factors;
        if (is_general) aligned[row] |= multiply_high(zip_bytes(uint8_t{0}, fetched[0], row == 1), factors);
      }
    };
    HWY_LIKELY(overflow_bits < 128 && !has_long_fields) ? align_fields(false) : align_fields(true);
    const Bytes low_powers = shuffle_bytes(load_table(kLowPowers), load<Bytes>(fields.lengths));
    const Bytes high_powers = shuffle_bytes(load_table(kHighPowers), load<Bytes>(fields.lengths));
    SUBBAND_UNROLL
    for (int row = 0; row < 2; ++row) {
      const Shorts powers = zip_bytes(low_powers, high_powers, row == 1);
      const Shorts state_bits = simd::bit_cast<uint16_t>(Words(0x00440011U << row));
      states[row] = simd::bit_cast<uint16_t>(load<Bytes>(fields.states)) & state_bits;
      // A known top bit of 1 lies directly above the bits that were read.
      values[row] = multiply_high(aligned[row], powers) |
                    Shorts(simd::hn::IfThenElseZero((states[row] == state_bits).raw, powers.raw));
    }
  }

  // A MagSgn value is 2 * (magnitude - 1) + sign. `states` is nonzero for significant samples.
  [[nodiscard]] HWY_INLINE Shorts reconstruct_coefficients(Shorts values, Shorts states) const {
    const Shorts magnitudes = ((values >> 1) * multiplier_) + midpoint_;
#if HWY_TARGET == HWY_AVX2
    return Shorts(simd::Raw<uint16_t>{_mm256_sign_epi16(magnitudes.raw.raw, ((values << 15) | states).raw.raw)});
#else
    const Shorts coefficients = select(has_any(values, 1), uint16_t{0} - magnitudes, magnitudes);
    return Shorts(simd::hn::IfThenZeroElse((states == uint16_t{0}).raw, coefficients.raw));
#endif
  }

  int shift_;
  Shorts multiplier_;
  Shorts midpoint_;
  BlockJob job_;
  const uint8_t* stream_;
  size_t bit_count_;
  size_t position_ = 0;
};
#endif

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
