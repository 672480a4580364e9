// The HT block decoder (T.814 clause 7) on the CPU. It decodes MEL and VLC with one code-block per lane, or serially if
// the block is sparse. It then decodes MagSgn with one quad per lane or, for small code-blocks, again with one block
// per lane.
#include "codecs/j2k/ht/decode_cpu.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <utility>

#include "base/arena.h"
#include "codecs/j2k/ht/decode.h"
#include "codecs/j2k/ht/refinement.h"
#include "codecs/j2k/ht/tables.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/j2k/ht/decode_cpu.cpp"
#include <hwy/foreach_target.h>

#include "codecs/j2k/block_rows-inl.h"
#include "codecs/j2k/coefficients-inl.h"
#include "codecs/j2k/ht/block_group_cpu-inl.h"
#include "codecs/j2k/ht/magsgn_cpu-inl.h"
#include "codecs/j2k/ht/magsgn_decoder-inl.h"
#include "codecs/j2k/ht/magsgn_packed_cpu-inl.h"
#include "codecs/j2k/ht/mel_vlc_streams-inl.h"
#include "codecs/j2k/ht/quad_decoder-inl.h"
#include "codecs/j2k/ht/sparse_quad_decoder_cpu-inl.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

constexpr uint32_t kSuffixWords = 1024 + 16;

constexpr ht::VlcTables kTables = ht::make_vlc_tables();

template <class Word>
HWY_NOINLINE LaneLists<Word> decode_records(const BlockGroup& group, ArenaScope& arena) {
  constexpr size_t kCount = kLaneCount<Word>;
  // A gather has one base address, so the suffixes are copied into one array. Unused lanes get a two-byte suffix and no
  // quads.
  uint32_t* const words = arena.allocate<uint32_t>(kSuffixWords * kCount).data();
  uint32_t bases[kLanes] = {};
  uint32_t ends[kLanes];
  uint32_t columns[kLanes] = {};
  uint32_t rows[kLanes] = {};
  store(Word(2U), ends);
  for (uint32_t lane = 0, used_words = 0; lane < group.count; ++lane) {
    const BlockJob& job = group.get_job(lane);
    const uint32_t length = group.suffix_lengths[lane];
    words[used_words + (length / 4)] = 0;
    copy_bytes(job.data + job.cleanup_length - length, length, words + used_words);
    bases[lane] = used_words;
    ends[lane] = length;
    columns[lane] = ht::get_quad_columns(job);
    rows[lane] = ht::get_quad_rows(job);
    used_words += (length / 4) + 1;
  }
  LaneLists<Word> records(arena);
  QuadDecoder<Word> decoder({words, load<Word>(bases), 0U, load<Word>(ends)}, kTables);
  decoder.decode(load<Word>(columns), load<Word>(rows), group.pair_columns, group.quad_rows, records);
  records.transpose(size_t{group.pair_columns} * group.quad_rows);
  uint32_t has_overrun[kLanes];
  store(select(decoder.has_overrun(), Word(1U), 0U), has_overrun);
  for (uint32_t lane = 0; lane < group.count; ++lane) {
    if (has_overrun[lane] != 0) {
      group.blocks[lane]->error = BlockError::vlc_overrun;
    } else if (has_significant_padding(records.get_lane_list(lane), group.pair_columns, group.get_job(lane), 0, 1)) {
      group.blocks[lane]->error = BlockError::outside_block;
    }
  }
  return records;
}

// The inputs of MagSgn decoding for one code-block.
struct BlockInput {
  const uint32_t* records;
  uint32_t record_stride;
  const MagSgnBuffer* magsgn;
  // Null if all rows must be written. Otherwise it receives the mask of the rows of zeros that are not.
  uint64_t* skipped_rows;
  const uint32_t* refinement = nullptr;
};

template <class Word, bool kGeneral>
HWY_NOINLINE BlockError decode_samples(const BlockTask& block, const BlockInput& input_argument) {
  using Lane = LaneType<Word>;
  constexpr uint32_t kCount = kLaneCount<Word>;
  // Local copies stay in registers, because the stores below cannot alias them.
  const BlockJob job = *block.job;
  const BlockInput input = input_argument;
  const CoefficientType coefficient_type = block.plane->coefficient_type;
  const uint32_t columns = ht::get_quad_columns(job);

  // This line buffer has the bottom samples of the previous quad row, followed by zeros.
  const size_t padded = round_up(columns, kCount) + kCount;
  alignas(Word) Lane bottom_lefts[2 * ((kMaxBlockWidth / 2) + kCount)];
  Lane* const bottom_rights = bottom_lefts + padded;
  for (size_t i = 0; i < 2 * padded; i += kCount) store(Word(Lane{0}), bottom_lefts + i);

  MagSgnStream<Word> stream(*input.magsgn);
  MagSgnDecoder<Word, kGeneral> decoder(job);
  PrefetchingRowCursor rows(*block.plane, job);
  for (uint32_t row = 0; row < ht::get_quad_rows(job); ++row) {
    const auto* const records = reinterpret_cast<const uint16_t*>(input.records + (size_t{row} * input.record_stride));
    std::byte* const top = rows.next_row();
    // With an odd height, the padding row aliases the last row. It is written first, so the valid row overwrites it.
    std::byte* const bottom = (2 * row) + 1 < job.height ? rows.next_row() : top;
    Word previous_rights = Lane{0};
    for (uint32_t column = 0; column < columns; column += kCount) {
      const Word column_indices = make_lane_indices<Word>() + column;
      const Word record = select(column_indices < columns, load<Word>(records + column), 0U);
      const Word left = load<Word>(bottom_lefts + column);
      const Word right = load<Word>(bottom_rights + column);
      const Word neighbors = left | right | slide_lanes_up(previous_rights, right) |
                             slide_lanes_down(left, load<Word>(bottom_lefts + column + kCount));
      previous_rights = right;
      const Word refinement =
          kGeneral && job.pass_count > 1 ? load_refinement_bits(input.refinement, job, column_indices, row) : Lane{0};
      const QuadSamples<Word> quads = decoder.decode(record, neighbors, refinement, stream);
      store(quads.bottom_left, bottom_lefts + column);
      store(quads.bottom_right, bottom_rights + column);
      store_columns(quads.coefficients[1], quads.coefficients[3], coefficient_type, bottom, 2 * column, job.width);
      store_columns(quads.coefficients[0], quads.coefficients[2], coefficient_type, top, 2 * column, job.width);
    }
  }
  if (any(decoder.has_exceeded_bit_planes())) return BlockError::too_many_bit_planes;
  return stream.has_overrun() ? BlockError::magsgn_overrun : BlockError::none;
}

HWY_INLINE bool needs_64_bit_path(const BlockJob& job, const PlaneView& plane) {
  return needs_64_bit_words(job.bit_planes) || plane.coefficient_type == CoefficientType::int64;
}

#if SUBBAND_VECTORS
template <bool kIsNarrow, size_t kWidth = 0>
HWY_NOINLINE bool decode_packed_samples(const BlockTask& block, const BlockInput& input) {
  return PackedMagSgnDecoder(*block.job, *input.magsgn)
      .try_decode<kIsNarrow, kWidth>(input.records, input.record_stride, *block.plane, input.skipped_rows);
}

HWY_INLINE bool try_decode_packed_samples(const BlockTask& block, const BlockInput& input) {
  const BlockJob& job = *block.job;
  if (is_refined_or_shifted(job) || needs_64_bit_path(job, *block.plane) || job.width > PackedMagSgnDecoder::kMaxWidth)
    return false;
  if (block.plane->coefficient_type != CoefficientType::int16) return decode_packed_samples<false>(block, input);
  constexpr size_t kUsualWidth = 64;
  return job.width == kUsualWidth ? decode_packed_samples<true, kUsualWidth>(block, input)
                                  : decode_packed_samples<true>(block, input);
}
#endif

BlockError finish_block(const BlockTask& block, BlockInput input) {
  const BlockJob& job = *block.job;
#if SUBBAND_VECTORS
  if (try_decode_packed_samples(block, input)) return BlockError::none;
#endif
  uint32_t refinement_words[kMaxPairs / 2];
  if (job.pass_count > 1) {
    ht::RefinementDecoder(job, input.records, input.record_stride, refinement_words).decode();
    input.refinement = refinement_words;
  }
  if (needs_64_bit_path(job, *block.plane)) {
    return decode_samples<uint64_t, true>(block, input);
  }
  return is_refined_or_shifted(job) ? decode_samples<Words, true>(block, input)
                                    : decode_samples<Words, false>(block, input);
}

#if SUBBAND_VECTORS
// Decodes MagSgn with one code-block per lane, for blocks whose rows would leave most lanes idle. Returns a mask of the
// lanes whose blocks it decoded.
HWY_NOINLINE uint32_t decode_small_blocks(const BlockGroup& group, const LaneLists<Words>& records,
                                          const MagSgnBuffer* magsgn, ArenaScope& arena) {
  const size_t columns = size_t{2} * group.pair_columns;
  if (columns > kLanes || 4 * columns * group.quad_rows > kMaxPairs) return 0;
  enum Field : uint8_t { kLowestPlane, kZeroBitPlanes, kFractionBits, kStart, kLength, kFieldCount };
  uint32_t fields[kFieldCount][kLanes] = {};
  uint32_t decoded_mask = 0;
  uint32_t steps_saved = 0;
  for (uint32_t lane = 0; lane < group.count; ++lane) {
    const BlockJob& job = group.get_job(lane);
    if (is_refined_or_shifted(job) || job.bit_planes >= MagSgnLaneStreams::kMaxBits ||
        needs_64_bit_path(job, *group.blocks[lane]->plane) || group.blocks[lane]->error != BlockError::none)
      continue;
    fields[kLowestPlane][lane] = job.bit_planes - 1U - job.zero_bit_planes;
    fields[kZeroBitPlanes][lane] = job.zero_bit_planes;
    fields[kFractionBits][lane] = job.fraction_bits;
    fields[kStart][lane] = static_cast<uint32_t>(32 * (magsgn[lane].get_words() - magsgn->get_words()));
    fields[kLength][lane] = magsgn[lane].get_bit_count();
    decoded_mask |= 1U << lane;
    steps_saved += ht::get_quad_rows(job) + 1;
  }
  // An iteration here takes about 1.5 times as long as one of `decode_samples`.
  if (3 * columns * group.quad_rows >= 2 * steps_saved) return 0;

  MagSgnLaneStreams stream(magsgn->get_words(), load<Words>(fields[kStart]), load<Words>(fields[kLength]));
  const auto zero_bit_planes = load<Words>(fields[kZeroBitPlanes]);
  MagSgnDecoder<Words, false, MagSgnLaneStreams::kMaxBits / 2> decoder(
      group.get_job(0), load<Words>(fields[kLowestPlane]) + 1U + zero_bit_planes, zero_bit_planes,
      load<Words>(fields[kFractionBits]));
  // For each quad row, `samples` has sample 0 of every quad, then sample 1 of every quad, and so on.
  LaneLists<Words> samples(arena);
  Words bottom_lefts[kLanes + 1];
  Words bottom_rights[kLanes + 1];
  for (size_t column = 0; column <= columns; ++column) bottom_lefts[column] = bottom_rights[column] = 0U;
  for (size_t row = 0; row < group.quad_rows; ++row) {
    Words previous_right = 0U;
    for (size_t column = 0; column < columns; ++column) {
      const Words record = (records.get(((row * columns) + column) / 2) >> (column % 2 * 16)) & 0xFFFFU;
      const Words neighbors = previous_right | bottom_lefts[column] | bottom_rights[column] | bottom_lefts[column + 1];
      const QuadSamples<Words> quads = decoder.decode(record, neighbors, 0U, stream);
      previous_right = bottom_rights[column];
      bottom_lefts[column] = quads.bottom_left;
      bottom_rights[column] = quads.bottom_right;
      SUBBAND_UNROLL
      for (size_t j = 0; j < 4; ++j) samples.set((((4 * row) + j) * columns) + column, quads.coefficients[j]);
    }
  }
  samples.transpose(4 * columns * group.quad_rows);

  uint32_t statuses[kLanes];
  const Words overrun_status =
      select(stream.has_overrun(), Words(static_cast<uint32_t>(BlockError::magsgn_overrun)), 0U);
  store(select(decoder.has_exceeded_bit_planes(), Words(static_cast<uint32_t>(BlockError::too_many_bit_planes)),
               overrun_status),
        statuses);
  for (uint32_t remaining_mask = decoded_mask; remaining_mask != 0; remaining_mask &= remaining_mask - 1) {
    const int lane = std::countr_zero(remaining_mask);
    BlockTask& block = *group.blocks[lane];
    block.error = static_cast<BlockError>(statuses[lane]);
    const CoefficientType coefficient_type = block.plane->coefficient_type;
    const size_t width = block.job->width;
    BlockRowCursor rows(*block.plane, *block.job);
    for (size_t y = 0, height = block.job->height; y < height; ++y) {
      const uint32_t* const even = samples.get_lane_list(lane) + (((2 * y) - (y % 2)) * columns);
      store_columns(load<Words>(even), load<Words>(even + (2 * columns)), coefficient_type, rows.next_row(), 0, width);
    }
  }
  return decoded_mask;
}
#endif

template <class Word>
HWY_NOINLINE void decode_group(const BlockGroup& group) {
  const auto get_magsgn_length = [&](uint32_t lane) {
    return group.get_job(lane).cleanup_length - group.suffix_lengths[lane];
  };
  size_t capacity = 0;
  for (uint32_t lane = 0; lane < group.count; ++lane) capacity += MagSgnBuffer::get_capacity(get_magsgn_length(lane));
  ArenaScope arena;
  uint8_t* bytes = arena.allocate<uint8_t>(capacity).data();
  MagSgnBuffer magsgn[kLanes];
  for (uint32_t lane = 0; lane < group.count; bytes += MagSgnBuffer::get_capacity(get_magsgn_length(lane++)))
    magsgn[lane].copy(group.get_job(lane).data, get_magsgn_length(lane), bytes);
  const LaneLists<Word> records = decode_records<Word>(group, arena);
  for (MagSgnBuffer& stream : std::span(magsgn, group.count)) stream.remove_stuffing();
  uint32_t decoded_mask = 0;
  if constexpr (!Scalar<Word>) decoded_mask = decode_small_blocks(group, records, magsgn, arena);
  for (uint32_t lane = 0; lane < group.count; ++lane) {
    BlockTask& block = *group.blocks[lane];
    if (block.error == BlockError::none && (decoded_mask >> lane) % 2 == 0) {
      block.error = finish_block(
          block, {records.get_lane_list(lane), group.pair_columns, &magsgn[lane], group.skipped_rows[lane]});
    }
    if (block.error != BlockError::none) clear_block(*block.plane, *block.job);
  }
}

HWY_NOINLINE bool decode_sparse_records(const BlockJob& job, uint32_t suffix_length, uint32_t* records) {
  return SparseQuadDecoder(job, suffix_length, kTables).decode(records);
}

void decode_single_block(BlockTask& block, uint32_t suffix_length, uint64_t* skipped_rows) {
  const BlockJob& job = *block.job;
  const uint32_t magsgn_length = job.cleanup_length - suffix_length;
  ArenaScope arena;
  MagSgnBuffer magsgn;
  magsgn.copy(job.data, magsgn_length, arena.allocate<uint8_t>(MagSgnBuffer::get_capacity(magsgn_length)).data());
  uint32_t* const records = arena.allocate<uint32_t>(kMaxPairs + kLanes).data();
  if (!decode_sparse_records(job, suffix_length, records)) {
    block.error = BlockError::vlc_overrun;
  } else if (has_significant_padding(records, ht::get_pair_columns(job), job, 0, 1)) {
    block.error = BlockError::outside_block;
  } else {
    magsgn.remove_stuffing();
    block.error = finish_block(block, {records, ht::get_pair_columns(job), &magsgn, skipped_rows});
  }
  if (block.error != BlockError::none) clear_block(*block.plane, job);
}

// Clears the first code-block, which has no passes, and those like it that follow it in its rows. Returns their number.
// Longer rows are faster to write, because the hardware prefetcher follows them.
size_t clear_empty_blocks(std::span<BlockTask> blocks) {
  BlockJob run = *blocks[0].job;
  run.width = 0;
  size_t count = 0;
  for (BlockTask& block : blocks) {
    const BlockJob& job = *block.job;
    if (job.pass_count != 0 || block.plane != blocks[0].plane || job.x != run.x + run.width || job.y != run.y ||
        job.height != run.height || run.width + job.width > UINT16_MAX)
      break;
    block.error = BlockError::none;
    run.width += job.width;
    ++count;
  }
  clear_block(*blocks[0].plane, run);
  return count;
}

// Decodes and empties `group`.
void flush_group(BlockGroup& group) {
  if (is_vector_faster(group.scalar_cost, group.pair_columns * group.quad_rows)) {
    decode_group<Words>(group);
  } else {
    for (uint32_t lane = 0; lane < group.count; ++lane)
      decode_single_block(*group.blocks[lane], group.suffix_lengths[lane], group.skipped_rows[lane]);
  }
  group.count = group.pair_columns = group.quad_rows = group.scalar_cost = 0;
}

}  // namespace

// `skipped_rows` may be empty.
void decode_ht_blocks(std::span<BlockTask> blocks, std::span<uint64_t> skipped_rows) {
  BlockGroup group;
  for (size_t index = 0; index < blocks.size(); ++index) {
    BlockTask& block = blocks[index];
    const BlockJob& job = *block.job;
    if (job.pass_count == 0) {
      const size_t count = clear_empty_blocks(blocks.subspan(index));
      if (!skipped_rows.empty()) std::ranges::fill(skipped_rows.subspan(index, count), 0);
      index += count - 1;
      continue;
    }
    const bool may_skip_rows = !skipped_rows.empty() && std::exchange(skipped_rows[index], 0) != 0;
    uint64_t* const skipped_row_mask = may_skip_rows ? &skipped_rows[index] : nullptr;
    const uint32_t scup = read_suffix_length(job);
    block.error = scup == 0 ? BlockError::suffix_length : BlockError::none;
    if (scup == 0) {
      clear_block(*block.plane, job);
      continue;
    }
    if (!is_vector_faster(kLanes * estimate_scalar_cost(job, scup),
                          ht::get_pair_columns(job) * ht::get_quad_rows(job))) {
      decode_single_block(block, scup, skipped_row_mask);
      continue;
    }
    if (group.count == kLanes ||
        max(group.pair_columns, ht::get_pair_columns(job)) * max(group.quad_rows, ht::get_quad_rows(job)) > kMaxPairs)
      flush_group(group);
    group.add_block(block, scup, skipped_row_mask);
  }
  flush_group(group);
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(decode_ht_blocks);

void ht::decode_blocks(std::span<BlockTask> blocks) { HWY_DYNAMIC_DISPATCH(decode_ht_blocks)(blocks, {}); }

void ht::decode_blocks_without_zero_rows(std::span<BlockTask> blocks, std::span<uint64_t> skipped_rows) {
  HWY_DYNAMIC_DISPATCH(decode_ht_blocks)(blocks, skipped_rows);
}

}  // namespace subband
#endif
