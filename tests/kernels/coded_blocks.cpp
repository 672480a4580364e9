#include "kernels/coded_blocks.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "codecs/j2k/block_coders.h"
#include "runtime/execute_tasks.h"

#ifdef SUBBAND_TEST_CUDA
#include "simd/cuda.cuh"
#endif

namespace subband::test {
namespace {

// One allocation for all arrays of a batch, so that it can be copied to the device. Guard bytes follow each array.
class GuardedBuffer {
 public:
  size_t reserve_range(size_t bytes) {
    const size_t offset = size_;
    guard_offsets_.push_back(offset + bytes);
    size_ = round_up(offset + bytes + kRowMargin, kScratchUnit);
    return offset;
  }

  void allocate() { bytes_.assign(size_, kGuardByte); }
  [[nodiscard]] size_t size() const { return size_; }

  template <class T>
  T* get_pointer(size_t offset) {
    return reinterpret_cast<T*>(bytes_.data() + offset);
  }

  [[nodiscard]] bool are_guards_intact() const {
    return std::ranges::all_of(guard_offsets_, [&](size_t guard_offset) {
      return std::count(&bytes_[guard_offset], &bytes_[guard_offset] + kRowMargin, kGuardByte) == kRowMargin;
    });
  }

 private:
  static constexpr std::byte kGuardByte{0xFF};
  std::vector<std::byte> bytes_;
  std::vector<size_t> guard_offsets_;
  size_t size_ = 0;
};

struct Offsets {
  size_t plane;
  size_t data;
  size_t points;
  size_t scratch;
};

}  // namespace

std::vector<BlockOutput> encode_test_blocks(std::span<const BlockInput> blocks, const Variant& variant) {
  const auto count = static_cast<uint32_t>(blocks.size());
  GuardedBuffer memory;
  const size_t jobs = memory.reserve_range(count * sizeof(DeviceBlock));
  const size_t order = memory.reserve_range(count * sizeof(uint32_t));
  const size_t planes = memory.reserve_range(count * sizeof(PlaneView));
  const size_t coded = memory.reserve_range(count * sizeof(CodedBlock));
  std::vector<Offsets> offsets;
  for (const BlockInput& block : blocks) {
    offsets.push_back({memory.reserve_range(block.plane.size()), memory.reserve_range(get_coded_capacity(block.job)),
                       memory.reserve_range(get_max_pass_count(block.job) * sizeof(CodedPass)),
                       memory.reserve_range(get_encode_scratch_bytes(block.job))});
  }
  memory.allocate();
  const auto device = variant.target == 0 ? create_cuda_device(0, 0) : nullptr;
  const auto copy = device ? device->allocate_scratch(memory.size()) : nullptr;
  auto* const base = device ? static_cast<std::byte*>(copy.get()) : memory.get_pointer<std::byte>(0);

  DeviceBlocks list{};
  std::vector<EncodeBlockTask> tasks;
  for (uint32_t i = 0; i < count; ++i) {
    BlockJob job = blocks[i].job;
    job.plane = i;
    const Box box{{0, job.x + job.width}, {0, job.y + job.height}};
    std::ranges::copy(blocks[i].plane, memory.get_pointer<std::byte>(offsets[i].plane));
    memory.get_pointer<DeviceBlock>(jobs)[i] = {job, static_cast<uint32_t>(offsets[i].scratch / kScratchUnit), 0};
    memory.get_pointer<uint32_t>(order)[i] = count - 1 - i;
    memory.get_pointer<PlaneView>(planes)[i] = {base + offsets[i].plane,
                                                size_t{box.x.end} * size_of(blocks[i].coefficient_type), box, box.y.end,
                                                blocks[i].coefficient_type};
    CodedBlock& block = memory.get_pointer<CodedBlock>(coded)[i];
    block.data = reinterpret_cast<uint8_t*>(base + offsets[i].data);
    block.truncation_points =
        blocks[i].needs_truncation_points ? reinterpret_cast<CodedPass*>(base + offsets[i].points) : nullptr;
    tasks.push_back({&memory.get_pointer<DeviceBlock>(jobs)[i].job, &memory.get_pointer<PlaneView>(planes)[i], &block});
    list.update_maxima(job.width, job.bit_planes, job.pass_count, job.roi_shift);
  }

  if (device) {
    list.blocks = reinterpret_cast<DeviceBlock*>(base + jobs);
    list.order = reinterpret_cast<uint32_t*>(base + order);
    list.planes = reinterpret_cast<PlaneView*>(base + planes);
    list.scratch = base;
    list.count = count;
    device->upload(base, memory.size(), 1, [&](size_t begin, std::span<std::byte> destination) {
      std::memcpy(destination.data(), memory.get_pointer<std::byte>(begin), destination.size());
    });
#ifdef SUBBAND_TEST_CUDA
    run_on_variant(variant, [&] {
      encode_blocks(blocks[0].job.coder, list, reinterpret_cast<CodedBlock*>(base + coded),
                    cuda::LaunchContext{nullptr, 4});
      cuda::check_status(cudaStreamSynchronize(nullptr));
    });
#endif
    device->download(memory.get_pointer<std::byte>(0), base, memory.size(), 1);
  } else {
    run_on_variant(variant, [&] { encode_blocks(blocks[0].job.coder, std::span(tasks)); });
  }
  EXPECT_TRUE(memory.are_guards_intact()) << variant.name;

  std::vector<BlockOutput> outputs;
  for (uint32_t i = 0; i < count; ++i) {
    const CodedBlock& block = memory.get_pointer<CodedBlock>(coded)[i];
    const auto* const data = memory.get_pointer<uint8_t>(offsets[i].data);
    outputs.push_back({{data, data + block.length},
                       {},
                       {},
                       block.cleanup_length,
                       block.pass_count,
                       block.zero_bit_planes,
                       block.error});
    for (uint32_t pass = 0; pass < block.pass_count && blocks[i].needs_truncation_points; ++pass) {
      outputs.back().pass_ends.push_back(memory.get_pointer<CodedPass>(offsets[i].points)[pass].end);
      outputs.back().distortion_reductions.push_back(
          memory.get_pointer<CodedPass>(offsets[i].points)[pass].distortion_reduction);
    }
  }
  return outputs;
}

std::vector<BlockOutput> encode_on_all_variants(std::span<const BlockInput> blocks) {
  const std::vector<Variant> variants = get_variants();
  std::vector<BlockOutput> reference = encode_test_blocks(blocks, variants.front());
  for (const Variant& variant : std::span(variants).subspan(1)) {
    const std::vector<BlockOutput> outputs = encode_test_blocks(blocks, variant);
    EXPECT_EQ(std::ranges::mismatch(outputs, reference).in2 - reference.begin(), std::ssize(reference))
        << "the first block that differs on " << variant.name;
  }
  return reference;
}

}  // namespace subband::test
