// Tests of the Codec interface: its default CUDA driver, batches of several codecs, and recycled plans. The emulator's
// device memory is host memory, and it runs a queued operation only when something waits for it.
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <tuple>
#include <vector>

#include "base/fail.h"
#include "codecs/registry.h"
#include "cuda_emulator/control.h"
#include "fault_injection/calls.h"
#include "runtime/execute_tasks.h"
#include "runtime/result_memory.h"

namespace subband::test {
namespace {

using Buffer = std::vector<uint8_t>;

constexpr uint8_t kPoisonByte = 0x77;

// Tasks with the memory for their outputs. Odd outputs are planar, even ones interleaved.
struct TaskList {
  explicit TaskList(std::span<const DecodePlanPtr> plans) {
    for (const DecodePlanPtr& plan : plans) {
      std::vector<PixelView>& plan_views = views.emplace_back();
      for (const Output& output : plan->outputs) {
        const Layout layout = buffers.size() % 2 == 0 ? Layout::nhwc : Layout::nchw;
        Buffer& buffer = buffers.emplace_back(output.get_byte_count(), kPoisonByte);
        plan_views.push_back(make_dense_view(reinterpret_cast<std::byte*>(buffer.data()), output, output.type, layout));
      }
      tasks.emplace_back(*plan, plan_views.data());
    }
  }

  std::deque<Buffer> buffers;
  std::deque<std::vector<PixelView>> views;
  std::vector<DecodeTask> tasks;
};

std::deque<Buffer> decode_on_cpu(std::span<const DecodePlanPtr> plans) {
  TaskList list(plans);
  execute_tasks(list.tasks, {});
  for (const DecodeTask& task : list.tasks) EXPECT_FALSE(task.exception || task.stream_error);
  return std::move(list.buffers);
}

std::vector<DecodePlanPtr> make_plans(std::span<const Bytes> files, OutputKind kind = OutputKind::image) {
  std::vector<DecodePlanPtr> plans;
  for (const Bytes& file : files) plans.push_back(make_plan(file, {}, kind, {}));
  return plans;
}

struct PatternPlan final : DecodePlan {
  using DecodePlan::DecodePlan;

  // It is called after the outputs are written.
  std::function<void(DecodeTask&)> on_decode = [](DecodeTask&) {};
};

// A codec without a CUDA driver. Each uint8 sample is a function of its coordinates.
class PatternCodec final : public Codec {
 public:
  [[nodiscard]] bool probe(ProbedSource& /*source*/) const override { return false; }

  [[nodiscard]] std::unique_ptr<ImageReader> open_image(const Source& /*source*/,
                                                        const Limits& /*limits*/) const override {
    fail(ErrorCode::unsupported, "PatternCodec has no file format");
  }

  void decode_on_cpu(DecodeTasks tasks, size_t /*thread_count*/) const override {
    for (DecodeTask* task : tasks) {
      for (const PixelView* view = task->outputs; const Output& output : task->plan->outputs)
        write_pattern(output, *view++);
      task->get_plan<PatternPlan>().on_decode(*task);
    }
  }

 private:
  static void write_pattern(Output output, PixelView view) {
    for (uint32_t channel = 0; channel < output.channels; ++channel) {
      for (uint32_t y = output.box.y.begin; y < output.box.y.end; ++y) {
        for (uint32_t x = output.box.x.begin; x < output.box.x.end; ++x)
          *view.get_address(x, y, channel) = static_cast<std::byte>(x + (17 * y) + (101 * channel));
      }
    }
  }
};

PatternPlan& add_pattern_plan(std::vector<DecodePlanPtr>& plans, std::initializer_list<Box> boxes,
                              uint32_t channel_count = 3) {
  static constexpr PatternCodec kCodec;
  auto plan = std::make_unique<PatternPlan>(&kCodec);
  for (const Box box : boxes) plan->outputs.push_back({box, channel_count, SampleType::uint8});
  PatternPlan& result = *plan;
  plans.push_back(std::move(plan));
  return result;
}

constexpr Box kBox{{3, 20}, {5, 14}};

TEST(DefaultCudaDriver, MatchesTheCpuBackend) {
  std::vector<DecodePlanPtr> plans;
  add_pattern_plan(plans, {kBox, {}, {{0, 7}, {1, 2}}});
  // This output fills the first sub-batch, so the next plan is in a second one.
  add_pattern_plan(plans, {{{0, 8192}, {0, 8192}}}, 1);
  add_pattern_plan(plans, {kBox, kBox});
  TaskList list(plans);
  const Route route = execute_tasks(list.tasks, {create_cuda_device(0, 0).get()});
  EXPECT_TRUE(list.buffers == decode_on_cpu(plans));
  for (const Backend stage : {route.parse, route.entropy, route.transform, route.store}) EXPECT_EQ(stage, Backend::cpu);
}

TEST(DefaultCudaDriver, WorksForEveryRegisteredCodec) {
  const auto device = create_cuda_device(0, 0);
  const std::vector<Bytes> files = make_files(16);
  for (const OutputKind kind : {OutputKind::image, OutputKind::components}) {
    const std::vector<DecodePlanPtr> plans = make_plans(files, kind);
    TaskList list(plans);
    const uint64_t launch_count = cuda_emulator::get_launch_count();
    device->run_sub_batches(2, nullptr, [&](cuda::SubBatchQueue& queue) {
      for (DecodeTask& task : list.tasks) task.plan->codec->Codec::decode_on_cuda(std::array{&task}, queue);
    });
    EXPECT_EQ(cuda_emulator::get_launch_count(), launch_count);
    EXPECT_TRUE(list.buffers == decode_on_cpu(plans));
  }
}

TEST(DefaultCudaDriver, ReportsTheStatusOfEachTask) {
  std::vector<DecodePlanPtr> plans;
  add_pattern_plan(plans, {kBox}).on_decode = [](DecodeTask& task) { task.record_error(4, 123); };
  add_pattern_plan(plans, {kBox}).on_decode = [](DecodeTask& task) { task.warning = "irregular"; };
  add_pattern_plan(plans, {kBox}).on_decode = [](DecodeTask& task) {
    task.exception = std::make_exception_ptr(std::bad_alloc());
  };
  add_pattern_plan(plans, {kBox});
  TaskList list(plans);
  execute_tasks(list.tasks, {create_cuda_device(0, 0).get()});
  for (size_t index = 0; index < plans.size(); ++index) {
    const DecodeTask& task = list.tasks[index];
    ASSERT_EQ(task.stream_error.has_value(), index == 0);
    EXPECT_EQ(task.warning, index == 1 ? "irregular" : "");
    EXPECT_EQ(task.exception != nullptr, index == 2);
  }
  const Error error = plans[0]->codec->format_error(list.tasks[0].stream_error.value_or(StreamError{}));
  EXPECT_EQ(error.code(), ErrorCode::invalid_data);
  EXPECT_STREQ(error.what(), "the data at byte 123 is corrupt (code 4)");
}

TEST(DefaultCudaDriver, UploadsAfterTheReadyEvent) {
  std::vector<DecodePlanPtr> plans;
  add_pattern_plan(plans, {kBox});
  const auto device = create_cuda_device(0, 0);
  cudaStream_t stream = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  // Growing a buffer frees memory, which waits for the device. The second call allocates nothing.
  for (int call = 0; call < 2; ++call) {
    TaskList list(plans);
    EXPECT_EQ(cudaMemsetAsync(list.buffers[0].data(), 0, list.buffers[0].size(), stream), cudaSuccess);
    execute_tasks(list.tasks, {device.get(), 1, device->record_event(stream)});
    EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
    EXPECT_TRUE(list.buffers == decode_on_cpu(plans));
  }
  cudaStreamDestroy(stream);
}

// The last codec decodes while its sub-batch is being submitted. The other outputs are unwritten at that time only if
// nothing has waited for their sub-batches.
// The JPEG driver is left out, because it waits for its kernels to learn which streams need the CPU decoder.
TEST(MixedBatch, HasTheSubBatchesOfSeveralCodecsInFlightTogether) {
  const std::vector<Bytes> files = make_files(16);
  std::vector<DecodePlanPtr> plans = make_plans(files);
  std::erase_if(plans, [](const DecodePlanPtr& plan) { return plan->info->format == Format::jpeg; });
  PatternPlan& last_plan = add_pattern_plan(plans, {kBox});
  const std::deque<Buffer> expected = decode_on_cpu(plans);
  const auto device = create_cuda_device(0, 0);
  const auto count_unwritten_outputs = [&] {
    TaskList list(plans);
    ptrdiff_t unwritten_count = 0;
    last_plan.on_decode = [&](DecodeTask&) {
      unwritten_count = std::ranges::count_if(
          list.buffers, [](const Buffer& buffer) { return buffer == Buffer(buffer.size(), kPoisonByte); });
    };
    execute_tasks(list.tasks, {device.get()});
    EXPECT_TRUE(list.buffers == expected);
    return unwritten_count;
  };
  // The first call allocates the buffers, which waits for the device.
  count_unwritten_outputs();
  for (uint64_t seed = 0; seed < 4; ++seed) {
    cuda_emulator::set_schedule_seed(seed);
    EXPECT_EQ(count_unwritten_outputs(), std::ssize(plans)) << "seed " << seed;
  }
}

// There are more sub-batches than streams, so each codec reuses buffers that another has filled.
TEST(MixedBatch, MatchesTheCpuBackendUnderASmallScratchLimit) {
  constexpr size_t kScratchLimit = 1 << 20;
  const std::vector<Bytes> files = make_files(48);
  std::vector<DecodePlanPtr> plans;
  for (size_t index = 0; index < 32 * files.size(); ++index) {
    plans.push_back(make_plan(files[index % files.size()], {}, OutputKind::image, {}));
    if (index % 16 == 1) add_pattern_plan(plans, {kBox});
  }
  const std::deque<Buffer> expected = decode_on_cpu(plans);
  const auto count_launches = [&](cuda::Device& device) {
    TaskList list(plans);
    const uint64_t initial_count = cuda_emulator::get_launch_count();
    execute_tasks(list.tasks, {&device, 2});
    EXPECT_TRUE(list.buffers == expected);
    EXPECT_EQ(cuda_emulator::get_pending_operation_count(), 0U);
    return cuda_emulator::get_launch_count() - initial_count;
  };
  const uint64_t unlimited_launch_count = count_launches(*create_cuda_device(0, 0));
  const auto device = create_cuda_device(0, kScratchLimit);
  for (uint64_t seed = 0; seed < 2; ++seed) {
    cuda_emulator::set_schedule_seed(seed);
    EXPECT_GT(count_launches(*device), 2 * unlimited_launch_count);
  }
  EXPECT_LE(cuda_emulator::get_allocated_bytes(), kScratchLimit);
}

auto get_fields(const DecodePlan& plan) {
  const CostEstimate cost = plan.get_total_cost();
  return std::tuple(plan.codec, plan.outputs.size(), plan.rect, plan.color, plan.warnings, plan.allows_corrupt_data,
                    plan.owners.size(), cost.sample_bytes, cost.coded_bytes, cost.coefficient_count, cost.cpu_time,
                    cost.host_entropy_time, cost.movable_entropy.on_host.total);
}

TEST(RecycledPlan, EqualsANewPlanForEveryPairOfCodecs) {
  const std::vector<Bytes> files = make_files(16);
  for (size_t pair = 0; pair < 2 * files.size() * files.size(); ++pair) {
    SCOPED_TRACE(pair);
    const Bytes& previous_file = files[pair % files.size()];
    const Bytes& file = files[pair / files.size() % files.size()];
    const bool uses_reader = pair >= files.size() * files.size();
    const auto plan_file = [&](DecodePlanPtr recycled) {
      return uses_reader ? open_image(file, {})->make_plan({}, OutputKind::image, std::move(recycled))
                         : make_plan(file, {}, OutputKind::image, {}, std::move(recycled));
    };
    const Bytes truncated_file{previous_file.data.first(previous_file.data.size() - 12), previous_file.owner};
    DecodePlanPtr recycled = make_plan(truncated_file, {.reduce = 1, .partial = true}, OutputKind::components, {});
    recycled->clear();
    const DecodePlanPtr new_plans[] = {plan_file(nullptr)};
    const DecodePlan* const reusable_plan = recycled->codec == new_plans[0]->codec ? recycled.get() : nullptr;
    const DecodePlanPtr plans[] = {plan_file(std::move(recycled))};
    EXPECT_TRUE(reusable_plan == nullptr || plans[0].get() == reusable_plan);
    EXPECT_EQ(get_fields(*plans[0]), get_fields(*new_plans[0]));
    EXPECT_TRUE(decode_on_cpu(plans) == decode_on_cpu(new_plans));
  }
}

// A Decoder passes the plan of each item to the item with the same index in its next call.
TEST(RecycledPlan, DoesNotAffectTheNextCallOfADecoder) {
  const auto copy_samples = [](const Tensor& tensor, size_t row) {
    const uint8_t* const begin = static_cast<const uint8_t*>(tensor.data) + (row * tensor.image_bytes());
    return Buffer(begin, begin + tensor.image_bytes());
  };
  const std::vector<Bytes> files = make_files(16);
  for (const Backend backend : {Backend::cpu, Backend::cuda}) {
    const Decoder decoder({.backend = backend, .threads = 1});
    // The rotations differ by 0, 1, 2 and 3, so every file follows every other.
    for (const size_t rotation : {0, 0, 1, 3, 6}) {
      std::vector<Item> items(files.size());
      for (size_t index = 0; Item& item : items) item.source = files[(index++ + rotation) % files.size()];
      size_t decoded_count = 0;
      for (const Batch batch = decoder.decode_batch(items); const Group& group : batch.groups) {
        for (size_t row = 0; const size_t index : group.indices) {
          EXPECT_EQ(copy_samples(group.tensor, row++),
                    copy_samples(Decoder({.backend = Backend::cpu}).decode(items[index]).tensor(), 0))
              << "rotation " << rotation << ", item " << index;
          ++decoded_count;
        }
      }
      EXPECT_EQ(decoded_count, items.size());
    }
  }
}

}  // namespace
}  // namespace subband::test
