// The HT block encoder (T.814 Annex F) on the CPU. It encodes quads into MagSgn bits and records, record pairs into VLC
// bits and MEL symbols, and then all three streams into a segment.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "base/arena.h"
#include "codecs/j2k/ht/encode.h"
#include "codecs/j2k/ht/encode_tables.h"
#include "codecs/j2k/ht/refinement.h"
#include "simd/bits.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/j2k/ht/encode_cpu.cpp"
#include <hwy/foreach_target.h>

#include "codecs/j2k/block_rows-inl.h"
#include "codecs/j2k/coefficients-inl.h"
#include "codecs/j2k/ht/encode_quads-inl.h"
#include "codecs/j2k/ht/encode_quads_cpu-inl.h"
#include "codecs/j2k/ht/encode_refinement-inl.h"
#include "codecs/j2k/ht/encode_refinement_cpu-inl.h"
#include "codecs/j2k/ht/encode_segment-inl.h"
#include "codecs/j2k/ht/encode_small_cpu-inl.h"
#include "codecs/j2k/ht/encode_streams_cpu-inl.h"
#include "codecs/j2k/ht/mel_vlc_streams-inl.h"
#include "simd/transpose-inl.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

template <class Word>
using RecordWord = std::conditional_t<Scalar<Word>, uint32_t, Word>;

// Many code-blocks of a lossy image are all zero, and the others usually fail this test early.
HWY_INLINE bool is_all_zero(const PlaneView& plane, const BlockJob& job) {
  const size_t row_bytes = size_t{job.width} * size_of(plane.coefficient_type);
  BlockRowCursor rows(plane, job);
  for (uint32_t remaining_rows = job.height; remaining_rows > 0; --remaining_rows) {
    const std::byte* const row = rows.next_row();
    Words bits = 0U;
    for (size_t offset = 0; offset < row_bytes; offset += sizeof(Words))
      bits |= load_partial<Words>(row + offset, row_bytes - offset);
    if (any(bits != 0U)) return false;
  }
  return true;
}

// Writes two records per quad pair. Returns whether the code-block needs a cleanup segment.
template <class Word>
HWY_NOINLINE bool encode_quads(const EncodeBlockTask& block, uint32_t* records, BitStream& stream) {
  using Lane = LaneType<Word>;
  constexpr uint32_t kCount = kLaneCount<Word>;
  // Local copies stay in registers, because the stores below cannot alias them.
  const BlockJob job = *block.job;
  const CoefficientType coefficient_type = block.plane->coefficient_type;
  const uint32_t columns = 2 * ht::get_pair_columns(job);

  // This line buffer has the bottom samples of the previous quad row, followed by zeros.
  const size_t padded = round_up(columns, kCount) + kCount;
  alignas(Word) Lane bottom_lefts[kMaxBlockWidth + (size_t{2} * kCount)];
  Lane* const bottom_rights = bottom_lefts + padded;
  for (size_t i = 0; i < 2 * padded; i += kCount) store(Word(Lane{0}), bottom_lefts + i);

  const SignMagnitudeSplitter<Word> splitter(QuadEncoder<Word>::get_dropped_bits(job));
  QuadEncoder<Word> encoder(job);
  BitStream magsgn = stream;
  PrefetchingRowCursor rows(*block.plane, job);
  for (uint32_t row = 0; row < ht::get_quad_rows(job); ++row, records += columns) {
    const bool has_bottom = (2 * row) + 1 < job.height;
    const std::byte* const top = rows.next_row();
    const std::byte* const bottom = has_bottom ? rows.next_row() : top;
    Word previous_rights = Lane{0};
    Word previous_significance = Lane{0};
    for (uint32_t column = 0; column < columns; column += kCount) {
      SignMagnitude<Word> samples[4];
      read_quads(splitter, coefficient_type, top, bottom, column, job.width, has_bottom ? 2 : 1, samples);
      const Quad<Word> quad = encoder.make_quad(samples);

      const Word left = load<Word>(bottom_lefts + column);
      const Word right = load<Word>(bottom_rights + column);
      const QuadNeighbors<Word> neighbors{left | slide_lanes_up(previous_rights, right),
                                          right | slide_lanes_down(left, load<Word>(bottom_lefts + column + kCount)),
                                          slide_lanes_up(previous_significance, quad.significance)};
      previous_rights = right;
      previous_significance = quad.significance;
      store(quad.exponent_arguments[1], bottom_lefts + column);
      store(quad.exponent_arguments[3], bottom_rights + column);

      const auto inside = make_lane_indices<Word>() + column < ht::get_quad_columns(job);
      const Word record = encode_quad(encoder, quad, neighbors, row == 0, inside, magsgn);
      store(static_cast<RecordWord<Word>>(record), records + column);
    }
  }
  stream = magsgn;
  store(Words(0U), records);
  store(Words(0U), records + kLanes);
  const bool has_overflow = any(encoder.has_exceeded_bit_planes());
  record_cleanup_result(*block.coded, job, 0, has_overflow);
  return !has_overflow && any(encoder.has_significant());
}

HWY_NOINLINE void encode_pairs(const uint32_t* records, CleanupStreams& cleanup, ArenaScope& arena) {
  const uint32_t columns = ht::get_pair_columns(*cleanup.block->job);
  const uint32_t pairs = columns * ht::get_quad_rows(*cleanup.block->job);
  BitStream vlc(arena, (size_t{2} * pairs) + (size_t{3} * kLanes));
  BitStream mel_symbols(arena, pairs + kLanes);
  const auto first_lane = make_lane_indices<Words>() == 0U;
  const BitField<Words> lead{select(first_lane, Words((1U << kVlcLeadBits) - 1), 0U),
                             select(first_lane, Words(kVlcLeadBits), 0U)};
  lead.append_to(vlc);
  for (uint32_t pair = 0; pair < pairs; pair += kLanes) {
    Words first = load<Words>(records + (size_t{2} * pair));
    Words second = load<Words>(records + (size_t{2} * pair) + kLanes);
    deinterleave(first, second);
    encode_pair(first, second, make_lane_indices<Words>() + pair < columns, vlc, mel_symbols);
  }
  cleanup.vlc = vlc;
  cleanup.mel_symbols = mel_symbols;
}

// A small code-block has too little work to hide the latency between stages, so up to this many blocks pass through
// each stage together.
constexpr size_t kMaxBatchSize = std::max(kLanes, 8U);

// Builds the cleanup bit-streams of a prefix of `blocks`, with one quad per lane, and returns the length of that
// prefix.
HWY_INLINE size_t encode_by_rows(std::span<const EncodeBlockTask> blocks, CleanupStreams* cleanups,
                                 size_t& segment_count, ArenaScope& arena) {
  constexpr size_t kTargetRows = 32;
  uint32_t* records[kMaxBatchSize];
  size_t count = 0;
  for (size_t rows = 0; count < min(blocks.size(), kMaxBatchSize) && rows < kTargetRows; ++count) {
    const EncodeBlockTask& block = blocks[count];
    const BlockJob& job = *block.job;
    if (job.width >= kLanes && is_all_zero(*block.plane, job)) {
      record_cleanup_result(*block.coded, job, 0, false);
      continue;
    }
    const size_t quads = size_t{round_up(2 * ht::get_pair_columns(job), kLanes)} * ht::get_quad_rows(job);
    records[segment_count] = arena.allocate<uint32_t>(quads + (size_t{2} * kLanes)).data();
    cleanups[segment_count].block = &block;
    BitStream& magsgn = cleanups[segment_count].magsgn = {arena, quads * (needs_64_bit_path(block) ? 8 : 4)};
    if ((needs_64_bit_path(block) ? encode_quads<uint64_t> : encode_quads<Words>)(block, records[segment_count],
                                                                                  magsgn))
      ++segment_count;
    rows += size_t{job.height} * ceil_div(ht::get_quad_columns(job), kLanes);
  }
  for (size_t i = 0; i < segment_count; ++i) encode_pairs(records[i], cleanups[i], arena);
  for (CleanupStreams& cleanup : std::span(cleanups, segment_count)) {
    cleanup.magsgn.pack();
    cleanup.vlc.pack();
    cleanup.mel_symbols.pack();
  }
  return count;
}

HWY_INLINE void write_segments(std::span<const CleanupStreams> cleanups, ArenaScope& arena) {
  StuffedStream magsgn[kMaxBatchSize];
  StuffedStream vlc[kMaxBatchSize];
  const uint32_t* mel_symbols[kMaxBatchSize];
  for (size_t i = 0; i < cleanups.size(); ++i) {
    const EncodeBlockTask& block = *cleanups[i].block;
    magsgn[i] = cleanups[i].magsgn.write_stuffed<false>(block.coded->data);
    vlc[i] =
        cleanups[i].vlc.write_stuffed<true>(arena.allocate<uint8_t>(ht::get_encode_scratch_bytes(*block.job)).data());
    mel_symbols[i] = cleanups[i].mel_symbols.decode_words();
  }
  for (size_t i = 0; i < cleanups.size(); ++i) {
    const CleanupLayout layout =
        terminate_cleanup_segment(magsgn[i], mel_symbols[i], cleanups[i].mel_symbols.get_bit_count(), vlc[i]);
    copy_backwards(vlc[i].bytes, layout.vlc_bytes, magsgn[i].bytes + layout.length - 1);
    record_cleanup_result(*cleanups[i].block->coded, *cleanups[i].block->job, layout.length, false);
  }
}

// Encodes a prefix of `blocks`, and returns its length.
HWY_NOINLINE size_t encode_leading_blocks(std::span<const EncodeBlockTask> blocks) {
  ArenaScope arena;
  CleanupStreams cleanups[kMaxBatchSize];
  size_t count = 0;
  size_t segment_count = 0;
#if SUBBAND_VECTORS
  SmallBlockEncoder small_blocks(blocks);
  count = small_blocks.size();
  if (count != 0) segment_count = small_blocks.encode(cleanups, arena);
#endif
  if (count == 0) count = encode_by_rows(blocks, cleanups, segment_count, arena);
  write_segments({cleanups, segment_count}, arena);
  for (const EncodeBlockTask& block : blocks.first(count)) {
    if (!needs_refinement_stage(*block.job, *block.coded)) continue;
    needs_64_bit_path(block) ? run_refinement_stage<uint64_t>(block) : run_refinement_stage<Words>(block);
  }
  return count;
}

}  // namespace

void encode_ht_blocks(std::span<EncodeBlockTask> blocks) {
  while (!blocks.empty()) blocks = blocks.subspan(encode_leading_blocks(blocks));
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(encode_ht_blocks);

void ht::encode_blocks(std::span<EncodeBlockTask> blocks) { HWY_DYNAMIC_DISPATCH(encode_ht_blocks)(blocks); }

}  // namespace subband
#endif
