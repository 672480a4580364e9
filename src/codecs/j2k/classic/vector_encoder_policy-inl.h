// The x86 vector parts of the encoder: symbol output for ContextModeler, and the MqEncoder policy.
#if defined(SUBBAND_J2K_CLASSIC_VECTOR_ENCODER_POLICY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_CLASSIC_VECTOR_ENCODER_POLICY_INL_H
#undef SUBBAND_J2K_CLASSIC_VECTOR_ENCODER_POLICY_INL_H
#else
#define SUBBAND_J2K_CLASSIC_VECTOR_ENCODER_POLICY_INL_H
#endif

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/portable.h"
#include "codecs/j2k/classic/symbols.h"
#include "codecs/j2k/classic/tables.h"
#include "simd/bits-inl.h"
#include "simd/transpose-inl.h"
#include "simd/vector-inl.h"

#include "codecs/j2k/classic/context_labels-inl.h"
#include "codecs/j2k/classic/mq_encoder-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using namespace classic;

// The CPU encoder's lane type, which is scalar on targets without the operations below.
using Words = std::conditional_t<SUBBAND_EBCOT_VECTORS != 0, Lanes<uint32_t>, uint32_t>;
constexpr uint32_t kLanes = kLaneCount<Words>;

#if SUBBAND_EBCOT_VECTORS

// For each 8-bit mask, the shuffle indices that move the selected bytes to the front.
constexpr auto kCompressIndices = [] {
  std::array<uint64_t, 256> indices{};
  for (uint32_t mask = 0; mask < indices.size(); ++mask) {
    for (int index = 7; index >= 0; --index) {
      if (((mask >> index) & 1) != 0) indices[mask] = (indices[mask] << 8) | index;
    }
  }
  return indices;
}();

// Copies those of 64 bytes whose value is odd, and returns the end of the output. It may write up to 64 bytes.
HWY_INLINE uint8_t* copy_odd_bytes(const uint8_t* source, uint8_t* destination) {
#if HWY_TARGET == HWY_AVX3_DL
  const __m512i bytes = _mm512_loadu_si512(source);
  const __mmask64 odd = _mm512_test_epi8_mask(bytes, _mm512_set1_epi8(1));
  _mm512_storeu_si512(destination, _mm512_mask_compress_epi8(bytes, odd, bytes));
  return destination + _mm_popcnt_u64(odd);
#else
  SUBBAND_UNROLL
  for (size_t i = 0; i < 64; i += 8) {
    const __m128i bytes = _mm_loadu_si64(source + i);
    const auto odd = static_cast<uint32_t>(_mm_movemask_epi8(_mm_slli_epi16(bytes, 7)));
    _mm_storeu_si64(destination, _mm_shuffle_epi8(bytes, _mm_loadu_si64(&kCompressIndices[odd])));
    destination += _mm_popcnt_u32(odd);
  }
  return destination;
#endif
}

// Inserts the two symbols that begin each run in `top_row_interrupts` into the group's symbols, and returns their new
// end.
HWY_INLINE uint8_t* insert_interrupted_runs(uint32_t top_row_interrupts, uint32_t first, uint32_t second,
                                            uint8_t* group, uint8_t* end) {
  for (; top_row_interrupts != 0; group += 2, end += 2) {
    const uint32_t before = ~(~0U >> std::countl_zero(top_row_interrupts));
    uint8_t* const insertion_point = group + std::popcount(first & before) + std::popcount(second & before);
    std::array<uint8_t, 64> tail;
    std::memcpy(tail.data(), insertion_point, sizeof tail);
    std::memcpy(insertion_point + 2, tail.data(), sizeof tail);
    insertion_point[0] = symbol::kInterruptedRun;
    insertion_point[1] = symbol::kUniformZero;
    top_row_interrupts &= ~std::bit_floor(top_row_interrupts);
  }
  return end;
}

template <bool kIsRefinement>
HWY_INLINE uint8_t* write_group_symbols(GroupSymbols<Words>& symbols, uint8_t* destination) {
  Words words[16];
  transpose_to_bytes(symbols, words);
  alignas(64) uint32_t bytes[16 * kLanes];
  store_columns_as_rows(words, bytes);
  const auto* const groups = reinterpret_cast<const uint8_t*>(bytes);
  if (!any(symbols.top_row_interrupts != 0U)) {
    for (size_t lane = 0; lane < kLanes; ++lane) destination = copy_odd_bytes(groups + (64 * lane), destination);
    return destination;
  }
  uint32_t masks[3][kLanes];
  store(symbols.top_row_interrupts, masks[0]);
  store(symbols.first.get_presence(), masks[1]);
  store(symbols.second.get_presence(), masks[2]);
  for (size_t lane = 0; lane < kLanes; ++lane) {
    destination = insert_interrupted_runs(masks[0][lane], masks[1][lane], masks[2][lane], destination,
                                          copy_odd_bytes(groups + (64 * lane), destination));
  }
  return destination;
}

struct VectorMqPolicy {
  using Word = Words;
  using Mask = LaneMask<Word>;
  static constexpr uint32_t kStateWords = symbol::kContextCount / 4;

  HWY_INLINE void initialize() {
    SUBBAND_UNROLL
    for (uint32_t word = 0; word < kStateWords; ++word) {
      uint32_t initial = 0;
      for (uint32_t byte = 0; byte < 4; ++byte) initial |= symbol::get_initial_state((4 * word) + byte) << (8 * byte);
      states[word] = initial;
    }
    prefetch_chunk();
  }

  static HWY_INLINE bool any(Mask mask) { return simd::any(mask); }

  // Chunks are copied one call ahead, because a vector load right after these narrower stores would miss store
  // forwarding.
  HWY_INLINE void prefetch_chunk() {
    SUBBAND_UNROLL
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const size_t offset = size_t{min(chunk_index, lanes->chunk_counts[lane])} * symbol::kChunkBytes;
      std::memcpy(lanes->prefetched + (4 * lane), lanes->workspaces[lane].symbols + offset, symbol::kChunkBytes);
    }
    ++chunk_index;
  }

  HWY_INLINE void read_chunk(Word (&words)[4]) {
    load_rows_as_columns(lanes->prefetched, words);
    prefetch_chunk();
  }

  // Returns the bit offset of the context's state in `states[word]`. If it is in another word, the offset exceeds 31,
  // and shifts by it yield 0.
  static HWY_INLINE Word get_state_offset(Word context, uint32_t word) { return (context + context) - (32 * word); }

  [[nodiscard]] HWY_INLINE Word get_state(Word context) const {
    Word state = 0U;
    SUBBAND_UNROLL
    for (uint32_t word = 0; word < kStateWords; ++word)
      state |= shift_right(states[word], get_state_offset(context, word));
    return state;
  }

  HWY_INLINE void change_state(Word context, Word old_state, Word new_state) {
    SUBBAND_UNROLL
    for (uint32_t word = 0; word < kStateWords; ++word)
      states[word] ^= shift_left((old_state ^ new_state) & kStateBits, get_state_offset(context, word));
  }

  static HWY_INLINE MqTransition<Word> get_transition(Word state, Word symbol) {
    const Word estimate = simd::lookup_small_table<48>(kEstimates, state);
    const Mask is_lps = has_any((state + state) ^ symbol, kDecisionOne);
    return {estimate & kQeBits, is_lps, select(is_lps, estimate >> 8, estimate) ^ (state & kMpsSense)};
  }

  template <class Function, class... Values>
  HWY_INLINE void for_each_lane(const Function& function, Values... values) const {
    call_per_lane(function, lanes->workspaces, to_array(values)...);
  }

  static HWY_INLINE std::array<uint32_t, kLanes> to_array(Word word) {
    std::array<uint32_t, kLanes> values;
    store(word, values.data());
    return values;
  }

  template <class Function, class... Arrays>
  static HWY_INLINE void call_per_lane(const Function& function, const EncoderWorkspace* workspaces,
                                       const Arrays&... arrays) {
    for (size_t lane = 0; lane < kLanes; ++lane) function(workspaces[lane], arrays[lane]...);
  }

  // These arrays are a separate object, so that the compiler can keep the policy's other members in registers.
  struct LaneStorage {
    alignas(64) uint32_t prefetched[4 * kLanes];
    uint32_t chunk_counts[kLanes];
    EncoderWorkspace workspaces[kLanes];
  };

  LaneStorage* lanes;
  uint32_t chunk_index;
  // Each context's state occupies one byte.
  Word states[kStateWords];
};

#endif  // SUBBAND_EBCOT_VECTORS

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
