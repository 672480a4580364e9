#include "codecs/j2k/cpu/tile_decoder.h"
#include "codecs/j2k/drivers.h"
#include "codecs/j2k/ht/decode_cpu.h"
#include "codecs/j2k/thin_regions.h"
#include "codecs/j2k/wavelet/strip_synthesis.h"

#include <algorithm>
#include <list>
#include <memory>
#include <vector>

namespace subband::j2k {
namespace {

class TileGroupDecoder {
 public:
  explicit TileGroupDecoder(DecodeGroup& group)
      : group_(group), decoders_(arena_.allocate<TileDecoder>(group.get_items().size())) {
    for (size_t i = 0; i < decoders_.size(); ++i) std::construct_at(&decoders_[i], group.get_items()[i], group, arena_);
    order_ =
        group.sort_blocks([&](BlockIndex index) { return decoders_[index.item].get_block_row_bands()[index.block]; },
                          [](const BlockJob& job) { return get_decode_sort_key(job); }, arena_);
  }

  void run() const {
    group_.run(
        {[&](uint32_t depth, uint32_t row_band, std::vector<RowTask>& row_tasks) {
           list_row_tasks(depth, row_band, row_tasks);
         },
         [&](const RowTask& row_task) { run_row_task(row_task); },
         [&](BlockCoder coder, size_t first, size_t count) { decode_block_run(coder, order_.subspan(first, count)); }});
  }

 private:
  void decode_block_run(BlockCoder coder, std::span<const BlockIndex> indices) const {
    ArenaScope arena;
    const std::span<BlockTask> blocks = arena.allocate<BlockTask>(indices.size());
    const std::span<BlockIndex> decoded_indices = arena.allocate<BlockIndex>(indices.size());
    const std::span<uint64_t> skipped_rows = arena.allocate<uint64_t>(indices.size());
    size_t count = 0;
    for (const BlockIndex index : indices) {
      const BlockJob& job = group_.get_job(index);
      const TileDecoder& decoder = decoders_[index.item];
      const bool has_coded_cells = decoder.get_coded_cells(job.plane).is_enabled();
      if (has_coded_cells && job.pass_count == 0) continue;
      decoded_indices[count] = index;
      skipped_rows[count] = has_coded_cells && coder == BlockCoder::ht ? UINT64_MAX : 0;
      blocks[count++] = {join_fragments(job, arena), &decoder.get_plane(job.plane), BlockError::none};
    }
    coder == BlockCoder::ht ? ht::decode_blocks_without_zero_rows(blocks.first(count), skipped_rows.first(count))
                            : decode_blocks(coder, blocks.first(count));
    for (size_t i = 0; i < count; ++i) {
      const BlockJob& job = *blocks[i].job;
      const wavelet::CodedCells& cells = decoders_[decoded_indices[i].item].get_coded_cells(job.plane);
      if (cells.is_enabled()) cells.mark_block(job, skipped_rows[i]);
      group_.record_error(decoded_indices[i], blocks[i].error);
    }
  }

  void list_row_tasks(uint32_t depth, uint32_t row_band, std::vector<RowTask>& row_tasks) const {
    for (uint32_t item = 0; item < decoders_.size(); ++item) {
      const TileDecoder& decoder = decoders_[item];
      const auto add_strips = [&](uint32_t job, Box box, uint64_t channel_count) {
        wavelet::for_each_strip(box.x, [&](Range columns) {
          row_tasks.push_back({depth, item, job, box.y, columns.size() * channel_count, columns});
        });
      };
      if (depth == 0) {
        for (uint32_t index = 0; const OutputJob& job : decoder.get_item().get_pixel_jobs())
          add_strips(index++, {job.box.x, intersect(job.box.y, group_.get_row_bands()[row_band])}, job.channel_count);
        continue;
      }
      for (uint32_t index = 0; const WaveletJob& job : decoder.get_item().get_wavelets()) {
        if (job.depth == depth && !decoder.is_streamed(job))
          add_strips(index, {decoder.get_plane(job.output).box.x, decoder.get_new_rows(job, row_band)}, 1);
        ++index;
      }
    }
  }

  void run_row_task(const RowTask& row_task) const {
    const TileDecoder& decoder = decoders_[row_task.item];
    const Box window{row_task.columns, row_task.rows};
    row_task.depth == 0 ? decoder.write_pixels(decoder.get_item().get_pixel_jobs()[row_task.job], window)
                        : decoder.synthesize(decoder.get_item().get_wavelets()[row_task.job], window);
  }

  ArenaScope arena_;
  DecodeGroup& group_;
  std::span<TileDecoder> decoders_;
  std::span<const BlockIndex> order_;
};

}  // namespace

void decode_on_cpu(DecodeTasks tasks, size_t thread_count) {
  std::list<DecodeJobs> cropped_jobs;
  DecodeGroup::for_each(split_thin_regions(make_work_items(tasks), cropped_jobs), thread_count,
                        [](DecodeGroup& group) { TileGroupDecoder(group).run(); });
}

}  // namespace subband::j2k
