// Tests of the decoder's guarantees about CUDA failures, launch counts and device memory, which only the emulator can
// observe.
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "codecs/registry.h"
#include "cuda_emulator/control.h"
#include "parser/stream_writer.h"
#include "runtime/execute_tasks.h"
#include "subband/decoder.h"
#include "subband/encoder.h"

namespace subband::test {
namespace {

using Samples = std::vector<uint8_t>;

// Any bytes form a valid classic codeword, so `style` 0 yields a valid stream. With the HT style (0x40), it is corrupt.
Item make_item(int64_t side, uint32_t seed = 0, uint8_t style = 0, int max_codeword_length = 4) {
  StreamSpec spec;
  spec.seed = seed;
  spec.size = spec.tile_size = {side, side};
  spec.components.front().style = style;
  spec.is_sparse = false;
  spec.max_segment_length = max_codeword_length;
  const auto bytes = std::make_shared<ByteString>(write_stream(spec).bytes);
  return {Bytes{*bytes, bytes}, {}};
}

// The emulator's device memory is host memory.
Samples copy_samples(const Tensor& tensor, size_t image) {
  const uint8_t* const begin = static_cast<const uint8_t*>(tensor.data) + (image * tensor.image_bytes());
  return {begin, begin + tensor.image_bytes()};
}

Samples decode_on_cpu(const Item& item) {
  DecoderOptions options;
  options.backend = Backend::cpu;
  return copy_samples(Decoder(options).decode(item).tensor(), 0);
}

// Checks that each item occurs in exactly one group or error, and that each decoded image is correct. Returns the
// number of decoded images.
size_t check_batch(const Batch& batch, const std::vector<Item>& items, bool has_out = false) {
  std::vector<int> occurrences(items.size());
  size_t decoded_count = 0;
  for (const Group& group : batch.groups) {
    for (size_t row = 0; const size_t index : group.indices) {
      EXPECT_EQ(copy_samples(group.tensor, has_out ? index : row++), decode_on_cpu(items[index])) << "item " << index;
      ++occurrences[index];
      ++decoded_count;
    }
  }
  for (const ItemError& error : batch.errors) ++occurrences[error.index];
  for (const GroupError& error : batch.group_errors) {
    EXPECT_TRUE(error.code == ErrorCode::device_failure || error.code == ErrorCode::out_of_memory) << error.message;
    for (const size_t index : error.indices) ++occurrences[index];
  }
  EXPECT_EQ(occurrences, std::vector<int>(items.size(), 1));
  return decoded_count;
}

// Calls `attempt` with the index of the CUDA call to fail: 0, 1 and so on, until no failure triggers. Returns that
// index.
template <class Attempt>
int64_t fail_each_call(const Attempt& attempt) {
  for (int64_t call = 0;; ++call) {
    SCOPED_TRACE(testing::Message() << "call " << call << " fails");
    if (!attempt(call) || testing::Test::HasFailure()) return call;
  }
}

bool disarm_failure() {
  const bool was_triggered = !cuda_emulator::is_failure_pending();
  cuda_emulator::fail_after(-1);
  return was_triggered;
}

// The parameter is the device of the results.
class OnDevice : public testing::TestWithParam<Device> {
 protected:
  static Decoder make_decoder(size_t scratch_bytes = 0) {
    return Decoder(
        {.device = GetParam(), .backend = Backend::cuda, .threads = 1, .scratch_bytes = scratch_bytes, .limits = {}});
  }
};

TEST_P(OnDevice, InitializationFailureThrowsWithoutLeaks) {
  const auto attempt = [](int64_t call) {
    cuda_emulator::fail_after(call);
    bool threw = false;
    try {
      make_decoder();
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ErrorCode::backend_unavailable);
      threw = true;
    }
    EXPECT_EQ(disarm_failure(), threw);
    EXPECT_EQ(cuda_emulator::get_allocated_bytes(), 0U);
    return threw;
  };
  EXPECT_GT(fail_each_call(attempt), 10);
}

TEST_P(OnDevice, FailedCallReturnsNoTensorAndLeavesDecoderUsable) {
  // Two groups. The first must be compacted, because its first item is corrupt.
  const std::vector<Item> items = {make_item(16, 1, 0x40), make_item(16, 2), make_item(8, 3)};
  const auto attempt = [&](int64_t call) {
    const Decoder decoder = make_decoder();
    cuda_emulator::fail_after(call);
    const Batch batch = call % 2 == 0 ? decoder.decode_batch(items) : decoder.submit(items).result();
    const bool failed = disarm_failure();
    // The first two calls allocate results, and a failed allocation is retried after the pool is trimmed.
    EXPECT_EQ(check_batch(batch, items) == 2, batch.group_errors.empty());
    EXPECT_EQ(batch.group_errors.empty(), !failed || call < 2);
    EXPECT_EQ(check_batch(decoder.decode_batch(items), items), 2U);
    return failed;
  };
  EXPECT_GT(fail_each_call(attempt), 10);
  EXPECT_EQ(cuda_emulator::get_allocated_bytes(), 0U);
}

TEST_P(OnDevice, FailedCallWithOutIsReported) {
  const std::vector<Item> items = {make_item(16, 1, 0x40), make_item(16, 2)};
  const auto attempt = [&](int64_t call) {
    const Decoder decoder = make_decoder();
    Samples memory(size_t{2} * 16 * 16, 7);
    BatchOptions options;
    options.out = {.data = memory.data(), .shape = {2, 16, 16, 1}, .device = GetParam(), .owner = nullptr};
    cuda_emulator::fail_after(call);
    try {
      const Batch batch = decoder.decode_batch(items, options);
      EXPECT_EQ(check_batch(batch, items, true) == 1, batch.group_errors.empty());
      EXPECT_EQ(copy_samples(*options.out, 0), Samples(size_t{16} * 16));
      EXPECT_EQ(copy_samples(*options.out, 1) == Samples(size_t{16} * 16), !batch.group_errors.empty());
    } catch (const Error& error) {
      EXPECT_TRUE(error.code() == ErrorCode::device_failure || error.code() == ErrorCode::out_of_memory);
    }
    const bool failed = disarm_failure();
    EXPECT_EQ(check_batch(decoder.decode_batch(items, options), items, true), 1U);
    return failed;
  };
  EXPECT_GT(fail_each_call(attempt), 10);
}

TEST_P(OnDevice, LaunchCountIsIndependentOfBatchSize) {
  const Decoder decoder = make_decoder();
  const auto count_launches = [&](size_t count) {
    std::vector<Item> items(count, make_item(16));
    items.insert(items.end(), count, make_item(16, 1, 0x40));
    const uint64_t before = cuda_emulator::get_launch_count();
    EXPECT_EQ(decoder.decode_batch(items).errors.size(), count);
    return cuda_emulator::get_launch_count() - before;
  };
  const uint64_t small_batch_launches = count_launches(1);
  EXPECT_GT(small_batch_launches, 0U);
  EXPECT_EQ(count_launches(100), small_batch_launches);
}

TEST_P(OnDevice, SteadyStateAllocatesNothing) {
  const Decoder decoder = make_decoder();
  const std::vector<Item> items = {make_item(32, 1), make_item(32, 2), make_item(16, 3)};
  const Prepared prepared = decoder.prepare(items);
  const uint64_t cold = cuda::get_allocation_count();
  EXPECT_EQ(check_batch(decoder.decode_batch(items), items), 3U);
  const uint64_t warm = cuda::get_allocation_count();
  EXPECT_GT(warm, cold);
  EXPECT_EQ(check_batch(decoder.decode_batch(items), items), 3U);
  EXPECT_EQ(check_batch(decoder.decode_batch(prepared), items), 3U);
  EXPECT_EQ(check_batch(decoder.submit(prepared).result(), items), 3U);
  EXPECT_EQ(cuda::get_allocation_count(), warm);
}

TEST(HostResults, SmallerBatchesReuseDeviceMemory) {
  const Decoder decoder({.device = Device::cpu(), .backend = Backend::cuda, .limits = {}});
  const std::vector<Item> large = {make_item(128, 1), make_item(128, 2), make_item(96, 3)};
  EXPECT_EQ(decoder.decode_batch(large).groups.size(), 2U);
  const uint64_t warm = cuda::get_allocation_count();
  for (const int side : {16, 40, 64}) {
    const std::vector<Item> small = {make_item(side, 1), make_item(24, 2)};
    EXPECT_EQ(decoder.decode_batch(small).groups.size(), 2U);
  }
  EXPECT_EQ(cuda::get_allocation_count(), warm);
}

TEST_P(OnDevice, ScratchMemoryStaysWithinLimit) {
  constexpr size_t kScratchLimit = 512 << 10;
  // Several sub-batches of small images, and one image that must be split.
  std::vector<Item> items(48, make_item(64));
  items.push_back(make_item(256));
  const auto measure_scratch_bytes = [&](size_t limit) {
    const Decoder decoder = make_decoder(limit);
    const Batch batch = decoder.decode_batch(items);
    EXPECT_EQ(check_batch(batch, items), items.size());
    size_t bytes = cuda_emulator::get_allocated_bytes();
    for (const Group& group : batch.groups) bytes -= group.tensor.bytes();
    return bytes;
  };
  EXPECT_GT(measure_scratch_bytes(0), kScratchLimit);
  EXPECT_LE(measure_scratch_bytes(kScratchLimit), kScratchLimit);
}

TEST_P(OnDevice, InsufficientScratchMemoryFailsTheItem) {
  const Batch batch = make_decoder(1024).decode_batch(std::vector{make_item(16)});
  ASSERT_EQ(batch.errors.size(), 1U);
  EXPECT_EQ(batch.errors.front().code, ErrorCode::limit_exceeded);
  EXPECT_TRUE(batch.groups.empty());
}

TEST_P(OnDevice, ResultsAndPendingBatchesOutliveTheirDecoder) {
  const std::vector<Item> items = {make_item(16, 1), make_item(8, 2)};
  {
    const Prepared prepared = make_decoder().prepare(items);
    Pending pending = make_decoder().submit(prepared);
    EXPECT_EQ(check_batch(pending.result(), items), 2U);
    static_cast<void>(make_decoder().submit(items));
  }
  EXPECT_EQ(cuda_emulator::get_allocated_bytes(), 0U);
}

// An empty classic codeword from a file has a null pointer. The sanitizers detect a copy from it.
TEST_P(OnDevice, EmptyCodewordsAreReadFromAFile) {
  const Item item = make_item(128, 0, 0, 1);
  const auto bytes = std::get<Bytes>(item.source).data;
  const std::filesystem::path path = testing::TempDir() + "subband_" + std::to_string(getpid()) + ".j2k";
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
  Item file{path, {}};
  EXPECT_EQ(copy_samples(make_decoder().decode(file).tensor(), 0), decode_on_cpu(item));
  // With a region, the file is not loaded before it is parsed.
  file.request.region = Rect{0, 0, 128, 128};
  EXPECT_EQ(copy_samples(make_decoder().decode(file).tensor(), 0), decode_on_cpu(item));
  std::filesystem::remove(path);
}

TEST_P(OnDevice, ScratchMemoryAdaptsToFreeDeviceMemory) {
  const std::vector<Item> items(48, make_item(64));
  const Decoder decoder = make_decoder();
  // This suffices for the results, but not for the scratch memory of a single sub-batch with all items.
  cuda_emulator::set_available_bytes(768 << 10);
  EXPECT_EQ(check_batch(decoder.decode_batch(items), items), items.size());
  const auto count_launches = [&] {
    const uint64_t before = cuda_emulator::get_launch_count();
    EXPECT_EQ(check_batch(decoder.decode_batch(items), items), items.size());
    return cuda_emulator::get_launch_count() - before;
  };
  const uint64_t constrained_launches = count_launches();
  cuda_emulator::set_available_bytes(cuda_emulator::kDeviceBytes);
  EXPECT_LT(count_launches(), constrained_launches);
}

// Returns images that alternate between three sets of headers. Some have a flipped bit or a `reduce`.
std::vector<Item> make_items_with_shared_headers(uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<Item> items;
  for (uint32_t index = 0; index < 9; ++index) {
    StreamSpec spec = make_random_spec((3 * seed) + (index % 3));
    spec.seed = random();
    spec.layers = 1;
    spec.size = spec.tile_size = {std::min<int64_t>(spec.size[0], 20), std::min<int64_t>(spec.size[1], 12)};
    spec.tile_origin = spec.origin;
    spec.volumes.clear();
    spec.overrides_in_tiles = false;
    spec.packet_header_location = PacketHeaderLocation::none;
    for (ComponentSpec& component : spec.components) component.style &= seed % 2 == 0 ? 0x0A : 0x7A;
    const Stream stream = write_stream(spec);
    const auto bytes = std::make_shared<ByteString>(stream.bytes);
    if (random() % 6 == 0)
      (*bytes)[draw_in_range(random, stream.tile_parts[0], std::ssize(*bytes) - 1)] ^= 1U << (random() % 8);
    Item& item = items.emplace_back(Bytes{*bytes, bytes});
    item.request.reduce = random() % 5 == 0 ? 1 : 0;
    item.request.partial = random() % 4 != 0;
  }
  return items;
}

// Returns each item's index, its samples, and its warnings or error.
auto get_outcomes(const Batch& batch) {
  std::vector<std::tuple<size_t, Samples, std::vector<std::string>>> outcomes;
  for (const Group& group : batch.groups) {
    for (size_t row = 0; row < group.indices.size(); ++row)
      outcomes.emplace_back(group.indices[row], copy_samples(group.tensor, row), group.warnings[row]);
  }
  for (const ItemError& error : batch.errors) outcomes.emplace_back(error.index, Samples(), std::vector{error.message});
  EXPECT_TRUE(batch.group_errors.empty());
  return outcomes;
}

TEST(CompactPlans, MatchTheCpuBackendInSamplesWarningsAndErrors) {
  const Decoder cpu({.device = Device::cpu(), .backend = Backend::cpu, .limits = {}});
  const Decoder cuda({.device = Device::cuda(), .backend = Backend::cuda, .limits = {}});
  size_t compact_count = 0;
  for (uint32_t seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const std::vector<Item> items = make_items_with_shared_headers(seed);
    for (const Item& item : items) {
      DecodePlanPtr recycled;
      compact_count += try_make_compact_plan(item.source, item.request, {}, recycled) ? 1 : 0;
    }
    BatchOptions options;
    options.layout = seed % 4 < 2 ? Layout::nhwc : Layout::nchw;
    if (seed % 5 == 0) options.dtype = SampleType::float32;
    const auto expected = get_outcomes(cpu.decode_batch(items, options));
    const Prepared prepared = seed % 3 == 0 ? cuda.prepare_on_device(items) : cuda.prepare(items);
    EXPECT_EQ(get_outcomes(cuda.decode_batch(prepared, options)), expected);
    EXPECT_EQ(get_outcomes(cpu.decode_batch(cuda.prepare(items), options)), expected);
  }
  EXPECT_GT(compact_count, 60U);
}

TEST(CompactPlans, KeepTheRescaleOfEachItem) {
  std::vector<Item> items;
  for (const double slope : {1, 1, 2, 2, 1})
    items.emplace_back(make_item(16, items.size())).request.processing.rescale = {.slope = slope, .intercept = 3};
  const Decoder cpu({.device = Device::cpu(), .backend = Backend::cpu, .limits = {}});
  const Decoder cuda({.device = Device::cuda(), .backend = Backend::cuda, .limits = {}});
  EXPECT_EQ(get_outcomes(cuda.decode_batch(items)), get_outcomes(cpu.decode_batch(items)));
}

TEST(Auto, SelectsCpuWhenDeviceMemoryIsFull) {
  DecoderOptions options;
  options.threads = 1;
  // With CUDA initialized, this batch is large enough for `automatic` to select it.
  ASSERT_NE(create_cuda_device(0, 0), nullptr);
  const std::vector<Item> items(48, make_item(64));
  const Decoder decoder(options);
  const auto get_backend_with_memory = [&](size_t bytes) {
    cuda_emulator::set_available_bytes(bytes);
    const Batch batch = decoder.decode_batch(items);
    EXPECT_EQ(check_batch(batch, items), items.size());
    return batch.route.entropy;
  };
  EXPECT_EQ(get_backend_with_memory(128 << 10), Backend::cpu);
  EXPECT_EQ(get_backend_with_memory(cuda_emulator::kDeviceBytes), Backend::cuda);
}

INSTANTIATE_TEST_SUITE_P(Results, OnDevice, testing::Values(Device::cpu(), Device::cuda()), [](const auto& param_info) {
  return param_info.param == Device::cpu() ? "OnTheHost" : "Resident";
});

TEST(ThinRegion, IsDecodedInSeveralSubBatches) {
  // All rows are equal and nearly flat, so most code-blocks are empty.
  constexpr int64_t kWidth = 8500;
  Samples row(kWidth, 128);
  for (size_t x = 0; x < row.size(); x += 1700) row[x] = static_cast<uint8_t>(x);
  Tensor tensor;
  tensor.data = row.data();
  tensor.shape = {1, 1024, kWidth, 1};
  Picture picture = Picture::of(tensor);
  picture.planes.front().row_stride = 0;
  EncodeOptions encode_options;
  encode_options.levels = 0;
  encode_options.tile = Size{kWidth, 1024};
  encode_options.block = {4, 1024};
  const Bytes file = Encoder({.backend = Backend::cpu}).encode(picture, encode_options);
  DecoderOptions options;
  options.backend = Backend::cuda;
  const auto count_launches = [&](int64_t width) {
    Item item{file, {}};
    item.request.region = Rect{0, 500, width, 1};
    const uint64_t initial_count = cuda_emulator::get_launch_count();
    EXPECT_EQ(copy_samples(Decoder(options).decode(item).tensor(), 0), Samples(row.begin(), row.begin() + width));
    return cuda_emulator::get_launch_count() - initial_count;
  };
  EXPECT_EQ(count_launches(kWidth), 2 * count_launches(100));
}

}  // namespace
}  // namespace subband::test
