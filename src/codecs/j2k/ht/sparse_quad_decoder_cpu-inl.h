// Produces the records of QuadDecoder for a single code-block, in time proportional to its coded quads. It skips each
// run of AZC quads with zero MEL symbols in one step, which lanes that advance together cannot do.
#if defined(SUBBAND_J2K_HT_SPARSE_QUAD_DECODER_CPU_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_HT_SPARSE_QUAD_DECODER_CPU_INL_H
#undef SUBBAND_J2K_HT_SPARSE_QUAD_DECODER_CPU_INL_H
#else
#define SUBBAND_J2K_HT_SPARSE_QUAD_DECODER_CPU_INL_H
#endif

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "base/portable.h"
#include "simd/vector-inl.h"

#include "codecs/j2k/ht/decode.h"
#include "codecs/j2k/ht/mel_table.h"
#include "codecs/j2k/ht/mel_vlc_streams-inl.h"
#include "codecs/j2k/ht/tables.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

// Decodes the MEL bit-stream with one table lookup for each run (T.814 7.1.3 and 7.3.3).
class MelRunReader {
 public:
  // An empty queue. A queue has the next symbol in its lowest bit, and a 1 above its last symbol.
  static constexpr uint64_t kEmptyQueue = 1;

  HWY_INLINE MelRunReader(const uint8_t* suffix, size_t length) : next_(suffix), last_(suffix + length - 2) {}

  // Returns `queue` with at least 32 symbols.
  HWY_INLINE uint64_t refill(uint64_t queue) {
    uint32_t count = 63 - std::countl_zero(queue);
    if (count >= 32) return queue;
    queue ^= uint64_t{1} << count;
    uint64_t bits = bits_;
    size_t state = state_;
    while (count < 32) {
      if (HWY_UNLIKELY(bit_count_ < ht::kMelIndexBits)) bits = read_bytes(bits);
      const ht::MelRun run = ht::kMelRuns[state][bits >> (64 - ht::kMelIndexBits)];
      bits <<= run.code_length;
      bit_count_ -= run.code_length;
      state = run.next_state;
      count += run.symbol_count;
      queue |= uint64_t{run.last_symbol} << (count - 1);
    }
    bits_ = bits;
    state_ = state;
    return queue | (uint64_t{1} << count);
  }

 private:
  HWY_INLINE uint64_t read_bytes(uint64_t bits) {
    for (int i = 0; i < 7; ++i) {
      // The 12 bits of Scup, and all bits after them, read as ones.
      const uint64_t byte = next_ < last_ ? *next_ : (next_ == last_ ? *next_ | 0x0F : 0xFF);
      next_ += next_ <= last_ ? 1 : 0;
      bits |= (byte << (64 - byte_width_)) >> bit_count_;
      bit_count_ += byte_width_;
      byte_width_ = byte == 0xFF ? 7 : 8;
    }
    return bits;
  }

  const uint8_t* next_;
  const uint8_t* last_;
  // The next bit is the most significant.
  uint64_t bits_ = 0;
  size_t bit_count_ = 0;
  size_t byte_width_ = 8;
  size_t state_ = 0;
};

class SparseQuadDecoder {
 public:
  // `suffix_length` is the code-block's valid Scup.
  HWY_INLINE SparseQuadDecoder(const BlockJob& job, size_t suffix_length, const ht::VlcTables& tables)
      : tables_(tables), job_(job), mel_(job.data + job.cleanup_length - suffix_length, suffix_length) {
    unstuff_vlc(job.data + job.cleanup_length - suffix_length, suffix_length);
  }

  // Writes one word for each quad pair. Returns false if the VLC bit-stream is overrun.
  HWY_INLINE bool decode(uint32_t* records) {
    const size_t pair_columns = ht::get_pair_columns(job_);
    std::memset(records, 0, sizeof(uint32_t) * pair_columns * ht::get_quad_rows(job_));
    decode_row<true>(records);
    for (size_t row = 1; row < ht::get_quad_rows(job_); ++row) decode_row<false>(records + (row * pair_columns));
    return vlc_position_ <= vlc_bit_count_;
  }

 private:
  // A span is 64 samples wide, so its significance fits in one word.
  static constexpr size_t kSpanQuads = 32;
  // A span reads fewer bytes than this.
  static constexpr size_t kVlcPadding = 96;

  // Reverses and unstuffs the suffix from its second-to-last byte, as VlcReader does.
  HWY_INLINE void unstuff_vlc(const uint8_t* suffix, size_t length) {
    size_t bit_count = 0;
    uint64_t pending = 0;
    uint32_t last_byte = 0x90;
    uint32_t scup_nibble = 0x0F;
    for (size_t remaining = length - 1; remaining > 0;) {
      const size_t byte_count = min<size_t>(remaining, 4);
      remaining -= byte_count;
      uint32_t bits = 0;
      if (byte_count == 4) {
        std::memcpy(&bits, suffix + remaining, 4);
        bits = reverse_bytes(bits);
      } else {
        for (size_t i = 0; i < byte_count; ++i) bits = (bits << 8) | suffix[i];
      }
      bits |= std::exchange(scup_nibble, 0);
      const uint32_t previous_bytes = (bits << 8) | std::exchange(last_byte, bits >> 24);
      const size_t count =
          remove_stuffing(bits, find_seven_ones(bits) & ~bits & find_above_8f(previous_bytes)) - (8 * (4 - byte_count));
      const size_t fill = bit_count % 8;
      pending |= uint64_t{bits} << fill;
      std::memcpy(vlc_ + (bit_count / 8), &pending, 8);
      pending >>= (fill + count) & ~size_t{7};
      bit_count += count;
    }
    std::memset(vlc_ + (bit_count / 8) + 1, 0, kVlcPadding);
    vlc_bit_count_ = bit_count;
  }

  template <bool kInitialRow>
  HWY_INLINE void decode_row(uint32_t* records) {
    const size_t columns = ht::get_quad_columns(job_);
    uint64_t left_above = 0;
    uint32_t previous = 0;
    for (size_t start = 0, span = 0; start < columns; start += kSpanQuads, ++span) {
      // Each quad has two bits, as in QuadDecoder.
      const uint64_t above = bottom_significance_[span];
      const uint64_t context = above | (((above << 1) | (left_above >> 63)) & 0x5555555555555555) |
                               (((above >> 1) | (bottom_significance_[span + 1] << 63)) & 0xAAAAAAAAAAAAAAAA);
      left_above = above;
      bottom_significance_[span] =
          decode_span<kInitialRow>(context, min(columns - start, kSpanQuads), previous, records + (start / 2));
    }
  }

  // Returns the significance of the span's bottom samples. `previous` is the table entry of the quad to the left.
  template <bool kInitialRow>
  HWY_INLINE uint64_t decode_span(uint64_t above_context, size_t quad_count, uint32_t& previous, uint32_t* records) {
    size_t position = min(vlc_position_, vlc_bit_count_ + 1);
    uint64_t symbols = symbols_;
    if constexpr (!kInitialRow) symbols = mel_.refill(symbols);
    uint64_t bottom = 0;
    for (size_t column = 0;; column += 2, above_context >>= 4) {
      if constexpr (kInitialRow) symbols = mel_.refill(symbols);
      const size_t zero_context_count =
          std::countr_zero(above_context | ((previous & ht::kContextBits) != 0 ? 1 : 0)) / 2;
      const size_t skipped =
          min(min<size_t>(zero_context_count, std::countr_zero(symbols)), quad_count - column) & ~size_t{1};
      symbols >>= skipped;
      column += skipped;
      if (column >= quad_count) break;
      above_context >>= 2 * skipped;
      if constexpr (kInitialRow) symbols = mel_.refill(symbols);

      uint64_t bits = 0;
      std::memcpy(&bits, vlc_ + (position / 8), 8);
      bits >>= position % 8;
      const uint32_t first = decode_quad<kInitialRow>(bits, symbols, above_context, previous);
      previous =
          HWY_LIKELY(column + 1 < quad_count) ? decode_quad<kInitialRow>(bits, symbols, above_context >> 2, first) : 0;
      records[column / 2] = decode_residuals<kInitialRow>(bits, symbols, first, previous, position);
      bottom |= uint64_t{((first >> ht::kBottomShift) & 3U) | ((previous >> (ht::kBottomShift - 2)) & 12U)}
                << (2 * column);
      if (HWY_UNLIKELY(column + 1 >= quad_count)) break;
    }
    symbols_ = symbols;
    vlc_position_ = position;
    return bottom;
  }

  // Returns the quad's table entry, and removes its CxtVLC codeword from `bits`.
  template <bool kInitialRow>
  HWY_INLINE uint32_t decode_quad(uint64_t& bits, uint64_t& symbols, uint64_t above_context, uint32_t previous) const {
    const size_t context = ((above_context & 3) << ht::kContextShift) | (previous & ht::kContextBits);
    const uint32_t coded = (kInitialRow ? tables_.initial_row : tables_.non_initial_rows)[context | (bits & 127)];
    const size_t is_azc = context == 0 ? 1 : 0;
    // A mask keeps the compiler from using a branch, which would be unpredictable.
    const uint32_t entry = coded & static_cast<uint32_t>((is_azc & ~symbols) - 1);
    symbols >>= is_azc;
    bits >>= entry & ht::kLengthBits;
    return entry;
  }

  // Returns the records of a quad pair, and advances `position` past all its VLC bits.
  template <bool kInitialRow>
  HWY_INLINE uint32_t decode_residuals(uint64_t bits, uint64_t& symbols, uint32_t first, uint32_t second,
                                       size_t& position) const {
    uint32_t mode = (first & ht::kHasResidual) | ((second & ht::kHasResidual) << 1);
    if (kInitialRow && mode == 3U << ht::kModeShift) {
      mode = (symbols % 2 != 0 ? ht::kBothLargeMode : ht::kBothSmallMode) << ht::kModeShift;
      symbols >>= 1;
    }
    const uint32_t entry = tables_.residuals[mode | (bits & 63)];
    position += (first + second + entry) & ht::kTotalLengthBits;
    uint32_t records = (entry & ht::kPrefixValueBits) | (first >> ht::kStatesShift) | (second & 0xFF0000U);
    if (HWY_LIKELY((entry & (63U << ht::kFirstSuffixShift)) == 0)) return records;

    bits >>= (entry >> ht::kPrefixLengthShift) & 7U;
    const auto read_bits = [&](uint32_t count) SUBBAND_LAMBDA {
      return static_cast<uint32_t>(std::exchange(bits, bits >> count)) & ~(~0U << count);
    };
    const uint32_t first_suffix = read_bits((entry >> ht::kFirstSuffixShift) & 7U);
    const uint32_t suffixes[2] = {first_suffix, read_bits((entry >> ht::kSecondSuffixShift) & 7U)};
    SUBBAND_UNROLL
    for (int i = 0; i < 2; ++i) {
      // A suffix of 28 or more has a four-bit extension.
      const uint32_t extension_length = suffixes[i] > 27 ? 4 : 0;
      position += extension_length;
      records += (suffixes[i] + (4 * read_bits(extension_length))) << ((16 * i) + ht::kResidualShift);
    }
    return records;
  }

  const ht::VlcTables& tables_;
  const BlockJob& job_;
  MelRunReader mel_;
  uint64_t symbols_ = MelRunReader::kEmptyQueue;
  // The stream starts above the four bits of Scup.
  size_t vlc_position_ = 4;
  size_t vlc_bit_count_;
  // One bit for each sample of the previous quad row's bottom line, followed by a word of zeros.
  uint64_t bottom_significance_[(512 / kSpanQuads) + 1] = {};
  uint8_t vlc_[4080 + kVlcPadding];
};

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
