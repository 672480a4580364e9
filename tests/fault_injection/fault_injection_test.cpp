// Injects a failure into each allocation, thread creation, read and CUDA call of every kind of API call, one at a time.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <new>
#include <random>
#include <thread>

#include "calls.h"
#include "cuda_emulator/control.h"
#include "shim.h"
#include "subband/system.h"

namespace {
std::atomic<int64_t> live_objects = 0;
}

// If inlined, the compiler would warn that `free` is called on the result of `new`.
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  void* const memory = std::malloc(std::max<size_t>(bytes, 1));
  live_objects += memory != nullptr ? 1 : 0;
  return memory;
}
void* operator new(size_t bytes) {
  if (void* const memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept {
  live_objects -= memory != nullptr ? 1 : 0;
  std::free(memory);
}
void operator delete(void* memory, size_t) noexcept { operator delete(memory); }

namespace subband::test {
namespace {

struct InjectedFault {
  const char* name;
  // `none` selects CUDA calls.
  shim::Kind kind;
  std::vector<ErrorCode> codes;

  void arm(int64_t calls) const {
    kind == shim::Kind::none ? cuda_emulator::fail_after(calls) : shim::fail_after(kind, calls);
  }

  [[nodiscard]] bool disarm() const {
    if (kind != shim::Kind::none) return shim::disarm();
    const bool was_triggered = !cuda_emulator::is_failure_pending();
    cuda_emulator::fail_after(-1);
    return was_triggered;
  }
};

const InjectedFault kAllocation{"Allocation", shim::Kind::allocation, {ErrorCode::out_of_memory}};
const InjectedFault kExhaustion{"Exhaustion", shim::Kind::exhaustion, {ErrorCode::out_of_memory}};
const InjectedFault kThread{"Thread", shim::Kind::thread, {}};
const InjectedFault kThreadExhaustion{"ThreadExhaustion", shim::Kind::thread_exhaustion, {}};
const InjectedFault kRead{"Read", shim::Kind::file, {ErrorCode::io}};
const InjectedFault kDevice{
    "Device", shim::Kind::none, {ErrorCode::device_failure, ErrorCode::out_of_memory, ErrorCode::backend_unavailable}};

const std::vector<ApiCall>& get_calls() {
  static const std::vector<ApiCall> all = make_calls(16);
  return all;
}

int get_lowest_free_descriptor() {
  const int descriptor = dup(STDERR_FILENO);
  close(descriptor);
  return descriptor;
}

// A decoder's worker threads exit shortly after its destructor, and may hold objects and descriptors until then.
bool wait_until(const auto& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  return true;
}

// Checks that `call` succeeds or reports the injected fault, and that the next call succeeds. Returns whether the fault
// triggered.
bool check_recovery(const ApiCall& call, Fixture fixture, const InjectedFault& fault, int64_t call_index,
                    const ItemResults& expected) {
  std::vector<Item> source_copies = call.sources;
  fault.arm(call_index);
  const ReturnValue return_value = call.invoke(fixture, source_copies);
  const bool was_triggered = fault.disarm();
  for (size_t index = 0; const auto& result : call.get_results(return_value)) {
    const auto* const code = std::get_if<ErrorCode>(&result);
    const bool is_expected_error = was_triggered && code != nullptr && std::ranges::count(fault.codes, *code) != 0;
    EXPECT_TRUE(result == expected[index++] || is_expected_error)
        << (code != nullptr ? to_string(*code) : "a wrong result");
  }
  EXPECT_TRUE(call.run(fixture) == expected) << "the call after the fault returned a wrong result";
  return was_triggered;
}

// Each iteration runs on a new thread, so that thread-local scratch memory is allocated and freed every time. Returns
// the number of faults injected.
int64_t inject_at_each_call(const ApiCall& call, const Fixture& fixture, const InjectedFault& fault) {
  Fixture reference{Backend::cpu, 1};
  const ItemResults expected = call.run(reference);
  for (const auto& result : expected) EXPECT_EQ(result.index(), 0U) << call.name;
  std::thread([&] { check_recovery(call, fixture, fault, INT32_MAX, expected); }).join();
  EXPECT_EQ(cuda_emulator::get_allocated_bytes(), 0U);
  const int descriptor = get_lowest_free_descriptor();
  const int64_t initial_object_count = live_objects;
  for (int64_t call_index = 0;; ++call_index) {
    bool was_triggered = false;
    std::thread([&] {
      SCOPED_TRACE(testing::Message() << call.name << ": " << fault.name << " " << call_index << " fails");
      was_triggered = check_recovery(call, fixture, fault, call_index, expected);
    }).join();
    EXPECT_TRUE(wait_until([&] { return live_objects <= initial_object_count; }))
        << call.name << ": " << fault.name << " " << call_index << " leaks";
    EXPECT_TRUE(wait_until([&] { return get_lowest_free_descriptor() <= descriptor; }))
        << call.name << ": " << fault.name << " " << call_index << " leaks a descriptor";
    EXPECT_EQ(cuda_emulator::get_allocated_bytes(), 0U);
    if (!was_triggered || testing::Test::HasFailure()) return call_index;
  }
}

void inject_into_all_calls(const Fixture& fixture, const InjectedFault& fault, int64_t min_fault_count) {
  int64_t count = 0;
  for (const ApiCall& call : get_calls()) {
    const bool adds_coverage =
        call.adds_cuda_coverage &&
        (fixture.device == Device::cpu() || !(call.name.starts_with("Encode") || call.name.starts_with("Transcode")));
    if (fixture.backend == Backend::cpu || adds_coverage) count += inject_at_each_call(call, fixture, fault);
  }
  testing::Test::RecordProperty("faults", static_cast<int>(count));
  EXPECT_GE(count, min_fault_count);
}

TEST(CpuFaultInjection, RecoversFromEachFailedAllocation) {
  inject_into_all_calls({Backend::cpu, 1}, kAllocation, 1000);
}
TEST(CpuFaultInjection, RecoversFromMemoryExhaustionAtEachAllocation) {
  inject_into_all_calls({Backend::cpu, 1}, kExhaustion, 1000);
}
TEST(CpuFaultInjection, RecoversFromEachFailedRead) { inject_into_all_calls({Backend::cpu, 1}, kRead, 50); }
TEST(CpuFaultInjection, RecoversFromEachFailedThreadCreation) { inject_into_all_calls({Backend::cpu, 1}, kThread, 8); }
TEST(CudaFaultInjection, RecoversFromEachFailedAllocation) {
  inject_into_all_calls({Backend::cuda, 1}, kAllocation, 500);
}
TEST(CudaFaultInjection, RecoversFromEachFailedCudaCall) { inject_into_all_calls({Backend::cuda, 1}, kDevice, 200); }
TEST(CudaFaultInjection, RecoversFromEachFailedCudaCallWithDeviceResults) {
  inject_into_all_calls({Backend::cuda, 1, Device::cuda()}, kDevice, 100);
}

TEST(CpuFaultInjection, TileCacheKeepsNoFailedTile) {
  const ApiCall call = make_tile_cache_call();
  EXPECT_GE(inject_at_each_call(call, {Backend::cpu, 1}, kAllocation), 50);
  EXPECT_GE(inject_at_each_call(call, {Backend::cpu, 1}, kRead), 3);
}

TEST(CudaFaultInjection, ConcurrentTileBatchesRecoverFromEachFault) {
  const ApiCall call = make_tile_batches_call();
  const Fixture fixture{
      .backend = Backend::cuda, .threads = 2, .device = Device::cuda(), .scratch_bytes = kOneTileScratchBytes};
  // A batch whose thread cannot start must still write its tile. The compositor's second pass would hide the loss of a
  // single batch, so all later threads fail too.
  for (const InjectedFault* fault : {&kThreadExhaustion, &kRead, &kAllocation, &kDevice})
    EXPECT_GE(inject_at_each_call(call, fixture, *fault), 2) << fault->name;
}

TEST(CudaFaultInjection, FatalErrorIsPermanentAndReported) {
  const auto inject_fatal_error = [] {
    const std::vector<Item> items(48, {make_files(64)[1], {}});
    const Decoder device_decoder({.device = Device::cuda(), .threads = 1});
    const Decoder automatic_decoder({.threads = 1});
    EXPECT_EQ(automatic_decoder.decode_batch(items).route.entropy, Backend::cuda);
    cuda_emulator::fail_after(1, true);
    const Batch batch = automatic_decoder.decode_batch(items);
    EXPECT_EQ(batch.group_errors.at(0).code, ErrorCode::device_failure);
    EXPECT_NE(batch.group_errors.at(0).message.find("restarted"), std::string::npos);
    EXPECT_EQ(automatic_decoder.decode_batch(items).tensor().images(), 48);
    EXPECT_THROW(static_cast<void>(device_decoder.decode_batch(items)), Error);
    std::fputs(cuda_unavailable_reason().value().c_str(), stderr);
    std::_Exit(testing::Test::HasFailure() ? 1 : 0);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(inject_fatal_error(), testing::ExitedWithCode(0), "until the process is restarted");
}

// The decoded samples are then unspecified. The sanitizers detect invalid memory accesses.
TEST(Bytes, ModifiedAfterParsingCauseNoInvalidAccess) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed)
  size_t failures = 0;
  for (const Backend backend : {Backend::cpu, Backend::cuda}) {
    const Decoder decoder({.backend = backend, .threads = 1});
    for (const Bytes& file : make_files(16)) {
      for (int iteration = 0; iteration < (backend == Backend::cpu ? 1000 : 100); ++iteration) {
        std::vector<uint8_t> bytes(file.data.begin(), file.data.end());
        const Prepared prepared = decoder.prepare(std::array{Item{Bytes{bytes, nullptr}, {}}});
        for (int changes = 1 << (iteration % 8); changes > 0; --changes) bytes[random() % bytes.size()] = random();
        const Batch batch = decoder.decode_batch(prepared);
        EXPECT_EQ(batch.groups.size() + batch.errors.size(), 1U);
        failures += batch.errors.size();
      }
    }
  }
  EXPECT_GT(failures, 0U);
}

}  // namespace
}  // namespace subband::test
