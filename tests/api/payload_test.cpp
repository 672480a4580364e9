// Tests that every upload path for compressed data (staged, pinned, device-resident) yields the same samples as the
// CPU.
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <tuple>
#include <vector>

#include "cuda_emulator/control.h"
#include "kernels/jpeg_writer.h"
#include "simd/non_temporal_copy.h"
#include "subband/decoder.h"
#include "subband/encoder.h"

namespace subband::test {
namespace {

using ByteString = std::vector<uint8_t>;

constexpr int64_t kSide = 112;

// The pixels are noise, so that each stream is long enough for a direct H2D copy.
ByteString make_stream(uint32_t seed, const EncodeOptions& options = {}) {
  ByteString pixels(kSide * kSide * 3);
  std::ranges::generate(pixels, std::mt19937(seed));
  Tensor tensor;
  tensor.data = pixels.data();
  tensor.shape = {1, kSide, kSide, 3};
  EncoderOptions cpu_options;
  cpu_options.backend = Backend::cpu;
  const Bytes stream = Encoder(cpu_options).encode(Picture::of(tensor), options);
  return {stream.data.begin(), stream.data.end()};
}

std::vector<ByteString> make_simple_streams() {
  return {make_stream(1), make_stream(2), make_stream(3), make_stream(4)};
}

std::vector<ByteString> make_irregular_streams() {
  EncodeOptions tiled;
  tiled.tile = {64, 48};
  EncodeOptions layered;
  layered.coder = Coder::classic;
  layered.format = Format::j2k;
  layered.layers = 3;
  layered.bpp = 2;
  ByteString truncated = make_stream(7);
  truncated.resize(truncated.size() / 2);
  return {make_stream(5, tiled), make_stream(6, layered), truncated, make_stream(8)};
}

// Concatenated streams, of which the first `pinned_count` are in pinned memory.
class Buffer {
 public:
  Buffer(const std::vector<ByteString>& streams, size_t pinned_count) {
    for (const ByteString& stream : streams) bytes_.insert(bytes_.end(), stream.begin(), stream.end());
    size_t offset = 0;
    for (const ByteString& stream : streams) {
      items.push_back({Bytes{std::span(bytes_).subspan(offset, stream.size()), nullptr}, {}});
      offset += stream.size();
      if (items.size() == pinned_count) cudaHostRegister(bytes_.data(), offset, cudaHostRegisterDefault);
    }
  }
  ~Buffer() { cudaHostUnregister(bytes_.data()); }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  void zero_bytes() { std::ranges::fill(bytes_, 0); }

  std::vector<Item> items;

 private:
  ByteString bytes_;
};

Decoder make_decoder(Device device, size_t scratch_bytes = 0) {
  DecoderOptions options;
  options.device = device;
  options.backend = device == Device::cpu() ? Backend::cpu : Backend::cuda;
  options.scratch_bytes = scratch_bytes;
  return Decoder(options);
}

// Returns each item's samples, which are empty if it failed. The emulator's device memory is host memory.
std::vector<ByteString> copy_samples(const Batch& batch, size_t items) {
  std::vector<ByteString> samples(items);
  for (const Group& group : batch.groups) {
    const auto* next = static_cast<const uint8_t*>(group.tensor.data);
    for (const size_t index : group.indices) {
      samples[index].assign(next, next + group.tensor.image_bytes());
      next += group.tensor.image_bytes();
    }
  }
  return samples;
}

std::vector<ByteString> decode_on_cpu(const std::vector<Item>& items) {
  return copy_samples(make_decoder(Device::cpu()).decode_batch(items), items.size());
}

// Compares the CUDA result with the CPU's. Returns the number of H2D copies made directly from the items' memory.
uint64_t check_on_device(const std::vector<Item>& items) {
  const uint64_t before = cuda_emulator::get_direct_copy_count();
  EXPECT_EQ(copy_samples(make_decoder(Device::cuda()).decode_batch(items), items.size()), decode_on_cpu(items));
  return cuda_emulator::get_direct_copy_count() - before;
}

TEST(PinnedBytes, AdjacentItemsAreCoalescedIntoOneCopy) {
  Buffer buffer(make_simple_streams(), 4);
  EXPECT_EQ(check_on_device(buffer.items), 1U);
  std::ranges::reverse(buffer.items);
  EXPECT_EQ(check_on_device(buffer.items), 4U);
}

TEST(PinnedBytes, RegionsAreCopiedDirectlyUnlessTheyNeedFewOfTheBytes) {
  EncodeOptions options;
  options.block = {16, 16};
  Buffer buffer({make_stream(1, options), make_stream(2, options), make_stream(3, options)}, 3);
  for (Item& item : buffer.items) item.request.region = {0, 0, kSide, kSide / 2};
  EXPECT_EQ(check_on_device(buffer.items), 1U);
  for (Item& item : buffer.items) item.request.region = {0, 0, 8, 8};
  EXPECT_EQ(check_on_device(buffer.items), 0U);
}

TEST(PinnedBytes, BatchWithPageableItemsIsStaged) {
  Buffer buffer(make_simple_streams(), 2);
  EXPECT_EQ(check_on_device(buffer.items), 0U);
}

TEST(PinnedBytes, RandomSelectionsMatchCpu) {
  const Buffer buffer(make_irregular_streams(), 4);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed,cert-*): repeatable
  uint64_t copies = 0;
  for (int round = 0; round < 12; ++round) {
    std::vector<Item> items(1 + (random() % 3));
    for (Item& item : items) {
      item = buffer.items[random() % buffer.items.size()];
      if (random() % 4 == 0) item.request.region = {9, 17, 70, 60};
    }
    copies += check_on_device(items);
  }
  EXPECT_GT(copies, 0U);
}

TEST(PinnedBytes, JpegStreamsAreCopiedDirectlyInAFixedNumberOfLaunches) {
  constexpr uint32_t kJpegSide = 150;
  std::vector<ByteString> streams;
  for (uint32_t seed = 0; seed < 4; ++seed) {
    ByteString pixels(size_t{kJpegSide} * kJpegSide * 3);
    std::ranges::generate(pixels, std::mt19937(seed));
    const Bytes stream = write_jpeg(pixels.data(), kJpegSide, kJpegSide, 3, 100);
    streams.emplace_back(stream.data.begin(), stream.data.end());
  }
  Buffer buffer(streams, 4);
  const uint64_t first_launch = cuda_emulator::get_launch_count();
  EXPECT_EQ(check_on_device({buffer.items.front()}), 1U);
  const uint64_t launch_count = cuda_emulator::get_launch_count() - first_launch;
  EXPECT_EQ(check_on_device(buffer.items), 1U);
  EXPECT_EQ(cuda_emulator::get_launch_count() - first_launch, 2 * launch_count);
  std::ranges::reverse(buffer.items);
  EXPECT_EQ(check_on_device(buffer.items), 4U);
  EXPECT_EQ(make_decoder(Device::cuda()).decode_batch(buffer.items).route.entropy, Backend::cuda);
}

TEST(DeviceResidentBytes, DecodeWithoutSourceAndWithScratchLimit) {
  Buffer buffer(make_irregular_streams(), 0);
  const std::vector<size_t> order = {3, 1, 2, 0, 1};
  std::vector<Item> selected(order.size());
  std::ranges::transform(order, selected.begin(), [&](size_t index) { return buffer.items[index]; });
  const std::vector<ByteString> expected = decode_on_cpu(selected);
  const Prepared resident = make_decoder(Device::cuda()).prepare_on_device(buffer.items).select(order);
  buffer.zero_bytes();
  for (const size_t scratch_bytes : {0, 700 << 10})
    EXPECT_EQ(copy_samples(make_decoder(Device::cuda(), scratch_bytes).decode_batch(resident), order.size()), expected);
}

TEST(DeviceResidentBytes, AreRejectedOnCpuAndFreedWithLastReference) {
  const Buffer buffer(make_simple_streams(), 0);
  EXPECT_THROW(std::ignore = make_decoder(Device::cpu()).prepare_on_device(buffer.items), Error);
  const size_t before = cuda_emulator::get_allocated_bytes();
  Prepared resident = make_decoder(Device::cuda()).prepare_on_device(buffer.items);
  EXPECT_GT(cuda_emulator::get_allocated_bytes(), before);
  const Batch batch = make_decoder(Device::cpu()).decode_batch(resident);
  ASSERT_EQ(batch.errors.size(), 4U);
  EXPECT_EQ(batch.errors.front().code, ErrorCode::invalid_argument);
  resident = {};
  EXPECT_EQ(cuda_emulator::get_allocated_bytes(), before);
}

TEST(NonTemporalCopy, WritesExactlyTheRangeForAnySizeAndAlignment) {
  constexpr size_t kMaxBytes = 300000;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must be reproducible
  std::vector<uint8_t> source(kMaxBytes + 128);
  std::ranges::generate(source, [&] { return static_cast<uint8_t>(random()); });
  for (int iteration = 0; iteration < 100; ++iteration) {
    const size_t byte_count = (random() % kMaxBytes) >> (iteration % 2 == 0 ? 0 : random() % 18);
    const uint8_t* const bytes = source.data() + (random() % 64);
    const size_t offset = random() % 64;
    std::vector<uint8_t> actual(byte_count + 128, 7);
    std::vector<uint8_t> expected = actual;
    std::copy_n(bytes, byte_count, expected.data() + offset);
    copy_non_temporal(actual.data() + offset, bytes, byte_count);
    store_fence();
    ASSERT_TRUE(actual == expected) << byte_count << " bytes at offset " << offset;
  }
}

}  // namespace
}  // namespace subband::test
