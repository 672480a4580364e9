// libFuzzer's entry points. libFuzzer ignores arguments that start with two dashes, so --NAME selects the target.
#include <algorithm>
#include <ctime>
#include <iostream>

#include "call_result.h"
#include "targets.h"

namespace {

const subband::fuzz::Target* selected_target = nullptr;

}  // namespace

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

[[gnu::visibility("default")]] int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const subband::fuzz::Target& target : subband::fuzz::kTargets) {
    if (*count > 1 && (*arguments)[1] == "--" + std::string(target.name)) selected_target = &target;
  }
  if (selected_target != nullptr) return 0;
  std::cerr << "usage: subband-fuzz --TARGET [libFuzzer's arguments]\n";
  std::_Exit(2);
}

[[gnu::visibility("default")]] size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                                              unsigned seed) {
  subband::fuzz::DataProvider provider(seed);
  if (provider.draw_one_in(2)) return LLVMFuzzerMutate(data, size, max_size);
  subband::fuzz::ByteVector file(data, data + size);
  mutate(file, provider);
  return std::copy_n(file.begin(), std::min(file.size(), max_size), data) - data;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  // libFuzzer's timeout uses wall-clock time, which is unreliable on a busy machine, so limit the CPU time here.
  const auto get_cpu_time = [] { return std::clock() - subband::fuzz::cuda_emulator_time; };
  const std::clock_t start = get_cpu_time();
  selected_target->check({data, size});
  subband::fuzz::require(get_cpu_time() - start < 5 * CLOCKS_PER_SEC, "the input took more than 5 s of CPU time");
  return 0;
}
}
