#include "codecs/j2k/cuda/descriptors.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/cache_prefetch.h"
#include "codecs/j2k/cuda/descriptor_builder.h"
#include "codecs/j2k/plan/recoding.h"

namespace subband::j2k {
namespace {

// The conditions that fusing a pixel job with the adjacent DWT level has in both directions.
template <class Builder, class Descriptor>
bool has_uniform_dwt_channels(const Builder& builder, const Descriptor& descriptor) {
  const auto& first = descriptor.channel_views[0];
  for (uint32_t c = 0; c < descriptor.job.channel_count; ++c) {
    const uint32_t plane = descriptor.job.channels[c].plane;
    const auto& view = descriptor.channel_views[c];
    if (builder.find_dwt_job(plane) == nullptr || builder.get_plane(plane).box != descriptor.job.box ||
        view.sample_bytes != first.sample_bytes || view.row_stride != first.row_stride ||
        view.pixel_stride != first.pixel_stride) {
      return false;
    }
  }
  return !descriptor.needs_int64;
}

template <class Builder>
bool can_fuse(const Builder& builder, const pixels::OutputDescriptor& descriptor) {
  const OutputJob& job = descriptor.job;
  if (!descriptor.is_passthrough || job.channel_count % 2 == 0 || descriptor.channel_views[0].sample_bytes > 4 ||
      !has_uniform_dwt_channels(builder, descriptor)) {
    return false;
  }
  const WaveletJob& first = *builder.find_dwt_job(job.channels[0].plane);
  return std::ranges::all_of(std::span(job.channels, job.channel_count), [&](const Channel& channel) {
    const WaveletJob& level = *builder.find_dwt_job(channel.plane);
    return channel.subsampling_x == 1 && channel.subsampling_y == 1 && level.bounds == first.bounds &&
           builder.get_dwt_variant(level) == builder.get_dwt_variant(first);
  });
}

// For a job that `can_fuse`, checks the conditions of wavelet::launch_two_level_inverse_dwt.
template <class Builder>
bool can_fuse_two_levels(const Builder& builder, const OutputJob& job) {
  const auto has_whole_subband = [&](const WaveletJob& level, Orientation band) {
    return builder.get_plane(level.bands[static_cast<int>(band)]).box ==
           Box{get_subband_extent(level.bounds.x, is_high_in_x(band)),
               get_subband_extent(level.bounds.y, is_high_in_y(band))};
  };
  const auto has_whole_subbands = [&](const WaveletJob& level) {
    return has_whole_subband(level, Orientation::ll) && has_whole_subband(level, Orientation::hl) &&
           has_whole_subband(level, Orientation::lh) && has_whole_subband(level, Orientation::hh);
  };
  return wavelet::TwoLevelPartition::supports(job.box) &&
         std::ranges::all_of(std::span(job.channels, job.channel_count), [&](const Channel& channel) {
           const WaveletJob& fine = *builder.find_dwt_job(channel.plane);
           const WaveletJob* const coarse = builder.find_dwt_job(fine.bands[0]);
           return coarse != nullptr && coarse + 1 == &fine && fine.bounds == job.box &&
                  coarse->bounds == builder.get_plane(coarse->output).box &&
                  builder.get_dwt_variant(*coarse) == builder.get_dwt_variant(fine) && has_whole_subbands(fine) &&
                  has_whole_subbands(*coarse);
         });
}

template <class Builder>
bool can_fuse(const Builder& builder, const pixels::InputDescriptor& descriptor) {
  const InputJob& job = descriptor.job;
  if (descriptor.channel_views[0].sample_bytes > 2 || !has_uniform_dwt_channels(builder, descriptor)) return false;
  for (uint32_t c = 0; c < job.channel_count; ++c) {
    const InputChannel& channel = job.channels[c];
    const pixels::InputChannelView& view = descriptor.channel_views[c];
    const bool is_aligned =
        (reinterpret_cast<uintptr_t>(view.origin) | view.row_stride | view.pixel_stride) % view.sample_bytes == 0;
    if (channel.bits != job.channels[0].bits || channel.is_signed != job.channels[0].is_signed || !is_aligned ||
        view.pixel_stride > UINT32_MAX || (view.sample_bytes == 1 && channel.is_signed)) {
      return false;
    }
  }
  return true;
}

// The descriptors of a Prototype are copied to other tiles. So except for the code-blocks' own, they must not depend on
// the coding passes, and only `origin` may depend on the address of the output.
template <class Builder>
void add_tile(Builder& builder, const DecodeWorkItem& item) {
  const int64_t* const palettes = builder.add_palettes(item.plan->palettes);
  uint32_t& index = builder.cursor.output_descriptors;
  for (const OutputJob& job : item.get_pixel_jobs()) {
    auto descriptor = pixels::make_output_descriptor(job, builder.get_plan_planes(), item.task->outputs, palettes);
    const bool is_fused = can_fuse(builder, descriptor);
    if (is_fused) {
      const uint32_t plane = job.channels[0].plane;
      const uint32_t variant = builder.get_dwt_variant(*builder.find_dwt_job(plane));
      const uint32_t fused_variant = wavelet::get_fused_inverse_variant(variant, job.channel_count);
      // Another pixel job might need the plane between the two levels.
      if (item.get_pixel_jobs().size() == 1 && wavelet::has_two_level_kernel(fused_variant) &&
          can_fuse_two_levels(builder, job)) {
        builder.add_warp_tasks(kFirstTwoLevelList + fused_variant, index, builder.count_two_level_strips(plane));
        for (const Channel& channel : std::span(job.channels, job.channel_count))
          builder.fuse_second_level(channel.plane);
      } else {
        builder.add_warp_tasks(kFirstFusedList + fused_variant, index, builder.count_dwt_warps(plane, false));
      }
    } else {
      builder.add_warp_tasks(kUnfusedList, index, pixels::get_warp_count(job.box));
    }
    for (Channel& channel : std::span(descriptor.job.channels, job.channel_count))
      channel.plane = builder.bind_channel(channel.plane, is_fused);
    builder.append(&Sections::output_descriptors, index, descriptor);
  }
  builder.add_dwt_and_planes(false);
  builder.add_source_blocks([](const BlockJob& job) { return get_decode_scratch_bytes(job); });
}

template <class Builder>
void add_tile(Builder& builder, const EncodeWorkItem& item) {
  uint32_t& index = builder.cursor.input_descriptors;
  for (const InputJob& job : item.get_pixel_jobs()) {
    auto descriptor = pixels::make_input_descriptor(job, item.plan->planes, item.task->inputs.data());
    const bool is_fused = can_fuse(builder, descriptor);
    if (!is_fused) builder.add_warp_tasks(kUnfusedList, index, pixels::get_warp_count(job.box));
    for (uint32_t c = 0; c < job.channel_count; ++c) {
      const uint32_t plane = job.channels[c].plane;
      const bool has_mct = c < 3 && job.transform != ComponentTransform::none;
      // The warps of channel 0 process all three channels of the MCT.
      if (is_fused && (c == 0 || !has_mct)) {
        const uint32_t variant = wavelet::get_fused_forward_variant(builder.get_plane(plane).coefficient_type,
                                                                    descriptor.channel_views[0].sample_bytes, has_mct);
        builder.add_warp_tasks(kFirstFusedList + variant, (index * kMaxJobChannels) + c,
                               builder.count_dwt_warps(plane, true));
      }
      descriptor.job.channels[c].plane = builder.bind_channel(plane, is_fused);
    }
    builder.append(&Sections::input_descriptors, index, descriptor);
  }
  builder.add_dwt_and_planes(true);
  builder.add_encode_blocks();
  for (const BlockJob& job : item.get_blocks())
    builder.add_coded_block(job, item.plan->needs_truncation_points, *item.task);
}

// The decoder and the encoder of a code-block run one after the other, so they share its scratch memory.
template <class Builder>
void add_tile(Builder& builder, const RecodeWorkItem& item) {
  const BlockCoder target_coder = item.plan->target_coder;
  builder.add_dwt_and_planes(false);
  const auto get_scratch_bytes = [&](const BlockJob& job) {
    return std::max(get_decode_scratch_bytes(job), get_encode_scratch_bytes(make_target_job(job, target_coder)));
  };
  uint64_t scratch_offset = builder.cursor.scratch_bytes / kScratchUnit;
  builder.add_source_blocks(get_scratch_bytes);
  for (const BlockJob& job : item.get_blocks()) {
    BlockJob target = make_target_job(job, target_coder);
    target.plane = builder.get_global_index(job.plane);
    builder.add_target_block({target, static_cast<uint32_t>(scratch_offset), 0});
    builder.add_coded_block(target, target_coder == BlockCoder::classic, *item.task);
    scratch_offset += ceil_div(get_scratch_bytes(job), kScratchUnit);
  }
}

// Another core has written the plans of a batch, and they exceed the L2 cache. The hardware prefetcher follows an array
// once its start has been requested, whereas requesting all of it would stall this core.
template <class Item>
void prefetch_next_items(std::span<const Item> items, size_t index, bool needs_geometry) {
  constexpr size_t kArrayStartBytes = 256;
  if (index + 2 < items.size()) {
    prefetch_memory(std::span(items[index + 2].plan, 1));
    prefetch_memory(std::span(items[index + 2].tile, 1));
  }
  if (index + 1 == items.size()) return;
  const Item& next = items[index + 1];
  if constexpr (Item::kHasPixelJobs) prefetch_memory(next.get_pixel_jobs(), kArrayStartBytes);
  if (needs_geometry) {
    prefetch_memory(next.get_wavelets(), kArrayStartBytes);
    prefetch_memory(next.get_planes(), kArrayStartBytes);
  }
  prefetch_memory(next.get_blocks(), kArrayStartBytes);
}

bool has_same_geometry(const TileView& tile, const TileView& other) {
  const auto is_same_plane = [](const Plane& a, const Plane& b) {
    return a.box == b.box && a.coefficient_type == b.coefficient_type;
  };
  static_assert(sizeof(WaveletJob) == 14 * sizeof(uint32_t), "its bytes are compared, so it must have no padding");
  const std::span<const std::byte> jobs = std::as_bytes(tile.get_wavelets());
  return tile.tile->planes == other.tile->planes && jobs.size() == other.get_wavelets().size_bytes() &&
         (jobs.empty() || std::memcmp(jobs.data(), other.get_wavelets().data(), jobs.size_bytes()) == 0) &&
         std::ranges::equal(tile.get_planes(), other.get_planes(), is_same_plane);
}

// Returns the path of a tile whose codewords are not in pinned memory.
TileUpload select_upload_path(const DecodeWorkItem& item) {
  constexpr uint64_t kPacketHeaderBytes = 512;
  if (item.task->plan->source_device) return {.path = UploadPath::on_device, .range = {}};
  const std::span<const uint8_t> range = item.plan->codeword_range;
  if (range.empty() || range.size() > item.plan->codeword_bytes + (item.plan->codeword_bytes / 4) + kPacketHeaderBytes)
    return {};
  return {.path = UploadPath::staged_range, .range = range};
}
TileUpload select_upload_path(const TileView& /*item*/) { return {}; }

// Returns an empty vector unless the copy engine should read the codewords of all `items`.
template <class Item>
cuda::PinnedRanges find_pinned_ranges(std::span<const Item> items) {
  cuda::PinnedRangeFinder finder(kMaxPinnedExpansion);
  const auto add_codewords = [&](const Item& item) {
    if constexpr (Item::kHasPixelJobs) {
      if (item.task->plan->source_device) return true;
      if (!item.plan->codeword_range.empty()) return finder.add(item.plan->codeword_range, item.plan->codeword_bytes);
    }
    return std::ranges::all_of(item.get_blocks(), [&](const BlockJob& job) {
      return !is_fragmented(job) && finder.add({job.data, job.length});
    });
  };
  for (const Item& item : items) {
    if (!add_codewords(item)) return {};
    finder.end_item();
  }
  return std::move(finder).finish();
}

}  // namespace

ArraySizes& ArraySizes::operator+=(const ArraySizes& other) {
  planes += other.planes;
  blocks += other.blocks;
  wavelets += other.wavelets;
  output_descriptors += other.output_descriptors;
  input_descriptors += other.input_descriptors;
  coded_blocks += other.coded_blocks;
  target_blocks += other.target_blocks;
  palette_entries += other.palette_entries;
  warp_tasks += other.warp_tasks;
  staged_bytes += other.staged_bytes;
  pinned_bytes += other.pinned_bytes;
  scratch_bytes += other.scratch_bytes;
  packed_bytes += other.packed_bytes;
  has_oversized_stride |= other.has_oversized_stride;
  for (size_t key = 0; key < kSortKeyCount; ++key) blocks_by_key[key] += other.blocks_by_key[key];
  for (size_t list = 0; list < kListCount; ++list) warp_tasks_by_list[list] += other.warp_tasks_by_list[list];
  return *this;
}

bool ArraySizes::fits(size_t byte_count) const { return !has_oversized_stride && Sections(*this).size <= byte_count; }

// Kernels read a few bytes before and after a codeword, so `staged` and `pinned` are neither first nor last.
Sections::Sections(const ArraySizes& sizes, size_t first_offset) {
  cuda::BufferLayout layout = make_section_layout(first_offset);
  const auto add = [&]<class T>(cuda::Section<T>& section, size_t count) { section = layout.add<T>(count); };
  add(planes, sizes.planes);
  add(blocks, sizes.blocks);
  add(block_order, sizes.blocks);
  add(wavelets, sizes.wavelets);
  add(output_descriptors, sizes.output_descriptors);
  add(input_descriptors, sizes.input_descriptors);
  add(palettes, sizes.palette_entries);
  add(warp_tasks, sizes.warp_tasks);
  add(coded_blocks, sizes.coded_blocks);
  add(target_blocks, sizes.target_blocks);
  add(staged, sizes.staged_bytes);
  add(block_errors, sizes.blocks);
  add(packed_size, 1);
  add(out_of_range_flags, sizes.input_descriptors);
  add(scratch, sizes.scratch_bytes);
  add(pinned, sizes.pinned_bytes);
  add(packed, sizes.packed_bytes);
  size = layout.size();
}

template <class Item>
UploadChunk<Item> measure_chunk(std::span<const Item> items, uint32_t max_strip_pairs) {
  UploadChunk<Item> chunk;
  chunk.items = items;
  chunk.tiles.reserve(items.size());
  cuda::PinnedRanges pinned;
  if constexpr (Item::kDecodesBlocks) pinned = find_pinned_ranges(items);
  DescriptorBuilder<false> builder(chunk, max_strip_pairs);
  for (size_t index = 0; index < items.size(); ++index) {
    prefetch_next_items(items, index, true);
    TileUpload& upload = chunk.tiles.emplace_back(select_upload_path(items[index]));
    if (!pinned.empty() && !pinned[index].empty()) upload = {.path = UploadPath::pinned_range, .range = pinned[index]};
    upload.repeats_geometry = index != 0 && has_same_geometry(items[index], items[index - 1]);
    builder.begin_tile(items[index], upload);
    add_tile(builder, items[index]);
  }
  return chunk;
}

template <class Item>
void write_chunk(const UploadChunk<Item>& chunk, ArraySizes start, uint32_t max_strip_pairs,
                 const cuda::UploadBuffer& buffer, const Sections& sections) {
  DescriptorBuilder<true> builder(start, max_strip_pairs, buffer, sections);
  for (size_t index = 0; index < chunk.items.size(); ++index) {
    prefetch_next_items(chunk.items, index, !chunk.tiles[index].repeats_geometry);
    builder.begin_tile(chunk.items[index], chunk.tiles[index]);
    add_tile(builder, chunk.items[index]);
  }
}

template UploadChunk<DecodeWorkItem> measure_chunk(std::span<const DecodeWorkItem>, uint32_t);
template UploadChunk<EncodeWorkItem> measure_chunk(std::span<const EncodeWorkItem>, uint32_t);
template UploadChunk<RecodeWorkItem> measure_chunk(std::span<const RecodeWorkItem>, uint32_t);
template void write_chunk(const UploadChunk<DecodeWorkItem>&, ArraySizes, uint32_t, const cuda::UploadBuffer&,
                          const Sections&);
template void write_chunk(const UploadChunk<EncodeWorkItem>&, ArraySizes, uint32_t, const cuda::UploadBuffer&,
                          const Sections&);
template void write_chunk(const UploadChunk<RecodeWorkItem>&, ArraySizes, uint32_t, const cuda::UploadBuffer&,
                          const Sections&);

}  // namespace subband::j2k
