// Block-level entropy decoding: the bit reader, adaptive VLC, adaptive scan, run-level coding and flexbits (T.832
// 8.7.18 and 8.7.19).
#if defined(SUBBAND_JXR_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_JXR_BLOCKS_INL_H
#undef SUBBAND_JXR_BLOCKS_INL_H
#else
#define SUBBAND_JXR_BLOCKS_INL_H
#endif

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/portable.h"
#include "codecs/jxr/decode_job.h"
#include "codecs/jxr/lane_operations-inl.h"
#include "codecs/jxr/state.h"
#include "codecs/jxr/vlc_tables.h"
#include "pixels/jobs.h"
#include "simd/target-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::SUBBAND_TARGET_NAMESPACE {
namespace {

using namespace jxr;

// Loads eight big-endian bytes at `end + offset`, with zeros for those at or past `end`.
SUBBAND_HOST_NOINLINE uint64_t load_tail_bytes(const uint8_t* end, int64_t offset) {
  uint64_t bytes = 0;
  for (int64_t byte_offset = offset; byte_offset < offset + 8; ++byte_offset)
    bytes = (bytes << 8) | (byte_offset < 0 ? end[byte_offset] : 0U);
  return bytes;
}

// Reads past the end of the packet return unspecified bits. The caller detects that with `has_overrun`.
struct BitReader : BitState {
  // The minimum number of valid bits after `refill`.
  static constexpr uint32_t kMinBitsAfterRefill = kOnDevice ? 32 : 56;

  // On the device, `packet.data` must be 4-byte aligned.
  SUBBAND_INLINE static BitReader from_packet(const Packet& packet) {
    BitReader bits{{0, packet.data + packet.length, -static_cast<int64_t>(packet.length), 0, 0}};
    if constexpr (kOnDevice) bits.prefetch_word();
    return bits;
  }

  SUBBAND_INLINE void refill() {
    if constexpr (kOnDevice) {
      if (bit_count > 32) return;
      buffer |= uint64_t{reverse_bytes(prefetched_word)} << (32 - bit_count);
      bit_count += 32;
      offset += 4;
      prefetch_word();
    } else {
      uint64_t bytes = 0;
      if (offset <= -8) [[likely]] {
        std::memcpy(&bytes, end + offset, 8);
        bytes = __builtin_bswap64(bytes);
      } else {
        bytes = load_tail_bytes(end, offset);
      }
      buffer |= bytes >> bit_count;
      offset += (63 - bit_count) / 8;
      bit_count |= 56;
    }
  }

  [[nodiscard]] SUBBAND_INLINE uint32_t peek_word() const { return static_cast<uint32_t>(buffer >> 32); }

  SUBBAND_INLINE void skip(uint32_t length) {
    buffer <<= length;
    bit_count -= length;
  }

  // Reads up to 31 bits. Like `read_sign` and `decode`, it requires the caller to `refill`.
  SUBBAND_INLINE uint32_t read_buffered(uint32_t length) {
    const uint32_t value = peek_word() >> 1 >> (31 - length);
    skip(length);
    return value;
  }

  // Returns -1 for a negative sign, otherwise 0. If `is_present` is 0, it consumes no bit and returns 0.
  SUBBAND_INLINE int32_t read_sign(uint32_t is_present = 1) {
    const int32_t sign = (as_signed(peek_word()) >> 31) & -as_signed(is_present);
    skip(is_present);
    return sign;
  }

  template <size_t kSize>
  [[nodiscard]] SUBBAND_INLINE size_t peek() const {
    return buffer / (UINT64_MAX / kSize + 1);
  }

  SUBBAND_INLINE uint32_t consume_code(VlcEntry code, AdaptiveVlc& adaptive) {
    skip(code.length);
    adaptive.discriminant_previous += code.delta_previous;
    adaptive.discriminant_next += code.delta_next;
    return code.value;
  }

  template <size_t kSize>
  SUBBAND_INLINE VlcEntry decode(const VlcEntry (&table)[kSize]) {
    const VlcEntry code = table[peek<kSize>()];
    skip(code.length);
    return code;
  }

  template <size_t kSize>
  SUBBAND_INLINE uint32_t decode(const VlcEntry (&table)[kSize], AdaptiveVlc& adaptive) {
    return consume_code(table[peek<kSize>()], adaptive);
  }

  SUBBAND_INLINE uint32_t read(uint32_t length) {
    refill();
    return read_buffered(length);
  }

  [[nodiscard]] SUBBAND_INLINE static bool has_overrun(const BitState& bits) {
    return 8 * bits.offset > bits.bit_count;
  }

 private:
  SUBBAND_INLINE void prefetch_word() {
    if (offset < 0) prefetched_word = *reinterpret_cast<const uint32_t*>(end + offset);
  }
};

// `condition` must be 0 or 1. It depends on the bitstream, so a branch on the host would be unpredictable.
SUBBAND_INLINE uint32_t select_branchless(uint32_t condition, uint32_t if_true, uint32_t if_false) {
  if constexpr (kOnDevice) return condition != 0 ? if_true : if_false;
  return if_false ^ ((if_true ^ if_false) & (0 - condition));
}

template <class Int>
SUBBAND_INLINE Int apply_sign(Int magnitude, Int sign) {
  return (magnitude ^ sign) - sign;
}

// AdaptVLCTable1 and AdaptVLCTable2 (T.832 8.8.4.4 and 8.8.4.5). The table index needs no range check, because the
// first and last tables have zero deltas toward their missing neighbors.
SUBBAND_INLINE void adapt_vlc(AdaptiveVlc& adaptive) {
  if (adaptive.discriminant_previous < -8 || adaptive.discriminant_next > 8) {
    adaptive = {adaptive.discriminant_previous < -8 ? adaptive.table - 1 : adaptive.table + 1, 0, 0};
  } else {
    adaptive.discriminant_previous = min(adaptive.discriminant_previous, 64);
    adaptive.discriminant_next = max(adaptive.discriminant_next, -64);
  }
}

SUBBAND_INLINE void adapt_vlc(BlockVlcs& codes) {
  for (int i = 0; i < 2; ++i) {
    adapt_vlc(codes.first_index[i]);
    adapt_vlc(codes.index[i][0]);
    adapt_vlc(codes.index[i][1]);
    adapt_vlc(codes.level[i]);
  }
}

SUBBAND_INLINE void reset_totals(AdaptiveScan& scan) {
  scan.entries[0] = UINT32_MAX;
  for (uint32_t i = 1; i < 16; ++i) scan.entries[i] = (16 * (34 - (2 * i))) + (scan.entries[i] % 16);
}

// Returns the index in the block of the coefficient at scan `position`. The entry swaps with its predecessor if its
// total is now larger (T.832 8.11.6).
SUBBAND_INLINE uint32_t advance_scan(AdaptiveScan& scan, uint32_t position) {
  const uint32_t entry = scan.entries[position] + 16;
  const uint32_t previous_entry = scan.entries[position - 1];
  const uint32_t first = select_branchless(entry > (previous_entry | 15) ? 1 : 0, entry, previous_entry);
  scan.entries[position - 1] = first;
  scan.entries[position] = entry ^ previous_entry ^ first;
  return entry % 16;
}

// Returns the offset in `VlcTables::level` of the adaptive table if `is_large` is 1, and otherwise of the table that
// decodes level 1 from no bits.
SUBBAND_INLINE uint32_t get_level_table_offset(const AdaptiveVlc& adaptive, uint32_t is_large) {
  return kLevelTableSize * select_branchless(is_large, adaptive.table, kLevelOneTable);
}

// DECODE_ABS_LEVEL (T.832 8.7.13). The escape path refills the buffer, so the caller's bit budget is unaffected.
SUBBAND_INLINE int32_t decode_level(BitReader& bits, const VlcTables& codes, AdaptiveVlc& adaptive, size_t row) {
  uint32_t level =
      bits.consume_code(reinterpret_cast<const VlcEntry*>(codes.level)[row + bits.peek<kLevelTableSize>()], adaptive);
  if (level == kEscape) [[unlikely]] {
    uint32_t length = 4 + bits.read(4);
    if (length == 19) length += bits.read_buffered(2);
    if (length == 22) length += bits.read_buffered(3);
    level = 2 + (1U << length) + bits.read(length);
    bits.refill();
  }
  return as_signed(level);
}

// DECODE_BLOCK (T.832 8.7.18.5), starting at scan `position`. Calls `store_level` for each nonzero coefficient and
// returns their count. If a run leaves the block, it sets `status` and returns 0.
template <class StoreLevel>
SUBBAND_INLINE uint32_t decode_levels(BitReader& bits, const VlcTables& codes, BlockVlcs& adaptive, uint32_t is_chroma,
                                      uint32_t position, TileError& status, const StoreLevel& store_level) {
  const auto get_run_table = [&](uint32_t is_present) -> const auto& {
    return codes.run[(15 - position) & 15 & (0 - is_present)];
  };
  bits.refill();
  AdaptiveVlc& first = adaptive.first_index[is_chroma];
  const uint32_t first_index = bits.decode(codes.first_index[first.table], first);
  // `continuation` is 0 if this level is the last, 1 if another follows immediately, and 2 if another follows after a
  // run.
  uint32_t continuation = first_index >> 2;
  uint32_t context = first_index & continuation & 1;
  int32_t sign = bits.read_sign();
  int32_t level = decode_level(bits, codes, adaptive.level[context],
                               get_level_table_offset(adaptive.level[context], (first_index >> 1) & 1));
  position += bits.decode(get_run_table(~first_index & 1)).value;
  for (uint32_t count = 1; position < 16; ++count) {
    store_level(position, apply_sign(level, sign));
    if (continuation == 0) return count;
    ++position;
    const VlcEntry run = get_run_table(continuation >> 1)[bits.peek<128>()];
    bits.refill();
    bits.skip(run.length);
    position += run.value;
    // The table lookups form a dependency chain, so the level table offset for each index symbol is computed before the
    // symbol is known. `rows` packs the 16-bit offsets for symbols 0 to 3, and symbols 4 and 5 reuse the first two.
    const uint64_t rows = (0x100000001 * kLevelOneTable * kLevelTableSize) +
                          (uint64_t{kLevelTableSize} * adaptive.level[0].table << 16) +
                          (uint64_t{kLevelTableSize} * adaptive.level[context].table << 48);
    AdaptiveVlc& code = adaptive.index[is_chroma][context];
    const uint32_t index = position < 14 ? bits.decode(codes.index[code.table], code)
                                         : bits.decode(codes.index[kIndexBTable + (position & 1)]).value;
    continuation = (index / 32) % 4;
    context &= continuation;
    sign = -as_signed(index / 128);
    level = decode_level(bits, codes, adaptive.level[context], static_cast<uint16_t>(rows >> (index % 64)));
  }
  status = TileError::syntax;
  return 0;
}

// This function is not inlined on the host, because the loop in `decode_levels` needs all registers.
template <class StoreLevel>
SUBBAND_HOST_NOINLINE uint32_t decode_block(BitReader& reader, const VlcTables& codes, BlockVlcs& adaptive,
                                            uint32_t is_chroma, uint32_t position, TileError& status,
                                            const StoreLevel store_level) {
  BitReader bits = reader;
  const uint32_t count = decode_levels(bits, codes, adaptive, is_chroma, position, status, store_level);
  reader = bits;
  return count;
}

// Flexbit fields and LP refinement bits are coded in transposed order.
SUBBAND_INLINE constexpr uint32_t transpose_index(uint32_t index) { return (index % 4 * 4) + (index / 4); }

// Skips a field of `length` bits, and its sign bit if `level` is 0 and the field is not. Returns the 32 bits that start
// with the field. Only this step is serial: `apply_flexbits` is vectorized.
SUBBAND_INLINE uint32_t read_flexbit_field(BitReader& bits, uint32_t length, int32_t level) {
  const uint32_t field = bits.peek_word();
  bits.skip(length + (field > select_branchless(level == 0 ? 1 : 0, UINT32_MAX >> length, UINT32_MAX) ? 1 : 0));
  return field;
}

// BLOCK_FLEXBITS (T.832 8.7.19.2).
SUBBAND_INLINE void read_flexbit_fields(BitReader& bits, uint32_t length, const int32_t* levels, uint32_t* fields) {
  const bool is_long = 8 * (length + 1) > BitReader::kMinBitsAfterRefill;
  SUBBAND_UNROLL
  for (uint32_t i = 0; i < 15; ++i) {
    if (i % 8 == 0 || (is_long && i % 8 % (BitReader::kMinBitsAfterRefill / 16) == 0)) bits.refill();
    fields[transpose_index(i + 1)] = read_flexbit_field(bits, length, levels[transpose_index(i + 1)]);
  }
}

// Combines `level` and its `field` from `read_flexbit_field` into a coefficient. `length` must not be 0.
template <class Int, class Word>
SUBBAND_INLINE Int apply_flexbits(Int level, Word field, uint32_t length) {
  const Int sign = select(level == 0, as_signed(field << length), level) >> 31;
  return (level << length) + apply_sign(as_signed(field >> (32 - length)), sign);
}

}  // namespace
}  // namespace subband::SUBBAND_TARGET_NAMESPACE
SUBBAND_END_TARGET

#endif
