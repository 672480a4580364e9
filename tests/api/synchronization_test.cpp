// The library must order its device work after the caller's. The emulator runs queued operations only when something
// waits for them, so each of these tests yields a wrong result if a wait is missing.
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <set>
#include <vector>

#include "cuda_emulator/control.h"
#include "fault_injection/calls.h"
#include "kernels/jxr_writer.h"
#include "subband/tiled_image.h"

namespace subband::test {
namespace {

using Samples = std::vector<uint8_t>;

class Stream {
 public:
  Stream() { EXPECT_EQ(cudaStreamCreateWithFlags(&handle_, cudaStreamNonBlocking), cudaSuccess); }
  ~Stream() { cudaStreamDestroy(handle_); }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  [[nodiscard]] cudaStream_t get_handle() const { return handle_; }
  void enqueue_fill(Samples& samples, int value) const {
    EXPECT_EQ(cudaMemsetAsync(samples.data(), value, samples.size(), handle_), cudaSuccess);
  }
  void enqueue_copy(Samples& destination, const void* source) const {
    EXPECT_EQ(cudaMemcpyAsync(destination.data(), source, destination.size(), cudaMemcpyDeviceToDevice, handle_),
              cudaSuccess);
  }
  void synchronize() const { EXPECT_EQ(cudaStreamSynchronize(handle_), cudaSuccess); }

 private:
  cudaStream_t handle_ = nullptr;
};

Samples copy_samples(const Tensor& tensor) {
  const auto* const begin = static_cast<const uint8_t*>(tensor.data);
  return {begin, begin + tensor.bytes()};
}

Decoder make_decoder(Device device) {
  DecoderOptions options;
  options.device = device;
  options.backend = device == Device::cpu() ? Backend::cpu : Backend::cuda;
  options.threads = 1;
  return Decoder(options);
}

TEST(CudaEmulator, RunsOnlyTheOperationsThatTheHostWaitsFor) {
  const Stream producer;
  const Stream consumer;
  Samples source{0};
  Samples unordered_copy{0};
  Samples ordered_copy{0};
  cudaEvent_t event = nullptr;
  ASSERT_EQ(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), cudaSuccess);
  producer.enqueue_fill(source, 1);
  cudaEventRecord(event, producer.get_handle());
  producer.enqueue_fill(source, 2);

  consumer.enqueue_copy(unordered_copy, source.data());
  consumer.synchronize();
  EXPECT_EQ(unordered_copy, Samples{0});

  cudaStreamWaitEvent(consumer.get_handle(), event, 0);
  consumer.enqueue_copy(ordered_copy, source.data());
  EXPECT_EQ(ordered_copy, Samples{0});
  consumer.synchronize();
  EXPECT_EQ(ordered_copy, Samples{1});
  EXPECT_EQ(cuda_emulator::get_pending_operation_count(), 1U);

  producer.synchronize();
  EXPECT_EQ(source, Samples{2});
  cudaEventDestroy(event);
}

TEST(CudaEmulator, InterleavesStreamsInASeededOrder) {
  const auto find_last_writer = [](uint64_t seed) {
    cuda_emulator::set_schedule_seed(seed);
    const std::array<Stream, 3> streams;
    Samples target{0};
    for (int index = 0; const Stream& stream : streams) stream.enqueue_fill(target, ++index);
    // This waits for the whole device.
    cudaFreeHost(nullptr);
    return target.front();
  };
  std::set<int> last_writers;
  for (uint64_t seed = 0; seed < 32; ++seed) {
    last_writers.insert(find_last_writer(seed));
    EXPECT_EQ(find_last_writer(seed), find_last_writer(seed));
  }
  EXPECT_EQ(last_writers, std::set({1, 2, 3}));
}

// The parameter is whether the call receives the caller's stream. Otherwise it must wait for the whole device.
class CallerStream : public testing::TestWithParam<bool> {
 protected:
  using Decode = std::function<Batch(const Decoder&, const BatchOptions&)>;

  [[nodiscard]] std::optional<void*> get_stream_option() const {
    return GetParam() ? std::optional<void*>(stream.get_handle()) : std::nullopt;
  }

  // `decode` must write `expected` into a tensor like `layout`, after a fill that is queued on the caller's stream.
  void expect_write_after_fill(const Decode& decode, Tensor layout, const Samples& expected) const {
    const Decoder decoder = make_decoder(Device::cuda());
    Samples memory(expected.size());
    layout.data = memory.data();
    layout.device = Device::cuda();
    BatchOptions options;
    options.out = layout;
    options.stream = get_stream_option();
    // Growing a buffer frees memory, which waits for the device. The second call allocates nothing.
    for (int call = 0; call < 2; ++call) {
      stream.enqueue_fill(memory, 0x77);
      EXPECT_TRUE(decode(decoder, options).group_errors.empty());
      stream.synchronize();
      EXPECT_EQ(memory, expected);
    }
    EXPECT_EQ(cuda_emulator::get_pending_operation_count(), 0U);
  }

  void expect_write_after_fill(const Decode& decode) const {
    const Tensor expected = decode(make_decoder(Device::cpu()), {}).tensor();
    expect_write_after_fill(decode, expected, copy_samples(expected));
  }

  Stream stream;
};

TEST_P(CallerStream, IsWaitedForBeforeEachCodecWritesOut) {
  for (size_t index = 0; const Bytes& file : make_files(16)) {
    SCOPED_TRACE(testing::Message() << "file " << index++);
    const std::vector<Item> items = {{file, {}}};
    expect_write_after_fill(
        [&](const Decoder& decoder, const BatchOptions& options) { return decoder.decode_batch(items, options); });
    expect_write_after_fill(
        [&](const Decoder& decoder, const BatchOptions& options) { return decoder.submit(items, options).result(); });
  }
}

// Returns the first random codestream that decodes to at least 16 x 16 pixels with three uint8 channels.
Bytes make_rgb_jxr() {
  const Decoder decoder = make_decoder(Device::cpu());
  for (uint64_t seed = 0;; ++seed) {
    const auto stream = std::make_shared<Samples>(JxrWriter(seed).make_stream(2, 1));
    const std::vector<Item> items = {{Bytes{*stream, stream}, {}}};
    for (const Batch batch = decoder.decode_batch(items); const Group& group : batch.groups) {
      const Tensor& tensor = group.tensor;
      if (tensor.channels() == 3 && tensor.type == SampleType::uint8 && std::min(tensor.width(), tensor.height()) >= 16)
        return {*stream, stream};
    }
  }
}

// Each codec's sub-batch is on a stream of its own, and each of those streams must wait.
TEST_P(CallerStream, IsWaitedForBeforeAMixedBatchWritesOut) {
  std::vector<Bytes> files = make_files(16);
  files.back() = make_rgb_jxr();
  for (size_t first = 0; first < files.size(); ++first) {
    SCOPED_TRACE(testing::Message() << "first file " << first);
    std::vector<Item> items(2 * files.size());
    for (size_t index = first; Item& item : items) item = {files[index++ % files.size()], {Rect{0, 0, 16, 16}}};
    expect_write_after_fill(
        [&](const Decoder& decoder, const BatchOptions& options) { return decoder.decode_batch(items, options); });
  }
}

TEST_P(CallerStream, IsWaitedForBeforePatchesAreWritten) {
  const Bytes file = make_files(16).front();
  const TileLevel level{16, 16, {{0, 0, 16, 16}}, {{0, file.data.size()}}};
  const TiledImage image({.sources = {file}, .levels = {level}, .channels = 3});
  expect_write_after_fill([&](const Decoder& decoder, const BatchOptions& options) {
    return image.with(decoder).read_regions(std::array<Patch, 1>{{{Rect{1, 1, 8, 8}}}}, {}, options);
  });
}

TEST_P(CallerStream, IsWaitedForBeforeTheRowOfAFailedItemIsZeroed) {
  const Samples invalid_bytes(32, 1);
  const std::vector<Item> items = {{Bytes{invalid_bytes, nullptr}, {}}};
  expect_write_after_fill(
      [&](const Decoder& decoder, const BatchOptions& options) { return decoder.decode_batch(items, options); },
      {.shape = {1, 4, 4, 1}}, Samples(16));
}

TEST_P(CallerStream, IsWaitedForBeforeTheEncoderReadsItsInput) {
  Samples source(size_t{16} * 16);
  std::iota(source.begin(), source.end(), 0);
  const Encoder encoder({.backend = Backend::cuda, .threads = 1});
  EncodeOptions options;
  options.stream = get_stream_option();
  for (int call = 0; call < 2; ++call) {
    Samples input(source.size());
    stream.enqueue_copy(input, source.data());
    const Tensor tensor{.data = input.data(), .shape = {1, 16, 16, 1}, .device = Device::cuda()};
    const Bytes file = encoder.encode(Picture::of(tensor), options);
    stream.synchronize();
    EXPECT_EQ(copy_samples(make_decoder(Device::cpu()).decode({file, {}}).tensor()), source);
  }
}

INSTANTIATE_TEST_SUITE_P(Synchronization, CallerStream, testing::Bool(),
                         [](const auto& param_info) { return param_info.param ? "Named" : "Unnamed"; });

TEST(DroppedTensor, IsReusedOnlyAfterTheConsumersQueuedReads) {
  const Bytes file = make_files(16).front();
  const Item left{file, {Rect{0, 0, 8, 8}}};
  const Item right{file, {Rect{8, 8, 8, 8}}};
  const Decoder decoder = make_decoder(Device::cuda());
  const Samples expected = copy_samples(decoder.decode(left).tensor());
  ASSERT_NE(copy_samples(decoder.decode(right).tensor()), expected);

  const Stream consumer;
  Samples consumed(expected.size());
  const void* const address = decoder.decode(left).tensor().data;
  consumer.enqueue_copy(consumed, address);
  ASSERT_EQ(decoder.decode(right).tensor().data, address);
  consumer.synchronize();
  EXPECT_EQ(consumed, expected);
}

// A queued operation could otherwise write to memory that a later call has taken from a pool.
TEST(FailedCall, LeavesNoOperationQueued) {
  for (const ApiCall& call : make_calls(16)) {
    if (!call.adds_cuda_coverage) continue;
    Fixture fixture{Backend::cuda, 1};
    static_cast<void>(call.run(fixture));
    for (int64_t failing_call = 0, has_failed = 1; has_failed != 0; ++failing_call) {
      cuda_emulator::fail_after(failing_call);
      static_cast<void>(call.run(fixture));
      has_failed = cuda_emulator::is_failure_pending() ? 0 : 1;
      cuda_emulator::fail_after(-1);
      ASSERT_EQ(cuda_emulator::get_pending_operation_count(), 0U) << call.name << ", CUDA call " << failing_call;
    }
  }
}

}  // namespace
}  // namespace subband::test
