// Decodes uncompressed data on the CPU. The threads share strips of rows from all images.
#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "base/arena.h"
#include "base/thread_pool.h"
#include "codecs/raw/plan.h"

namespace subband::raw {
namespace {

// A strip of this many samples outweighs its scheduling, and the unpacked rows of this width stay in the L1 or L2
// cache.
constexpr uint64_t kStripSamples = 256 << 10;
constexpr uint32_t kMaxJobWidth = 4096;

struct Strip {
  const DecodeTask* task;
  Range rows;
};

// Writes a byte for each of `sample_count` 1-bit samples. It reads only the bytes that contain them.
void expand_bits(const uint8_t* data, uint64_t bit_offset, size_t sample_count, bool is_msb_first,
                 std::byte* destination) {
  // The product repeats the byte, the mask keeps a different bit of each copy, and the sum carries that bit to bit 7.
  constexpr uint64_t kLowBits = 0x0101010101010101;
  const uint64_t mask = is_msb_first ? 0x0102040810204080 : 0x8040201008040201;
  const auto expand_byte = [&](uint8_t byte) {
    return ((((byte * kLowBits) & mask) + (0x7F * kLowBits)) >> 7) & kLowBits;
  };
  const uint8_t* source = data + (bit_offset / 8);
  const auto write_samples = [&](size_t skipped_count, size_t count) {
    const uint64_t samples = expand_byte(*source++) >> (8 * skipped_count);
    std::memcpy(std::exchange(destination, destination + count), &samples, count);
    sample_count -= count;
  };
  if (const size_t skipped_count = bit_offset % 8; skipped_count != 0)
    write_samples(skipped_count, std::min(8 - skipped_count, sample_count));
  while (sample_count >= 8) write_samples(0, 8);
  if (sample_count != 0) write_samples(0, sample_count);
}

// Whether the output has the order of the stored samples, and their size or a byte for each bit, so that one pass
// decodes them.
bool can_copy_samples(const DecodeTask& task) {
  const auto& plan = task.get_plan<RawDecodePlan>();
  const PixelView& view = task.outputs[0];
  const bool has_sample_size = plan.coding.has_vector_kernel()
                                   ? 8 * view.sample_bytes == plan.coding.bits_allocated
                                   : plan.coding.bits_allocated == 1 && view.sample_bytes == 1;
  return has_sample_size && plan.ycbcr_bits == 0 && !plan.is_bgr && view.conversions == nullptr &&
         view.pixel_stride == size_t{plan.channels_per_plane} * view.sample_bytes &&
         (plan.channels_per_plane == 1 || (plan.outputs.size() == 1 && view.channel_stride == view.sample_bytes));
}

void copy_planes(const DecodeTask& task, Box box) {
  const auto& plan = task.get_plan<RawDecodePlan>();
  const bool has_single_output = plan.outputs.size() == 1;
  for (uint32_t index = 0; index < plan.planes.size(); ++index) {
    const auto [data, rows] = plan.crop_plane(index, box);
    const PixelView& view = task.outputs[has_single_output ? 0 : index];
    const bool is_contiguous = rows.stride == rows.row_size && view.row_stride == box.x.size() * view.pixel_stride;
    const uint32_t rows_per_copy = is_contiguous ? rows.row_count : 1;
    const size_t sample_count = size_t{box.x.size()} * plan.channels_per_plane * rows_per_copy;
    for (uint32_t row = 0; row < rows.row_count; row += rows_per_copy) {
      std::byte* const destination = view.get_address(box.x.begin, box.y.begin + row, has_single_output ? index : 0);
      if (plan.coding.bits_allocated == 1) {
        expand_bits(data, rows.get_row_offset(row), sample_count, plan.coding.is_msb_first, destination);
      } else {
        copy_samples(data + (rows.get_row_offset(row) / 8), sample_count, plan.coding, destination);
      }
    }
  }
}

void decode_strip(const Strip& strip) {
  const DecodeTask& task = *strip.task;
  const auto& plan = task.get_plan<RawDecodePlan>();
  const Range columns = plan.get_box().x;
  if (can_copy_samples(task)) return copy_planes(task, {columns, strip.rows});
  ArenaScope arena;
  const std::span<SourcePlane> planes = arena.allocate<SourcePlane>(plan.planes.size());
  for (uint32_t x = columns.begin; x < columns.end; x += kMaxJobWidth) {
    const Box box{intersect(columns, {x, x + kMaxJobWidth}), strip.rows};
    for (size_t index = 0; index < planes.size(); ++index) planes[index] = plan.crop_plane(index, box);
    for (uint32_t channel = 0; channel < plan.get_channel_count(); channel += kMaxJobChannels)
      run_unpack_job(make_unpack_job(task, box, channel, planes));
  }
}

}  // namespace

void decode_on_cpu(DecodeTasks tasks, size_t thread_count) {
  std::vector<Strip> strips;
  for (const DecodeTask* task : tasks) {
    const auto& plan = task->get_plan<RawDecodePlan>();
    const Box box = plan.get_box();
    const auto row_count =
        static_cast<uint32_t>(ceil_div(kStripSamples, uint64_t{box.x.size()} * plan.get_channel_count()));
    for (uint32_t y = box.y.begin; y < box.y.end; y += row_count)
      strips.push_back({task, intersect(box.y, {y, y + row_count})});
  }
  parallel_for(strips.size(), thread_count, [&](size_t index) { decode_strip(strips[index]); });
}

}  // namespace subband::raw
