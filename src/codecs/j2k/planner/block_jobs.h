// Tier-1 (block decoding) jobs from the parsed packet headers.
#pragma once

#include <array>
#include <cstdint>
#include <format>
#include <memory>
#include <optional>
#include <vector>

#include "base/input.h"
#include "base/object_pool.h"
#include "codecs/j2k/codestream/packet.h"
#include "codecs/j2k/plan/fragments.h"
#include "codecs/j2k/plan/plans.h"
#include "subband/error.h"

namespace subband::j2k {

// What a request needs from one subband.
struct RequestedBand {
  // The fields that all its code-blocks share.
  BlockJob job_template;
  Box bounds;
  // The partition indices of the required code-blocks. If it is empty, the members above are not set.
  Box blocks;
  // Whether the subband has one precinct and one code-block, which is required. `job_template` then has its position.
  bool is_single_block = false;
};
using RequestedBands = std::array<RequestedBand, 3>;

// Converts the segment contributions of code-blocks into block jobs and resolves the data pointers of those jobs.
class BlockJobBuilder {
 public:
  // Only contributions from the first `layer_count` layers are used. With `allow_corrupt_data`, an invalid code-block
  // decodes as zeros instead of throwing.
  BlockJobBuilder(J2kDecodePlan& plan, RangeReader& range_reader, uint32_t layer_count, bool allow_corrupt_data)
      : plan_(plan), range_reader_(range_reader), layer_count_(layer_count), allow_corrupt_data_(allow_corrupt_data) {}

  // Each job starts as a copy of `band_template`, which holds the fields that all code-blocks of a subband share.

  // Adds jobs for `requested_blocks`, a subset of the `precinct_blocks` that the tag tree at `root` covers. Both are
  // indices in the partition of `band_bounds` into code-blocks of `block_size`.
  void add_blocks(const BlockJob& band_template, Box band_bounds, Log2Size block_size, const TagTreeNode& root,
                  Box precinct_blocks, Box requested_blocks);

  // Reads the compressed data of all jobs with coalesced reads and sets their pointers. Call it once, after the last
  // job.
  void fetch_block_data();

  // Returns the first error that `allow_corrupt_data` suppressed.
  [[nodiscard]] const std::optional<Error>& get_suppressed_error() const { return suppressed_error_; }

 private:
  struct PendingCopy {
    uint8_t* destination;
    ByteInterval source;
  };
  struct PendingFragment {
    Fragment* destination;
    ByteInterval source;
  };

  [[nodiscard]] const SegmentContribution* find_last_usable(const TagTreeNode& leaf) const;
  uint64_t fill_ht_job(BlockJob& job, const TagTreeNode& leaf, const SegmentContribution& last_usable);
  uint64_t fill_classic_job(BlockJob& job, const TagTreeNode& leaf, const SegmentContribution& last_usable);
  uint64_t attach_data(BlockJob& job, const SegmentContribution& last_usable, const SegmentContribution* stop,
                       bool with_lengths);
  template <class... Args>
  uint64_t reject_block(BlockJob& job, const SegmentContribution& contribution, std::format_string<Args&...> reason,
                        Args... args);

  J2kDecodePlan& plan_;
  RangeReader& range_reader_;
  uint32_t layer_count_;
  bool allow_corrupt_data_;
  std::optional<Error> suppressed_error_;
  std::optional<uint64_t> excess_passes_offset_;
  // This pool holds the gathered data of non-contiguous code-blocks, or their fragment lists.
  std::shared_ptr<ObjectPool> gather_pool_;
  uint64_t gathered_bytes_ = 0;
  std::vector<PendingCopy> pending_copies_;
  std::vector<PendingFragment> pending_fragments_;
};

}  // namespace subband::j2k
