// The descriptors that decoding, encoding and recoding have in common.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "base/cache_prefetch.h"
#include "codecs/j2k/cuda/descriptors.h"
#include "codecs/j2k/plan/fragments.h"

namespace subband::j2k {

// With kWrite it writes descriptors at `cursor`. Without, it only advances `cursor` and fills in the ChunkSummary.
template <bool kWrite>
class DescriptorBuilder {
 public:
  DescriptorBuilder(ChunkSummary& summary, uint32_t max_strip_pairs)
    requires(!kWrite)
      : cursor(summary.size), summary_(&summary), max_strip_pairs_(max_strip_pairs) {}

  DescriptorBuilder(ArraySizes& start, uint32_t max_strip_pairs, const cuda::UploadBuffer& buffer,
                    const Sections& sections)
    requires kWrite
      : cursor(start), max_strip_pairs_(max_strip_pairs), buffer_(&buffer), sections_(&sections) {}

  // Tiles must be added in order. `upload` must outlive the tile.
  void begin_tile(const TileView& tile, const TileUpload& upload) {
    tile_ = &tile;
    upload_ = &upload;
    first_plane_ = cursor.planes;
    if (!upload.repeats_geometry) {
      geometry_ = &tile;
      dwt_jobs_.resize(tile.get_planes().size());
      tile.find_dwt_jobs(dwt_jobs_);
    }
    needs_memory_.swap(previous_needs_memory_);
    needs_memory_.assign(dwt_jobs_.size(), 1);
    for (const WaveletJob& job : geometry_->get_wavelets())
      needs_memory_[geometry_->get_local_index(job.output)] = job.depth > 0 ? 1 : 0;
  }

  // Stores `value` at `index` of a section, and increments `index`.
  template <class T>
  void append(cuda::Section<T> Sections::* section, uint32_t& index, const T& value) {
    if constexpr (kWrite) get_host(section)[index] = value;
    ++index;
  }

  // Returns the device address of the copy of `palettes`.
  const int64_t* add_palettes(std::span<const int64_t> palettes) {
    const uint64_t offset = std::exchange(cursor.palette_entries, cursor.palette_entries + palettes.size());
    if constexpr (!kWrite) return nullptr;
    std::ranges::copy(palettes, get_host(&Sections::palettes) + offset);
    return get_device(&Sections::palettes) + offset;
  }

  void add_warp_tasks(uint32_t list, uint32_t job_index, uint32_t warp_count) {
    if constexpr (kWrite) {
      pixels::WarpTask* const tasks = get_host(&Sections::warp_tasks) + cursor.warp_tasks_by_list[list];
      for (uint32_t warp = 0; warp < warp_count; ++warp) tasks[warp] = {job_index, warp};
    }
    cursor.warp_tasks_by_list[list] += warp_count;
    cursor.warp_tasks += warp_count;
  }

  [[nodiscard]] const Plane& get_plane(uint32_t plane) const { return geometry_->arrays->planes[plane]; }

  [[nodiscard]] std::span<const Plane> get_plan_planes() const { return geometry_->arrays->planes; }

  // Returns the DWT job whose resolution plane is `plane`, or null.
  [[nodiscard]] const WaveletJob* find_dwt_job(uint32_t plane) const {
    const uint32_t index = dwt_jobs_[tile_->get_local_index(plane)];
    return index == kNone ? nullptr : &geometry_->get_wavelets()[index];
  }

  [[nodiscard]] uint32_t get_dwt_variant(const WaveletJob& job) const {
    return wavelet::get_variant(get_plane(job.output).coefficient_type, get_plane(job.bands[3]).coefficient_type);
  }

  [[nodiscard]] uint32_t count_dwt_warps(uint32_t plane_index, bool is_forward) const {
    const Plane& plane = get_plane(plane_index);
    const uint32_t halo_lanes = wavelet::get_halo_lane_count(plane.coefficient_type, is_forward);
    return wavelet::StripPartition(plane.box, halo_lanes, max_strip_pairs_).get_warp_count();
  }

  [[nodiscard]] uint32_t count_two_level_strips(uint32_t plane_index) const {
    const Plane& plane = get_plane(plane_index);
    return wavelet::TwoLevelPartition(plane.box, plane.coefficient_type, max_strip_pairs_).get_strip_count();
  }

  // Removes the memory and the warp tasks of the LL plane from which `plane` is synthesized.
  void fuse_second_level(uint32_t plane) {
    needs_memory_[tile_->get_local_index(find_dwt_job(plane)->bands[0])] = false;
  }

  // Returns the index by which a pixel job's kernel finds a channel's coefficients: that of the DWT job if the two
  // stages are fused, and otherwise that of the plane, which then gets memory. Call it before `add_dwt_and_planes`.
  uint32_t bind_channel(uint32_t plane, bool is_fused) {
    const uint32_t local_index = tile_->get_local_index(plane);
    if (!is_fused) needs_memory_[local_index] = 1;
    return is_fused ? cursor.wavelets + dwt_jobs_[local_index] : first_plane_ + local_index;
  }

  void add_dwt_and_planes(bool is_forward) {
    if (upload_->repeats_geometry && needs_memory_ == previous_needs_memory_) {
      if constexpr (kWrite) copy_previous_dwt_and_planes();
    } else {
      lay_out_dwt_and_planes(is_forward);
    }
    for (const WarpRun& run : dwt_warp_runs_) add_warp_tasks(run.list, cursor.wavelets + run.job, run.warp_count);
    previous_scratch_offset_ = cursor.scratch_bytes;
    cursor.scratch_bytes += plane_bytes_;
    cursor.wavelets += geometry_->tile->wavelets.size();
    cursor.planes += geometry_->tile->planes.size();
  }

  // Adds the tile's code-blocks, whose codewords the device needs. `get_scratch_bytes` takes a BlockJob.
  void add_source_blocks(const auto& get_scratch_bytes) {
    const auto add = [&](const auto& get_codeword) {
      add_blocks<true>(get_codeword, [](const BlockJob& job) { return get_decode_sort_key(job); }, get_scratch_bytes);
    };
    const uint8_t* const staged = get_payload_address(&Sections::staged, cursor.staged_bytes);
    const std::span<const uint8_t> range = upload_->range;
    if (upload_->path == UploadPath::on_device) return add([](const BlockJob& job) { return job.data; });
    if (upload_->path == UploadPath::staged_codewords) {
      uint64_t offset = 0;
      add([&](const BlockJob& job) {
        if constexpr (!kWrite) for_each_fragment(job, [&](Fragment fragment) { summary_->staged.append(fragment); });
        offset += job.length;
        return kWrite ? staged + (offset - job.length) : nullptr;
      });
      cursor.staged_bytes += offset;
      return;
    }
    const bool is_pinned = upload_->path == UploadPath::pinned_range;
    const uint8_t* const copy = is_pinned ? get_payload_address(&Sections::pinned, cursor.pinned_bytes) : staged;
    add([=](const BlockJob& job) { return kWrite && job.length != 0 ? copy + (job.data - range.data()) : copy; });
    (is_pinned ? cursor.pinned_bytes : cursor.staged_bytes) += range.size();
    if constexpr (!kWrite) summary_->staged.append(is_pinned ? Fragment() : range);
  }

  void add_encode_blocks() {
    add_blocks<false>([](const BlockJob&) { return nullptr; },
                      [](const BlockJob& job) { return get_encode_sort_key(job); },
                      [](const BlockJob& job) { return get_encode_scratch_bytes(job); });
  }

  [[nodiscard]] uint32_t get_global_index(uint32_t plane) const { return first_plane_ + tile_->get_local_index(plane); }

  // Adds the job that encodes a code-block again after it has been decoded.
  void add_target_block(const DeviceBlock& block) {
    if constexpr (!kWrite)
      summary_->target_blocks.update_maxima(block.job.width, block.job.bit_planes, block.job.pass_count, 0);
    append(&Sections::target_blocks, cursor.target_blocks, block);
  }

  // Allocates the output of the encoder for `job`.
  void add_coded_block(const BlockJob& job, bool needs_truncation_points, const CodingTask& task) {
    const size_t capacity = round_up(get_coded_capacity(job), kScratchUnit);
    CodedBlock coded{};
    if constexpr (kWrite) {
      coded.data = reinterpret_cast<uint8_t*>(get_scratch_address());
      if (needs_truncation_points) coded.truncation_points = reinterpret_cast<CodedPass*>(coded.data + capacity);
    }
    append(&Sections::coded_blocks, cursor.coded_blocks, coded);
    const size_t byte_count =
        capacity + (needs_truncation_points ? round_up(get_max_pass_count(job) * sizeof(CodedPass), kScratchUnit) : 0);
    cursor.scratch_bytes += byte_count;
    if (task.packet_sequence == nullptr) cursor.packed_bytes += byte_count;
  }

  ArraySizes& cursor;

 private:
  // A sector of device memory, which is also the size of the four widest samples that a DWT thread writes at once.
  static constexpr size_t kRowAlignment = 32;

  // The warp tasks of one DWT job, whose index is relative to its tile.
  struct WarpRun {
    uint32_t list;
    uint32_t job;
    uint32_t warp_count;
  };

  template <class T>
  [[nodiscard]] T* get_host(cuda::Section<T> Sections::* section) const {
    return buffer_->get_host(sections_->*section);
  }

  template <class T>
  [[nodiscard]] T* get_device(cuda::Section<T> Sections::* section) const {
    return buffer_->get_device(sections_->*section);
  }

  [[nodiscard]] std::byte* get_scratch_address() const {
    return kWrite ? get_device(&Sections::scratch) + cursor.scratch_bytes : nullptr;
  }

  [[nodiscard]] const uint8_t* get_payload_address(cuda::Section<std::byte> Sections::* section,
                                                   uint64_t offset) const {
    return kWrite ? reinterpret_cast<const uint8_t*>(get_device(section) + offset) : nullptr;
  }

  // The loops below write each field to its destination. Copying a temporary would stall on store forwarding.

  void lay_out_dwt_and_planes(bool is_forward) {
    const std::span<const Plane> planes = geometry_->get_planes();
    const uint32_t index_offset = get_global_index(0);
    dwt_warp_runs_.clear();
    for (uint32_t index = 0; const WaveletJob& job : geometry_->get_wavelets()) {
      if (needs_memory_[geometry_->get_local_index(job.output)] != 0) {
        dwt_warp_runs_.emplace_back((job.depth * wavelet::kVariantCount) + get_dwt_variant(job), index,
                                    count_dwt_warps(job.output, is_forward));
      }
      if constexpr (kWrite) copy_dwt_job(job, index_offset, get_host(&Sections::wavelets)[cursor.wavelets + index]);
      ++index;
    }
    PlaneView* const views = kWrite ? get_host(&Sections::planes) + cursor.planes : nullptr;
    std::byte* const scratch = get_scratch_address();
    const uint8_t* const needs_memory = needs_memory_.data();
    size_t byte_count = 0;
    size_t stride_bits = 0;
    for (size_t index = 0; index < planes.size(); ++index) {
      const Plane& plane = planes[index];
      const size_t stride = round_up(size_t{plane.box.x.size()} * size_of(plane.coefficient_type), kRowAlignment);
      const uint32_t row_count = plane.box.y.size();
      if constexpr (kWrite) {
        PlaneView& view = views[index];
        prefetch_ahead_of_write(&view);
        view.data = scratch + byte_count;
        view.stride = stride;
        view.box = plane.box;
        view.row_count = row_count;
        view.coefficient_type = plane.coefficient_type;
      }
      stride_bits |= stride;
      byte_count += needs_memory[index] * round_up(stride * row_count, kPlaneAlignment);
    }
    cursor.has_oversized_stride |= stride_bits > UINT32_MAX;
    plane_bytes_ = byte_count;
  }

  void copy_previous_dwt_and_planes() const {
    const uint32_t plane_count = geometry_->tile->planes.size();
    const uint32_t job_count = geometry_->tile->wavelets.size();
    const size_t scratch_distance = cursor.scratch_bytes - previous_scratch_offset_;
    for (PlaneView& view : std::span(get_host(&Sections::planes) + cursor.planes, plane_count)) {
      const PlaneView& previous = *(&view - plane_count);
      prefetch_ahead_of_write(&view);
      view = previous;
      view.data = previous.data + scratch_distance;
    }
    for (WaveletJob& job : std::span(get_host(&Sections::wavelets) + cursor.wavelets, job_count))
      copy_dwt_job(*(&job - job_count), plane_count, job);
  }

  // Adds `index_offset` to the plane indices, modulo 2^32.
  static void copy_dwt_job(const WaveletJob& source, uint32_t index_offset, WaveletJob& destination) {
    prefetch_ahead_of_write(&destination);
    destination = source;
    for (size_t band = 0; band < 4; ++band) destination.bands[band] = source.bands[band] + index_offset;
    destination.output = source.output + index_offset;
  }

  // `block_order` is the result of a counting sort by sort key.
  template <bool kIsDecoded>
  void add_blocks(const auto& get_codeword, const auto& get_sort_key, const auto& get_scratch_bytes) {
    DeviceBlock* const blocks = kWrite ? get_host(&Sections::blocks) : nullptr;
    uint32_t* const order = kWrite ? get_host(&Sections::block_order) : nullptr;
    uint32_t* const key_cursors = cursor.blocks_by_key.data();
    const uint32_t index_offset = get_global_index(0);
    uint32_t index = cursor.blocks;
    uint64_t scratch_offset = cursor.scratch_bytes / kScratchUnit;
    DeviceBlocks ht_maxima{};
    DeviceBlocks classic_maxima{};
    for (const BlockJob& job : tile_->get_blocks()) {
      const uint32_t sort_key = get_sort_key(job);
      const size_t scratch_units = ceil_div<size_t>(get_scratch_bytes(job), kScratchUnit);
      const uint8_t* const codeword = get_codeword(job);
      const uint32_t position = key_cursors[sort_key]++;
      if constexpr (kWrite) {
        DeviceBlock& block = blocks[index];
        prefetch_ahead_of_write(&block);
        block.job = job;
        block.job.data = codeword;
        block.job.plane = job.plane + index_offset;
        block.job.style = job.style & ~kFragmented;
        block.scratch_offset = static_cast<uint32_t>(scratch_offset);
        block.rank = sort_key % kBlockRanks;
        order[position] = index;
      } else if (job.coder == BlockCoder::classic) {
        classic_maxima.update_maxima(job.width, job.bit_planes, job.pass_count, job.roi_shift);
      } else if (!kIsDecoded || job.pass_count > 0) {
        ht_maxima.update_maxima(job.width, job.bit_planes, job.pass_count, job.roi_shift);
      }
      ++index;
      scratch_offset += scratch_units;
    }
    cursor.blocks = index;
    cursor.scratch_bytes = scratch_offset * kScratchUnit;
    if constexpr (!kWrite) {
      for (const auto& [coder, maxima] :
           {std::pair(BlockCoder::ht, ht_maxima), {BlockCoder::classic, classic_maxima}}) {
        summary_->blocks_by_coder[static_cast<size_t>(coder)].update_maxima(maxima.max_width, maxima.max_bit_planes,
                                                                            maxima.max_passes, maxima.max_roi_shift);
      }
    }
  }

  ChunkSummary* summary_ = nullptr;
  uint32_t max_strip_pairs_;
  const cuda::UploadBuffer* buffer_ = nullptr;
  const Sections* sections_ = nullptr;

  const TileView* tile_ = nullptr;
  // The first of the consecutive tiles that have the planes and DWT jobs of `tile_`. Its arrays are in the cache.
  const TileView* geometry_ = nullptr;
  const TileUpload* upload_ = nullptr;
  uint32_t first_plane_ = 0;
  // These three have an element for each plane of the tile.
  std::vector<uint32_t> dwt_jobs_;
  std::vector<uint8_t> needs_memory_;
  std::vector<uint8_t> previous_needs_memory_;
  // These describe the last tile for which `add_dwt_and_planes` was called.
  std::vector<WarpRun> dwt_warp_runs_;
  size_t plane_bytes_ = 0;
  uint64_t previous_scratch_offset_ = 0;
};

}  // namespace subband::j2k
