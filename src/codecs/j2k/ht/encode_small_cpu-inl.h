// Builds the cleanup bit-streams of small code-blocks with one block per lane, because their rows would leave most
// lanes idle.
#if defined(SUBBAND_J2K_HT_ENCODE_SMALL_CPU_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SUBBAND_J2K_HT_ENCODE_SMALL_CPU_INL_H
#undef SUBBAND_J2K_HT_ENCODE_SMALL_CPU_INL_H
#else
#define SUBBAND_J2K_HT_ENCODE_SMALL_CPU_INL_H
#endif

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/arena.h"
#include "base/geometry.h"
#include "base/portable.h"
#include "codecs/j2k/ht/encode.h"
#include "codecs/j2k/plan/coded_block.h"
#include "simd/transpose-inl.h"
#include "simd/vector-inl.h"

#include "codecs/j2k/block_rows-inl.h"
#include "codecs/j2k/coefficients-inl.h"
#include "codecs/j2k/ht/encode_quads-inl.h"
#include "codecs/j2k/ht/encode_quads_cpu-inl.h"
#include "codecs/j2k/ht/encode_segment-inl.h"
#include "codecs/j2k/ht/encode_streams_cpu-inl.h"

SUBBAND_BEGIN_TARGET
namespace subband::HWY_NAMESPACE {
namespace {

#if SUBBAND_VECTORS
// One bit-stream per lane, packed as it is appended. The result is the same array of prefix sums that `BitStream::pack`
// produces.
class LaneStreams {
 public:
  HWY_INLINE LaneStreams(ArenaScope& arena, uint32_t max_words)
      : stride_(round_up(max_words, kLanes) + (4 * kLanes)),
        first_(arena.allocate<uint32_t>((size_t{stride_} * kLanes) + kLanes).data() + kLanes),
        position_(make_lane_indices<Words>() * (32 * stride_)) {}

  [[nodiscard]] HWY_INLINE static bool any_lane(simd::Mask<uint32_t> mask) { return any(mask); }

  template <size_t kCount>
  HWY_INLINE void append(const Words (&bits)[kCount], const Words (&lengths)[kCount]) {
    SUBBAND_UNROLL
    for (size_t i = 0; i < kCount; ++i) {
      sum_ += bits[i] << (position_ & 31U);
      simd::hn::ScatterIndex(sum_.raw, simd::Tag<uint32_t>(), first_, as_signed(position_ >> 5).raw);
      sum_ += (bits[i] >> 1) >> (~position_ & 31U);
      position_ += lengths[i];
    }
  }

  [[nodiscard]] HWY_INLINE BitStream finish(uint32_t lane) const {
    const uint32_t bits = extract_last_lane(permute(position_, Words(lane))) - (32 * stride_ * lane);
    return {first_ + (size_t{lane} * stride_), bits, permute(sum_, Words(lane))};
  }

 private:
  uint32_t stride_;
  uint32_t* first_;
  Words position_;
  Words sum_ = 0U;
};

// Encodes the longest prefix of a span of code-blocks that is small enough to share a vector.
class SmallBlockEncoder {
 public:
  HWY_INLINE explicit SmallBlockEncoder(std::span<const EncodeBlockTask> blocks) {
    size_t count = 0;
    uint32_t steps_saved = 0;
    for (const EncodeBlockTask& block : blocks.first(min<size_t>(blocks.size(), kLanes))) {
      const uint32_t width = max(width_, 4 * ht::get_pair_columns(*block.job));
      const uint32_t height = max(height_, 2 * ht::get_quad_rows(*block.job));
      if (width > kLanes || width * height > kMaxSamples || block.job->roi_shift != 0 || needs_64_bit_path(block))
        break;
      width_ = width;
      height_ = height;
      steps_saved += ht::get_quad_rows(*block.job) + 2;
      ++count;
    }
    // One quad here takes about as long as two rows in `encode_quads`.
    if (width_ * height_ / 2 < steps_saved) blocks_ = blocks.first(count);
  }

  // Returns the length of the prefix, or 0 if encoding one code-block at a time is faster.
  [[nodiscard]] HWY_INLINE size_t size() const { return blocks_.size(); }

  // Returns the number of code-blocks that need a segment, whose streams it writes to `cleanups`.
  HWY_NOINLINE size_t encode(CleanupStreams* cleanups, ArenaScope& arena) {
    read_samples(arena);
    const uint32_t quad_count = width_ * height_ / 4;
    LaneStreams magsgn(arena, 4 * quad_count);
    LaneStreams vlc(arena, quad_count + 1);
    LaneStreams mel_symbols(arena, quad_count);
    uint32_t magnitudes[kLanes];
    store(encode_all_quads(magsgn, vlc, mel_symbols), magnitudes);
    size_t segment_count = 0;
    for (uint32_t lane = 0; lane < size(); ++lane) {
      const EncodeBlockTask& block = blocks_[lane];
      const bool has_overflow = magnitudes[lane] >> (block.job->bit_planes - ht::get_cleanup_plane(*block.job)) != 0;
      record_cleanup_result(*block.coded, *block.job, 0, has_overflow);
      if (magnitudes[lane] != 0 && !has_overflow)
        cleanups[segment_count++] = {&block, magsgn.finish(lane), vlc.finish(lane), mel_symbols.finish(lane)};
    }
    return segment_count;
  }

 private:
  static constexpr uint32_t kMaxSamples = 256;

  // Transposes the code-blocks into one vector per sample position, as 2 * magnitude + sign. Lanes whose block does not
  // contain the position are unspecified.
  HWY_INLINE void read_samples(ArenaScope& arena) {
    const size_t count = size_t{width_} * height_;
    const size_t stride = round_up<size_t>(count, kLanes) + kLanes;
    uint32_t* const by_block = arena.allocate<uint32_t>(2 * stride * kLanes).data();
    for (size_t lane = 0; lane < size(); ++lane) {
      const BlockJob job = *blocks_[lane].job;
      const CoefficientType coefficient_type = blocks_[lane].plane->coefficient_type;
      const SignMagnitudeSplitter<Words> splitter(QuadEncoder<Words>::get_dropped_bits(job));
      BlockRowCursor rows(*blocks_[lane].plane, job);
      for (size_t y = 0; y < job.height; ++y) {
        const SignMagnitude<Words> row = load_columns<Words>(splitter, coefficient_type, rows.next_row(), 0);
        store((min(row.magnitude, SignMagnitudeSplitter<Words>::kOverflowMagnitude) << 1) | row.negative,
              by_block + (lane * stride) + (y * width_));
      }
      widths_[lane] = job.width;
      heights_[lane] = job.height;
    }
    samples_ = by_block + (stride * kLanes);
    for (size_t i = 0; i < count; i += kLanes)
      transpose_square<Words>(by_block + i, stride, samples_ + (i * kLanes), kLanes);
  }

  // Returns the OR of each code-block's magnitudes.
  HWY_INLINE Words encode_all_quads(LaneStreams& magsgn, LaneStreams& vlc, LaneStreams& mel_symbols) const {
    // The streams have capacity for any magnitude, so the blocks' own limits on the exponent bound are unnecessary.
    BlockJob max_depth_job{};
    max_depth_job.bit_planes = 30;
    max_depth_job.zero_bit_planes = 29;
    QuadEncoder<Words> encoder(max_depth_job);
    BitField<Words>{(1U << kVlcLeadBits) - 1, kVlcLeadBits}.append_to(vlc);
    // This line buffer has the bottom samples of the previous quad row, followed by a zero.
    Words above[kLanes + 1];
    for (uint32_t x = 0; x <= width_; ++x) above[x] = 0U;
    Words all_magnitudes = 0U;
    for (uint32_t y = 0; y < height_; y += 2) {
      const Words widths[2] = {select(load<Words>(heights_) > y, load<Words>(widths_), 0U),
                               select(load<Words>(heights_) > y + 1, load<Words>(widths_), 0U)};
      Words previous_right = 0U;
      Words previous_significance = 0U;
      Words previous_record = 0U;
      for (uint32_t x = 0; x < width_; x += 2) {
        SignMagnitude<Words> samples[4];
        SUBBAND_UNROLL
        for (uint32_t j = 0; j < 4; ++j) {
          const auto sample = load<Words>(samples_ + (size_t{((y + (j % 2)) * width_) + x + (j / 2)} * kLanes));
          samples[j] = {sample & 1U, select(widths[j % 2] > x + (j / 2), sample >> 1, 0U)};
          all_magnitudes |= samples[j].magnitude;
        }
        const Quad<Words> quad = encoder.make_quad(samples);
        const QuadNeighbors<Words> neighbors{previous_right | above[x], above[x + 1] | above[x + 2],
                                             previous_significance};
        previous_right = above[x + 1];
        above[x] = quad.exponent_arguments[1];
        above[x + 1] = quad.exponent_arguments[3];
        previous_significance = quad.significance;
        const Words record = encode_quad(encoder, quad, neighbors, y == 0, widths[0] > x, magsgn);
        if (x % 4 != 0) encode_pair(previous_record, record, Words(y) == 0U, vlc, mel_symbols);
        previous_record = record;
      }
    }
    return all_magnitudes;
  }

  std::span<const EncodeBlockTask> blocks_;
  // The bounding rectangle of the code-blocks in samples, rounded up to whole quad pairs.
  uint32_t width_ = 0;
  uint32_t height_ = 0;
  uint32_t widths_[kLanes] = {};
  uint32_t heights_[kLanes] = {};
  uint32_t* samples_ = nullptr;
};
#endif

}  // namespace
}  // namespace subband::HWY_NAMESPACE
SUBBAND_END_TARGET

#endif
