#include "codecs/j2k/planner/block_jobs.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/text.h"
#include "codecs/j2k/planner/jobs.h"

namespace subband::j2k {
namespace {

// The planner gathers non-contiguous code-block data up to this total, which suits small images and plans that run
// repeatedly. Beyond it, jobs get fragment lists and the driver gathers them.
constexpr uint64_t kMaxGatheredBytes = uint64_t{1} << 20;

uint32_t get_first_pass(const SegmentContribution& contribution) {
  return contribution.previous != nullptr ? contribution.previous->pass_end : 0;
}

void store_little_endian(uint8_t* destination, uint32_t value) {
  for (int i = 0; i < 4; ++i) destination[i] = static_cast<uint8_t>(value >> (8 * i));
}

}  // namespace

// A truncated contribution is dropped entirely, because its coding passes would decode to unknown values.
inline const SegmentContribution* BlockJobBuilder::find_last_usable(const TagTreeNode& leaf) const {
  const SegmentContribution* contribution = leaf.last_contribution;
  while (contribution != nullptr &&
         (contribution->packet->layer >= layer_count_ || !contribution->packet->is_usable ||
          contribution->offset + contribution->length > contribution->packet->bytes.size())) {
    contribution = contribution->previous;
  }
  return contribution;
}

template <class... Args>
[[gnu::cold, gnu::noinline]] uint64_t BlockJobBuilder::reject_block(BlockJob& job,
                                                                    const SegmentContribution& contribution,
                                                                    std::format_string<Args&...> reason, Args... args) {
  Error error(ErrorCode::invalid_data, format_text("the code-block at byte {} has {}",
                                                   contribution.get_byte_range().begin, format_text(reason, args...)));
  if (!allow_corrupt_data_) throw std::move(error);
  if (!suppressed_error_) suppressed_error_ = error;
  job.coder = BlockCoder::ht;
  job.pass_count = 0;
  return 0;
}

// Assigns to `job` the contributions after `stop`, up to and including `last_usable`, and returns their source offset.
// With `with_lengths`, a table of 32-bit codeword segment lengths precedes the data.
uint64_t BlockJobBuilder::attach_data(BlockJob& job, const SegmentContribution& last_usable,
                                      const SegmentContribution* stop, bool with_lengths) {
  const auto ends_segment = [&](const SegmentContribution& contribution) {
    return with_lengths && (&contribution == &last_usable ||
                            contribution.pass_end == get_classic_segment_end(get_first_pass(contribution), job.style));
  };
  uint64_t length = 0;
  uint64_t segment_count = 0;
  size_t contribution_count = 0;
  uint64_t begin = last_usable.get_byte_range().end;
  bool is_contiguous = !with_lengths;
  for (const SegmentContribution* contribution = &last_usable; contribution != stop;
       contribution = contribution->previous) {
    segment_count += ends_segment(*contribution) ? 1 : 0;
    if (contribution->length == 0) continue;
    is_contiguous = is_contiguous && (length == 0 || contribution->get_byte_range().end == begin);
    begin = contribution->get_byte_range().begin;
    length += contribution->length;
    ++contribution_count;
  }
  if (4 * segment_count + length > INT32_MAX)
    return reject_block(job, last_usable, "{} bytes of data; the limit is {}", 4 * segment_count + length, INT32_MAX);
  job.length = static_cast<uint32_t>(4 * segment_count + length);
  if (is_contiguous) {
    if (range_reader_.is_in_memory()) job.data = range_reader_.retain({begin, begin + length});
    return begin;
  }

  if (!gather_pool_) gather_pool_ = std::make_shared<ObjectPool>();
  const bool should_gather =
      (gathered_bytes_ += length) <= kMaxGatheredBytes || length <= sizeof(Fragment) * contribution_count;
  const std::span<uint8_t> bytes = gather_pool_->create_array<uint8_t>(should_gather ? job.length : 4 * segment_count);
  Fragment* fragment = nullptr;
  job.data = bytes.data();
  if (!should_gather) {
    const std::span<Fragment> fragments =
        gather_pool_->create_array<Fragment>(contribution_count + (with_lengths ? 1 : 0));
    fragments.front() = bytes;  // The first fragment is the table of segment lengths, if there is one.
    fragment = fragments.data() + fragments.size();
    job.data = reinterpret_cast<const uint8_t*>(fragments.data());
    job.style |= kFragmented;
  }
  uint32_t end = job.length;
  uint32_t segment_end = end;
  for (const SegmentContribution* contribution = &last_usable; contribution != stop;
       contribution = contribution->previous) {
    end -= contribution->length;
    if (contribution->length != 0 && should_gather)
      pending_copies_.push_back({&bytes[end], contribution->get_byte_range()});
    if (contribution->length != 0 && !should_gather)
      pending_fragments_.push_back({--fragment, contribution->get_byte_range()});
    if (with_lengths && (contribution->previous == stop || ends_segment(*contribution->previous))) {
      store_little_endian(&bytes[4 * --segment_count], std::exchange(segment_end, end) - end);
    }
  }
  return begin;
}

// Only the last HT set that has a non-empty cleanup segment is decoded (T.814 B.3).
inline uint64_t BlockJobBuilder::fill_ht_job(BlockJob& job, const TagTreeNode& leaf,
                                             const SegmentContribution& last_usable) {
  const SegmentContribution* last = &last_usable;
  const SegmentContribution* cleanup = last;
  uint64_t refinement_length = 0;
  // The loop terminates because the first HT contribution of a code-block is a non-empty cleanup segment.
  for (; cleanup->pass_end % 3 != 1 || cleanup->length == 0; cleanup = cleanup->previous) {
    refinement_length += cleanup->length;
    if (cleanup->pass_end % 3 == 1) {
      last = cleanup->previous;
      refinement_length = 0;
    }
  }
  const uint32_t zero_bit_planes = leaf.zero_bit_planes + cleanup->pass_end / 3U;
  if (zero_bit_planes >= job.bit_planes)
    return reject_block(job, *cleanup, "{} zero bit-planes; expected fewer than the subband's {} bit-planes",
                        zero_bit_planes, job.bit_planes);
  if (cleanup->length < 2 || cleanup->length > UINT16_MAX) {
    return reject_block(job, *cleanup, "an HT cleanup segment of {} bytes; expected 2 to 65535", cleanup->length);
  }
  if (refinement_length == 0 || zero_bit_planes + 1 == job.bit_planes) last = cleanup;
  job.zero_bit_planes = static_cast<uint8_t>(zero_bit_planes);
  job.pass_count = static_cast<uint8_t>(1 + last->pass_end - cleanup->pass_end);
  job.cleanup_length = static_cast<uint16_t>(cleanup->length);
  if (last != cleanup || !range_reader_.is_in_memory()) return attach_data(job, *last, cleanup->previous, false);
  job.length = cleanup->length;
  job.data = range_reader_.retain(cleanup->get_byte_range());
  return cleanup->get_byte_range().begin;
}

inline uint64_t BlockJobBuilder::fill_classic_job(BlockJob& job, const TagTreeNode& leaf,
                                                  const SegmentContribution& last_usable) {
  const int max_passes = 3 * (job.bit_planes - leaf.zero_bit_planes) - 2;
  if (leaf.zero_bit_planes > job.bit_planes) {
    return reject_block(job, last_usable, "{} zero bit-planes; expected at most the subband's {} bit-planes",
                        leaf.zero_bit_planes, job.bit_planes);
  }
  // Some encoders signal coding passes below the last bit-plane. They carry no information and are dropped.
  if (last_usable.pass_end > max_passes && !excess_passes_offset_)
    excess_passes_offset_ = last_usable.get_byte_range().begin;
  if (max_passes < 1) return 0;
  const SegmentContribution* last = &last_usable;
  while (get_first_pass(*last) >= get_classic_segment_end(max_passes - 1, job.style)) last = last->previous;
  job.coder = BlockCoder::classic;
  job.pass_count = static_cast<uint8_t>(std::min<int>(last->pass_end, max_passes));
  job.zero_bit_planes = leaf.zero_bit_planes;
  return attach_data(job, *last, nullptr, (job.style & (block_style::kBypass | block_style::kTerminateEachPass)) != 0);
}

void BlockJobBuilder::add_blocks(const BlockJob& band_template, Box band_bounds, Log2Size block_size,
                                 const TagTreeNode& root, Box precinct_blocks, Box requested_blocks) {
  const int depth = get_tag_tree_depth(precinct_blocks);
  // Four horizontally adjacent code-blocks share their tag tree ancestor at this level, so it is looked up once.
  const int ancestor_level = std::min(depth, 2);
  if (root.children == nullptr)
    return add_zero_blocks(plan_, band_template, get_partition_bounds(requested_blocks, block_size, band_bounds));
  for (uint32_t y = requested_blocks.y.begin; y < requested_blocks.y.end; ++y) {
    const Range rows = get_partition_bounds({y, y + 1}, block_size.y, band_bounds.y);
    const TagTreeNode* ancestor = nullptr;
    for (uint32_t x = requested_blocks.x.begin; x < requested_blocks.x.end; ++x) {
      BlockJob& job =
          add_block(plan_, band_template, {get_partition_bounds({x, x + 1}, block_size.x, band_bounds.x), rows});
      const uint32_t column = x - precinct_blocks.x.begin;
      if (x == requested_blocks.x.begin || column % 4 == 0)
        ancestor = find_node(&root, depth, ancestor_level, column, y - precinct_blocks.y.begin);
      const TagTreeNode* leaf = find_node(ancestor, ancestor_level, 0, column, y - precinct_blocks.y.begin);
      const SegmentContribution* last_usable = leaf != nullptr ? find_last_usable(*leaf) : nullptr;
      uint64_t offset = 0;
      if (last_usable != nullptr && last_usable->kind == SegmentContribution::Kind::ht)
        offset = fill_ht_job(job, *leaf, *last_usable);
      if (last_usable != nullptr && last_usable->kind == SegmentContribution::Kind::classic)
        offset = fill_classic_job(job, *leaf, *last_usable);
      if (job.pass_count != 0 || x == requested_blocks.x.begin || !try_merge_zero_blocks(plan_.blocks))
        plan_.block_offsets.push_back(offset);
    }
  }
}

void BlockJobBuilder::fetch_block_data() {
  if (excess_passes_offset_) {
    plan_.warnings.push_back(format_text(
        "the code-block at byte {} has more coding passes than its bit-planes allow; the excess passes are ignored",
        *excess_passes_offset_));
  }
  const auto for_each_unfetched = [&](auto&& visit) {
    for (size_t index = 0; index < plan_.blocks.size(); ++index) {
      BlockJob& job = plan_.blocks[index];
      const uint64_t offset = plan_.block_offsets[index];
      if (job.data == nullptr && job.length != 0) visit(job, ByteInterval{offset, offset + job.length});
    }
  };
  if (!range_reader_.is_in_memory()) {
    std::vector<ByteInterval> ranges;
    for_each_unfetched([&](const BlockJob&, ByteInterval range) { ranges.push_back(range); });
    for (const PendingCopy& copy : pending_copies_) ranges.push_back(copy.source);
    for (const PendingFragment& fragment : pending_fragments_) ranges.push_back(fragment.source);
    range_reader_.load(std::move(ranges));
    for_each_unfetched([&](BlockJob& job, ByteInterval range) { job.data = range_reader_.retain(range); });
  }
  for (const auto& [destination, source] : pending_copies_)
    std::memcpy(destination, range_reader_.peek(source.begin, source.size()).data(), source.size());
  for (const auto& [destination, source] : pending_fragments_)
    *destination = {range_reader_.retain(source), source.size()};
  if (gather_pool_) plan_.owners.push_back(std::move(gather_pool_));
  range_reader_.release_buffers(plan_.owners);
}

}  // namespace subband::j2k
