// Tests of concurrent calls, and of forks during them. `make race` runs them under ThreadSanitizer.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <latch>
#include <new>
#include <thread>

#include "base/interrupt.h"
#include "base/pipeline.h"
#include "calls.h"

namespace subband::test {
namespace {

// This exceeds the size of a decoder's CUDA stream pool.
constexpr int kThreadCount = 6;

void run_on_threads(const std::function<void(int)>& work) {
  std::latch start(kThreadCount);
  std::vector<std::jthread> threads;
  for (int thread_index = 0; thread_index < kThreadCount; ++thread_index) {
    threads.emplace_back([&, thread_index] {
      start.arrive_and_wait();
      work(thread_index);
    });
  }
}

class Threads : public testing::TestWithParam<Backend> {
 protected:
  // On the CPU, the image must be large enough to be split among the pool's threads.
  static int64_t get_image_side() { return GetParam() == Backend::cpu ? 192 : 16; }
  static Decoder make_decoder() { return Decoder({.backend = GetParam(), .threads = 4}); }
};

// Two threads create their own objects. The others share a decoder, an encoder and a file that has not been read yet.
TEST_P(Threads, SharedAndPrivateObjectsReturnCorrectResults) {
  for (const ApiCall& call : make_calls(get_image_side())) {
    Fixture reference{Backend::cpu, 1};
    const ItemResults expected = call.run(reference);
    Fixture shared{GetParam(), 4, {}, make_decoder(), Encoder({.backend = GetParam(), .threads = 4})};
    if (reference.file) shared.file.emplace(call.sources.front().source, *shared.decoder);
    run_on_threads([&](int thread_index) {
      Fixture thread_fixture{GetParam(), 4};
      EXPECT_TRUE(call.run(thread_index < 2 ? thread_fixture : shared) == expected) << call.name;
    });
  }
}

TEST_P(Threads, SharePreparedItemsAndDiscardPendingBatches) {
  std::vector<Item> items;
  for (const Bytes& file : make_files(get_image_side())) items.insert(items.end(), 2, {file, {}});
  const Decoder decoder = make_decoder();
  const Prepared prepared = decoder.prepare(items);
  const ApiCall call{"", items.size(), nullptr};
  const ItemResults expected = call.get_results(decoder.decode_batch(items));
  run_on_threads([&](int) {
    Pending pending = decoder.submit(prepared);
    static_cast<void>(decoder.submit(items));
    EXPECT_TRUE(call.get_results(pending.result()) == expected);
  });
}

// The image is large enough that its row bands run on several threads and its memory comes from the pool.
TEST(LargeImage, RoundTripsWithConcurrentCallers) {
  std::vector<uint8_t> samples(size_t{2048} * 2048);
  for (size_t index = 0; uint8_t& sample : samples) sample = index++ / 1000;
  const Picture picture = Picture::of({.data = samples.data(), .shape = {1, 2048, 2048, 1}});
  const Bytes file = Encoder({.backend = Backend::cpu, .threads = 4}).encode(picture);
  const Decoder decoder({.backend = Backend::cpu, .threads = 4});
  run_on_threads([&](int) {
    const Image image = decoder.decode({file, {}});
    EXPECT_TRUE(std::equal(samples.begin(), samples.end(), static_cast<const uint8_t*>(image.tensor().data)));
  });
}

// Each task fails in one iteration, and none in the last. `run_counts` is not atomic, so ThreadSanitizer detects any
// missing ordering.
TEST(Pipeline, RespectsDependenciesAndPropagatesExceptions) {
  const size_t starts[][7] = {{0, 3, 3, 5, 9, 10, 12}, {12, 12, 14, 14, 15, 18, 18}, {18, 20, 21, 21, 24, 25, 27}};
  const PipelineStage stages[] = {{starts[0], 3}, {starts[1], 2}, {starts[2], 2}};
  const size_t tasks = starts[2][6];
  for (size_t failing_task = 0; failing_task <= tasks; ++failing_task) {
    std::vector<int> run_counts(tasks);
    const auto has_finished = [&](size_t stage, size_t band_count) {
      return std::all_of(run_counts.data() + starts[stage][0], run_counts.data() + starts[stage][band_count],
                         [](int count) { return count == 1; });
    };
    const auto run = [&](size_t stage, size_t task) {
      const size_t band_count = std::ranges::upper_bound(starts[stage], task) - starts[stage];
      EXPECT_TRUE(stage == 0 || has_finished(stage - 1, band_count));
      EXPECT_TRUE(band_count <= stages[stage].window || has_finished(2, band_count - stages[stage].window));
      // A slow last stage lets the earlier stages advance to the end of their windows.
      if (stage == 2) std::this_thread::sleep_for(std::chrono::microseconds(200));
      if (task == failing_task) throw std::bad_alloc();
      ++run_counts[task];
    };
    if (failing_task < tasks) {
      EXPECT_THROW(run_pipeline(stages, kThreadCount, run), std::bad_alloc);
    } else {
      run_pipeline(stages, kThreadCount, run);
      EXPECT_EQ(run_counts, std::vector(tasks, 1));
    }
  }
}

// Calls `before_read` on the reading thread.
struct HookedReader final : Reader {
  explicit HookedReader(Bytes bytes) : bytes(std::move(bytes)) {}
  [[nodiscard]] uint64_t size() const override { return bytes.data.size(); }
  void read(uint64_t offset, std::span<uint8_t> destination) const override {
    if (before_read) before_read();
    std::ranges::copy(bytes.data.subspan(offset, destination.size()), destination.begin());
  }

  Bytes bytes;
  std::function<void()> before_read;
};

TEST_P(Threads, InterruptAbortsCallAndLeavesDecoderUsable) {
  const Decoder decoder = make_decoder();
  for (const Bytes& file : make_files(get_image_side())) {
    const auto reader = std::make_shared<HookedReader>(file);
    const std::vector<Item> items(8, {reader, {}});
    const ApiCall call{"", items.size(), nullptr};
    const ItemResults expected = call.get_results(decoder.decode_batch(items));
    {
      Interrupt interrupt;
      const Interrupt::Scope scope(&interrupt);
      reader->before_read = [&] { interrupt.raise(); };
      EXPECT_THROW(static_cast<void>(decoder.decode_batch(items)), Interrupted);
      reader->before_read = nullptr;
    }
    EXPECT_TRUE(call.get_results(decoder.decode_batch(items)) == expected);
  }
}

// Forks during each read of an open file, while the reading thread holds its locks.
TEST(Fork, FromAnotherThreadLeavesTheChildAbleToRead) {
  const Decoder decoder({.backend = Backend::cpu, .threads = 1});
  const Request window{Rect{1, 1, 8, 8}};
  const ApiCall call{"", 1, nullptr};
  for (const Bytes& bytes : make_files(192)) {
    const ItemResults expected = call.get_results(decoder.decode({bytes, window}));
    const auto reader = std::make_shared<HookedReader>(bytes);
    const ImageFile file(reader, decoder);
    const std::vector<Item> items(1, {bytes, window});
    bool is_child = false;
    int forks = 0;
    const auto fork_and_read = [&] {
      if (const pid_t child = fork(); child != 0) {
        int status = -1;
        waitpid(child, &status, 0);
        EXPECT_EQ(status, 0);
        return;
      }
      is_child = true;
      alarm(20);
      const bool is_correct = call.get_results(file.read(window)) == expected &&
                              call.get_results(decoder.submit(items).result()) == expected;
      _exit(is_correct ? 0 : 1);
    };
    reader->before_read = [&] {
      if (!is_child) ++forks, std::thread(fork_and_read).join();
    };
    EXPECT_TRUE(call.get_results(file.read(window)) == expected);
    EXPECT_GT(forks, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(On, Threads, testing::Values(Backend::cpu, Backend::cuda),
                         [](const auto& one) { return std::string(to_string(one.param)); });

}  // namespace
}  // namespace subband::test
