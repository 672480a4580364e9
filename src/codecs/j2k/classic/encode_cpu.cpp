// The Part 1 (EBCOT Tier-1) block encoder on the CPU. It models contexts one code-block at a time, and then runs the MQ
// coder with one code-block per lane.
#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cstring>
#include <functional>
#include <span>

#include "base/arena.h"
#include "codecs/j2k/classic/encode.h"
#include "simd/bits.h"
#include "simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codecs/j2k/classic/encode_cpu.cpp"
#include <hwy/foreach_target.h>

#include "codecs/j2k/block_rows-inl.h"
#include "codecs/j2k/classic/context_labels-inl.h"
#include "codecs/j2k/classic/context_model-inl.h"
#include "codecs/j2k/classic/mq_encoder-inl.h"
#include "codecs/j2k/classic/stuffing-inl.h"
#include "codecs/j2k/classic/vector_encoder_policy-inl.h"
#include "codecs/j2k/coefficients-inl.h"
#include "simd/bits-inl.h"
#include "simd/transpose-inl.h"
#include "simd/vector-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

using namespace classic;

#if !SUBBAND_EBCOT_VECTORS

template <bool kIsRefinement>
HWY_INLINE uint8_t* write_group_symbols(GroupSymbols<Words>& symbols, uint8_t* destination) {
  write_symbols<kIsRefinement>(symbols, [&](uint32_t present, uint32_t bytes) {
    *destination = static_cast<uint8_t>(bytes);
    destination += present != 0 ? 1 : 0;
  });
  return destination;
}

#endif

// The ContextModeler policy for the CPU.
struct CpuModelPolicy {
  using Word = Words;
  static constexpr uint32_t kLanes = kLaneCount<Word>;

  static HWY_INLINE Word make_lane_indices() { return HWY_NAMESPACE::make_lane_indices<Word>(); }
  static HWY_INLINE bool is_leader() { return true; }
  static HWY_INLINE bool any(LaneMask<Word> mask) {
    using subband::any;
    return any(mask);
  }
  static HWY_INLINE uint32_t reduce_sum(Word word) { return extract_last_lane(inclusive_scan(word)); }
  static HWY_INLINE Word load(const uint32_t* source) { return HWY_NAMESPACE::load<Word>(source); }
  static HWY_INLINE void store(Word word, uint32_t* destination) { HWY_NAMESPACE::store(word, destination); }
  static HWY_INLINE void synchronize() {}

  template <bool kIsRefinement>
  HWY_INLINE void emit_symbols(GroupSymbols<Word>& symbols) {
    next = write_group_symbols<kIsRefinement>(symbols, next);
  }

  HWY_INLINE void end_pass() {
    std::memset(next, symbol::kPadding, symbol::kChunkBytes);
    next = first + (size_t{get_chunk_count() + 1} * symbol::kChunkBytes);
    next[-1] = symbol::kPadding | symbol::kEndsPass;
  }

  [[nodiscard]] HWY_INLINE uint32_t get_chunk_count() const {
    return static_cast<uint32_t>(next - first) / symbol::kChunkBytes;
  }

  uint8_t* first;
  uint8_t* next;
};

// Writes the `get_slice_word` of each coefficient to four long rows, in which the stripes are concatenated.
template <class Magnitude>
HWY_NOINLINE void read_block(const EncodeBlockTask& block, uint32_t round, uint32_t* rows, size_t row_stride) {
  const BlockJob job = *block.job;
  const CoefficientType coefficient_type = block.plane->coefficient_type;
  const SignMagnitudeSplitter<Magnitude> splitter(BitPlaneSlices(job).dropped_bits);
  BlockRowCursor plane_rows(*block.plane, job);
  std::fill_n(rows, 4 * row_stride, 0);
  for (size_t y = 0; y < job.height; ++y) {
    const std::byte* const source = plane_rows.next_row();
    uint32_t* const destination = rows + (y % 4 * row_stride) + (y / 4 * 8 * get_group_columns(job));
    for (uint32_t x = 0; x < job.width; x += kLaneCount<Magnitude>) {
      auto words = get_slice_word(load_columns<Magnitude>(splitter, coefficient_type, source, x), round);
      using Word = decltype(words);
      store(select(make_lane_indices<Word>() < job.width - x, words, 0U), destination + x);
    }
  }
}

HWY_NOINLINE void model_block(const EncodeBlockTask& block) {
  const BlockJob& job = *block.job;
  ArenaScope arena;
  const size_t row_stride = (size_t{8} * get_padded_group_count(job)) + kLaneCount<Lanes<uint32_t>>;
  uint32_t* const rows = arena.allocate<uint32_t>(4 * row_stride).data();
  uint32_t* const masks = arena.allocate<uint32_t>(get_encode_scratch_bytes(job) / sizeof(uint32_t)).data();
  uint8_t* const symbols = EncoderWorkspace(job, block.coded->data).symbols;
  CpuModelPolicy policy{symbols, symbols};
  ContextModeler modeler(policy, job, masks, arena.allocate<uint32_t>(kModelWords).data());
  const bool needs_64_bits =
      needs_64_bit_words(BitPlaneSlices(job).count) || block.plane->coefficient_type == CoefficientType::int64;
  for (uint32_t round = 0; round < (needs_64_bits ? 2 : 1); ++round) {
    (needs_64_bits ? read_block<uint64_t> : read_block<Lanes<uint32_t>>)(block, round, rows, row_stride);
    modeler.slice_bit_planes(round, !needs_64_bits || round == 1,
                             [&](size_t index, Words(&words)[32]) __attribute__((always_inline)) {
                               SUBBAND_UNROLL
                               for (uint32_t row = 0; row < 4; ++row) {
                                 Words columns[8];
                                 load_rows_as_columns(rows + (row * row_stride) + (8 * index), columns);
                                 SUBBAND_UNROLL
                                 for (uint32_t column = 0; column < 8; ++column)
                                   words[31 - (4 * column) - row] = columns[column];
                               }
                             });
  }
  modeler.model_passes(*block.coded);
}

constexpr MqTransitionTable kTransitions;

// The MqEncoder policy for one scalar lane on the CPU.
struct ScalarMqPolicy : ScalarMqPolicyBase<1> {
  static HWY_INLINE bool any(bool mask) { return mask; }
  HWY_INLINE void read_chunk(Word (&words)[4]) {
    std::memcpy(words, next, sizeof words);
    next += sizeof words;
  }

  const uint8_t* next;
};

HWY_NOINLINE void mq_encode_single_block(const EncodeBlockTask& block) {
  const EncoderWorkspace workspace(*block.job, block.coded->data);
  uint32_t states[symbol::kContextCount];
  ScalarMqPolicy policy{{kTransitions.entries, states, workspace}, workspace.symbols};
  policy.reset_contexts();
  MqEncoder(policy).encode(block.coded->length);
}

struct SingleThreadGroup {
  static constexpr uint32_t kThreadCount = 1;
  static HWY_INLINE uint32_t get_thread_index() { return 0; }
  static HWY_INLINE bool any(bool mask) { return mask; }
  static HWY_INLINE uint32_t broadcast_first(bool /*mask*/, uint32_t value) { return value; }
  static HWY_INLINE void synchronize() {}
};

uint32_t get_block_chunk_count(const EncodeBlockTask& block) { return block.coded->length; }

#if SUBBAND_EBCOT_VECTORS

HWY_NOINLINE void mq_encode_block_group(std::span<const EncodeBlockTask> block_group) {
  // Unused lanes get the workspace of a dummy code-block, since every lane reads and writes one.
  const BlockJob dummy_job{.width = 1, .height = 1, .coder = BlockCoder::classic, .bit_planes = 1};
  ArenaScope arena;
  const std::span<uint8_t> dummy_data = arena.allocate<uint8_t>(get_coded_capacity(dummy_job));
  std::ranges::fill(dummy_data, 0);
  VectorMqPolicy::LaneStorage lanes;
  for (size_t lane = 0; lane < kLanes; ++lane) {
    const bool has_block = lane < block_group.size();
    lanes.workspaces[lane] = has_block ? EncoderWorkspace(*block_group[lane].job, block_group[lane].coded->data)
                                       : EncoderWorkspace(dummy_job, dummy_data.data());
    lanes.chunk_counts[lane] = has_block ? get_block_chunk_count(block_group[lane]) : 0;
  }
  VectorMqPolicy policy{&lanes, 0, {}};
  policy.initialize();
  MqEncoder(policy).encode(load<Words>(lanes.chunk_counts));
}

#endif

// MQ-codes a prefix of `blocks`, which is sorted by decreasing length, and returns the number of blocks coded.
size_t mq_encode_leading_blocks(std::span<const EncodeBlockTask> blocks) {
#if SUBBAND_EBCOT_VECTORS
  // One vector iteration takes about as long as this many scalar iterations.
  constexpr uint32_t kVectorCost = 3;
  const std::span<const EncodeBlockTask> block_group = blocks.first(min<size_t>(blocks.size(), kLanes));
  uint32_t chunk_count = 0;
  for (const EncodeBlockTask& block : block_group) chunk_count += get_block_chunk_count(block);
  if (chunk_count > kVectorCost * get_block_chunk_count(block_group[0])) {
    mq_encode_block_group(block_group);
    return block_group.size();
  }
#endif
  mq_encode_single_block(blocks[0]);
  return 1;
}

}  // namespace

void encode_classic_blocks(std::span<EncodeBlockTask> blocks) {
  // A larger batch sorts into more uniform vectors, but fewer of its symbols stay in the cache.
  constexpr size_t kMaxBatchSize = size_t{8} * kLanes;
  while (!blocks.empty()) {
    std::array<EncodeBlockTask, kMaxBatchSize> modeled;
    size_t count = 0;
    for (; count < kMaxBatchSize && !blocks.empty(); blocks = blocks.subspan(1)) {
      model_block(blocks[0]);
      if (blocks[0].coded->pass_count != 0) modeled[count++] = blocks[0];
    }
    std::span<EncodeBlockTask> remaining(modeled.data(), count);
    std::ranges::sort(remaining, std::greater(), get_block_chunk_count);
    while (!remaining.empty()) {
      const size_t encoded_count = mq_encode_leading_blocks(remaining);
      for (const EncodeBlockTask& block : remaining.first(encoded_count))
        stuff_codeword<SingleThreadGroup>(EncoderWorkspace(*block.job, block.coded->data), *block.coded);
      remaining = remaining.subspan(encoded_count);
    }
  }
}

}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#if HWY_ONCE
namespace subband {

HWY_EXPORT(encode_classic_blocks);

void classic::encode_blocks(std::span<EncodeBlockTask> blocks) { HWY_DYNAMIC_DISPATCH(encode_classic_blocks)(blocks); }

}  // namespace subband
#endif
