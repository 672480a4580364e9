// Removes byte stuffing and restart markers (T.81 B.1.1.5), and finds the restart intervals and the end of each scan.
//
// What a byte means depends only on the byte before it, so threads classify bytes independently:
//
//   previous  byte
//   any       FF     dropped: it is a fill byte, or the first half of a pair
//   FF        00     the data byte FF
//   FF        RSTm   a restart marker
//   FF        other  the end of the scan
//   other     other  a data byte
#include <cstdint>
#include <cstring>
#include <span>

#include "codecs/jpeg/cuda/group.cuh"
#include "codecs/jpeg/cuda/jobs.h"
#include "simd/cuda.cuh"

namespace subband::jpeg::gpu {
namespace {

constexpr uint32_t kVectorBytes = sizeof(uint4);
constexpr uint32_t kFirstRestartMarker = 0xD0;

// The aligned vectors that contain a scan's source and the position after it, divided evenly among its groups.
class StuffedSource {
 public:
  __device__ __forceinline__ explicit StuffedSource(const ScanJob& job)
      : begin_(reinterpret_cast<uintptr_t>(job.source) % kVectorBytes),
        end_(begin_ + job.source_size),
        bytes_(job.source - begin_),
        group_vectors_(ceil_div((end_ / kVectorBytes) + 1, job.group_count)) {}

  [[nodiscard]] __device__ __forceinline__ Range get_vectors(uint32_t group) const {
    return intersect(Range{group * group_vectors_, (group + 1) * group_vectors_}, {0, (end_ / kVectorBytes) + 1});
  }

  // In each mask, bit i stands for byte i of the vector. Bytes from the end of the scan on are in no mask.
  struct Classes {
    uint32_t words[4];
    uint32_t data_mask;
    uint32_t restart_mask;
    // The byte that ends the scan, if the vector has one: a marker's code, or the position after the source.
    uint32_t end_mask;
  };

  // In `words`, each stuffed 00 is replaced by FF.
  [[nodiscard]] __device__ __forceinline__ Classes classify(uint32_t vector_index) const {
    const uint32_t offset = vector_index * kVectorBytes;
    const uint4 vector = __ldg(reinterpret_cast<const uint4*>(bytes_) + vector_index);
    Classes classes{{vector.x, vector.y, vector.z, vector.w}, 0, 0, 0};
    const uint32_t size = subband::min(end_ - offset, kVectorBytes);
    const uint32_t valid_mask = ((1U << size) - 1) & (~0U << (offset == 0 ? begin_ : 0));
    uint32_t ff_mask = 0;
    SUBBAND_UNROLL
    for (uint32_t i = 0; i < 4; ++i) ff_mask |= find_ff_bytes(classes.words[i]) << (4 * i);
    ff_mask &= valid_mask;
    const bool follows_ff = offset != 0 && __ldg(bytes_ + offset - 1) == 0xFF;
    classes.data_mask = valid_mask & ~ff_mask;
    classes.end_mask = (1U << size) & 0xFFFF;
    for (uint32_t mask = classes.data_mask & ((ff_mask << 1) | (follows_ff ? 1 : 0)); mask != 0; mask &= mask - 1) {
      const uint32_t index = find_lowest_bit(mask);
      const uint32_t code = get_byte(vector_index, index);
      if (code == 0) {
        SUBBAND_UNROLL
        for (uint32_t i = 0; i < 4; ++i) classes.words[i] |= index / 4 == i ? 0xFFU << (8 * (index % 4)) : 0;
      } else if (code - kFirstRestartMarker < 8) {
        classes.restart_mask |= 1U << index;
      } else {
        classes.end_mask = 1U << index;
        break;
      }
    }
    classes.data_mask &= ~classes.restart_mask & (classes.end_mask - 1);
    return classes;
  }

  [[nodiscard]] __device__ __forceinline__ uint32_t get_byte(uint32_t vector_index, uint32_t index) const {
    // NOLINTNEXTLINE(*-implicit-widening-*): the offset fits 32 bits.
    return __ldg(bytes_ + (vector_index * kVectorBytes) + index);
  }

  __device__ __forceinline__ void record_end(uint32_t vector_index, uint32_t end_mask, ScanStatus& status) const {
    const uint32_t offset = (vector_index * kVectorBytes) + find_lowest_bit(end_mask);
    status.end_offset = offset - begin_ - (offset == end_ ? 0 : 1);
    status.end_marker = offset == end_ ? 0 : __ldg(bytes_ + offset);
  }

  static __device__ __forceinline__ uint32_t find_lowest_bit(uint32_t mask) { return count_ones(~mask & (mask - 1)); }

 private:
  // Returns one bit for each byte of `word`. Only FF carries into bit 7, and the product gathers the four carries.
  static __device__ __forceinline__ uint32_t find_ff_bytes(uint32_t word) {
    return (((word & 0x7F7F7F7FU) + 0x01010101U) & word & 0x80808080U) * 0x00204081U >> 28;
  }

  uint32_t begin_;
  uint32_t end_;
  const uint8_t* bytes_;
  uint32_t group_vectors_;
};

// Counts the data bytes and markers of each group but the last of its scan, which tells later groups where to write.
__global__ void __launch_bounds__(kGroupThreads) jpeg_count_bytes(const GroupTask* tasks, ScanArrays scans) {
  const GroupTask task = tasks[blockIdx.x];
  const ScanJob& job = scans.jobs[task.job_index];
  if (task.index + 1 == job.group_count) return;
  const StuffedSource source(job);
  const Range vectors = source.get_vectors(task.index);
  uint32_t data_byte_count = 0;
  uint32_t restart_count = 0;
  bool has_scan_end = false;
  for (uint32_t index = vectors.begin + threadIdx.x; index < vectors.end; index += kGroupThreads) {
    const StuffedSource::Classes classes = source.classify(index);
    data_byte_count += count_ones(classes.data_mask);
    restart_count += count_ones(classes.restart_mask);
    has_scan_end |= classes.end_mask != 0;
  }
  data_byte_count = compute_group_prefix_sum(data_byte_count).total;
  restart_count = compute_group_prefix_sum(restart_count).total;
  has_scan_end = __syncthreads_or(has_scan_end ? 1 : 0) != 0;
  if (threadIdx.x != 0) return;
  GroupSummary& summary = job.groups.get(scans.scratch)[task.index];
  summary.data_byte_count = data_byte_count;
  summary.restart_count = restart_count;
  summary.has_scan_end = has_scan_end ? 1 : 0;
}

// The counts of kGroupThreads vectors share one word, so that one prefix sum serves all three.
struct PackedCounts {
  static __device__ __forceinline__ uint32_t pack(const StuffedSource::Classes& classes) {
    return count_ones(classes.data_mask) | (count_ones(classes.restart_mask) << 12) |
           (classes.end_mask != 0 ? 1U << 23 : 0);
  }
  [[nodiscard]] __device__ __forceinline__ uint32_t get_data_byte_count() const { return fields & 0xFFF; }
  [[nodiscard]] __device__ __forceinline__ uint32_t get_restart_count() const { return (fields >> 12) & 0x7FF; }
  [[nodiscard]] __device__ __forceinline__ bool has_scan_end() const { return fields >> 23 != 0; }

  uint32_t fields;
};

// Writes bytes `range` of the big-endian `words` from `buffer`, which starts at the word that contains `range.begin`.
// The first and last words may be shared with other groups.
__device__ __forceinline__ void write_data_bytes(const uint32_t* buffer, Range range, uint32_t* words) {
  for (uint32_t word = (range.begin / 4) + threadIdx.x; 4 * word < range.end; word += kGroupThreads) {
    const uint32_t value = reverse_bytes(buffer[word - (range.begin / 4)]);
    if (range.contains(4 * word) && range.contains((4 * word) + 3)) {
      words[word] = value;
      continue;
    }
    for (uint32_t i = 0; i < 4; ++i) {
      if (range.contains((4 * word) + 3 - i))
        reinterpret_cast<uint8_t*>(words + word)[i] = static_cast<uint8_t>(value >> (8 * i));
    }
  }
}

// Each group compacts its data bytes in shared memory, and then writes them as coalesced words.
__global__ void __launch_bounds__(kGroupThreads) jpeg_unstuff(const GroupTask* tasks, ScanArrays scans) {
  __shared__ uint32_t scan_size;
  const GroupTask task = tasks[blockIdx.x];
  const ScanJob& job = scans.jobs[task.job_index];
  ScanStatus& status = scans.statuses[task.job_index];
  const GroupSummary* const groups = job.groups.get(scans.scratch);
  const Range earlier_groups{0, task.index};
  if (compute_range_sum(earlier_groups, [&](uint32_t i) { return groups[i].has_scan_end; }) != 0) return;
  const uint32_t first_byte = compute_range_sum(earlier_groups, [&](uint32_t i) { return groups[i].data_byte_count; });
  uint32_t restart_count = compute_range_sum(earlier_groups, [&](uint32_t i) { return groups[i].restart_count; });

  uint32_t* const interval_offsets = job.interval_offsets.get(scans.scratch);
  auto* const buffer = cuda::get_dynamic_shared_memory<uint8_t>();
  const StuffedSource source(job);
  const Range vectors = source.get_vectors(task.index);
  uint32_t byte_count = first_byte;
  bool has_scan_end = false;
  for (uint32_t first = vectors.begin; first < vectors.end && !has_scan_end; first += kGroupThreads) {
    const uint32_t index = first + threadIdx.x;
    const StuffedSource::Classes classes = index < vectors.end ? source.classify(index) : StuffedSource::Classes{};
    const PrefixSum sum = compute_group_prefix_sum(PackedCounts::pack(classes));
    if (const PackedCounts before{sum.exclusive}; !before.has_scan_end()) {
      const uint32_t offset = byte_count + before.get_data_byte_count();
      uint32_t cursor = offset - (first_byte / 4 * 4);
      SUBBAND_UNROLL
      for (uint32_t i = 0; i < kVectorBytes; ++i) {
        if ((classes.data_mask >> i & 1) != 0)
          buffer[cursor++] = static_cast<uint8_t>(classes.words[i / 4] >> (8 * (i % 4)));
      }
      uint32_t interval = restart_count + before.get_restart_count();
      for (uint32_t mask = classes.restart_mask; mask != 0; mask &= mask - 1) {
        const uint32_t bit = StuffedSource::find_lowest_bit(mask);
        if (source.get_byte(index, bit) != kFirstRestartMarker + (interval % 8)) status.has_marker_error = true;
        if (++interval < job.interval_count)
          interval_offsets[interval] = offset + count_ones(classes.data_mask & ((1U << bit) - 1));
      }
      if (classes.end_mask != 0) {
        if (interval + 1 != job.interval_count) status.has_marker_error = true;
        interval_offsets[0] = 0;
        interval_offsets[job.interval_count] = scan_size = offset + count_ones(classes.data_mask);
        source.record_end(index, classes.end_mask, status);
      }
    }
    const PackedCounts total{sum.total};
    byte_count += total.get_data_byte_count();
    restart_count += total.get_restart_count();
    has_scan_end = total.has_scan_end();
  }
  __syncthreads();
  write_data_bytes(reinterpret_cast<const uint32_t*>(buffer), {first_byte, has_scan_end ? scan_size : byte_count},
                   job.words.get(scans.scratch));
}

}  // namespace

void launch_unstuffing(std::span<const GroupTask> tasks, const ScanArrays& scans, ScanRequirements requirements,
                       const cuda::LaunchContext& launch_context) {
  if (requirements.max_group_count > 1) launch_groups(jpeg_count_bytes, tasks, 0, launch_context, scans);
  launch_groups(jpeg_unstuff, tasks, requirements.max_shared_bytes, launch_context, scans);
}

void preload_unstuffing_kernels() { cuda::preload_kernels(jpeg_count_bytes, jpeg_unstuff); }

}  // namespace subband::jpeg::gpu
