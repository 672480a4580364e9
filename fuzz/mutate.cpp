// Differential test: runs batches of mutated and valid files on the CUDA backend, and expects the CPU backend's
// results.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <map>
#include <mutex>

#include "base/text.h"
#include "call_result.h"
#include "runtime/execute_tasks.h"
#include "subband/decoder.h"

namespace subband::fuzz {
namespace {

// A class of batches. Sizes determine the assignment of code-blocks to warps, the DWT's strip partitioning, the number
// of H2D copies and sub-batches, and whether JPEG XR entropy decoding runs on the device.
struct BatchProfile {
  std::string_view seed_directory;
  int64_t max_items;
  // This profile's fraction of all mutated files, in thousandths.
  size_t permille;
  uint64_t max_samples;
  size_t small_scratch_bytes;
};

constexpr BatchProfile kBatchProfiles[] = {{"small", 40, 100, 1 << 17, 2 << 20},
                                           {"small", 4000, 800, 1 << 17, 32 << 20},
                                           {"tiles", 1000, 96, 1 << 20, 64 << 20},
                                           {"frames", 12, 4, 1 << 24, 96 << 20}};

struct Seed {
  ByteVector file;
  Info info;
  CallResult expected;
};

// Reads results and then overwrites them with a poison pattern that differs by backend, so that stale pooled memory
// cannot match the expected samples.
class ResultReader {
 public:
  std::vector<CallResult> collect_results(const Batch& batch, size_t items, const std::optional<Tensor>& out,
                                          int pattern) const {
    std::vector<CallResult> results(items);
    for (const ItemError& error : batch.errors)
      results[error.index].error = format_error_text(error.code, error.message);
    for (const GroupError& error : batch.group_errors) throw PropertyViolation(error.message);
    const ByteVector output_bytes = out ? read_and_poison(*out, pattern) : ByteVector();
    const auto get_row = [](const ByteVector& bytes, const Tensor& tensor, size_t index) {
      return ByteSpan(bytes).subspan(index * tensor.image_bytes(), tensor.image_bytes());
    };
    for (const Group& group : batch.groups) {
      const ByteVector group_bytes = out ? ByteVector() : read_and_poison(group.tensor, pattern);
      for (size_t i = 0; i < group.indices.size(); ++i) {
        const ByteSpan image =
            out ? get_row(output_bytes, *out, group.indices[i]) : get_row(group_bytes, group.tensor, i);
        results[group.indices[i]] = {{}, group.warnings[i], {{image.begin(), image.end()}}};
      }
    }
    for (const ItemError& error : batch.errors) {
      require(!out || std::ranges::max(get_row(output_bytes, *out, error.index)) == 0,
              "a failed item's image in `out` is not zeroed");
    }
    return results;
  }

  // Allocates an output tensor for `images` images with the shape of `info`.
  [[nodiscard]] Tensor allocate(const Info& info, int64_t images, const BatchOptions& format, Device device) const {
    Tensor tensor;
    tensor.shape = {images, info.height, info.width, info.channels};
    if (format.layout == Layout::nchw) tensor.shape = {images, info.channels, info.height, info.width};
    tensor.type = format.dtype.value_or(info.type);
    tensor.layout = format.layout;
    tensor.device = device;
    tensor.owner = device == Device::cpu() ? std::shared_ptr<void>(std::malloc(tensor.bytes()), std::free)
                                           : device_->allocate_result(tensor.bytes());
    tensor.data = tensor.owner.get();
    fill(tensor, device == Device::cpu() ? 0x11 : 0x22);
    return tensor;
  }

 private:
  void fill(const Tensor& tensor, int pattern) const {
    const auto stage = [&](size_t, std::span<std::byte> destination) {
      std::memset(destination.data(), pattern, destination.size());
    };
    if (tensor.device == Device::cpu()) return stage(0, {static_cast<std::byte*>(tensor.data), tensor.bytes()});
    device_->upload(tensor.data, tensor.bytes(), 1, stage);
  }

  [[nodiscard]] ByteVector read_and_poison(const Tensor& tensor, int pattern) const {
    ByteVector bytes(tensor.bytes());
    if (tensor.device == Device::cpu()) {
      std::memcpy(bytes.data(), tensor.data, bytes.size());
    } else {
      device_->download(bytes.data(), tensor.data, bytes.size(), 1);
    }
    fill(tensor, pattern);
    return bytes;
  }

  std::shared_ptr<cuda::Device> device_ = create_cuda_device(0, 0);
};

class DifferentialTest {
 public:
  DifferentialTest(const BatchProfile& profile, const std::filesystem::path& directory) : profile_(profile) {
    const Limits limits{.samples = profile.max_samples, .packets = 1 << 16, .blocks = 1 << 16, .resolutions = 1 << 14};
    cpu_decoder_ = Decoder({.device = Device::cpu(), .backend = Backend::cpu, .limits = limits});
    for (const Device device : {Device::cpu(), Device::cuda()}) {
      // With one host thread, more of the JPEG XR entropy decoding runs on the device.
      const int threads = device == Device::cpu() ? 1 : 0;
      for (const size_t scratch : {size_t{0}, profile.small_scratch_bytes})
        cuda_decoders_.emplace_back(DecoderOptions{device, Backend::cuda, threads, scratch, limits});
    }
    using Names = std::vector<std::string_view>;
    for (const std::string_view kind :
         profile.seed_directory == "small" ? Names{"j2k", "jxr", "jpeg"} : Names{profile.seed_directory}) {
      if (!std::filesystem::exists(directory / kind)) continue;
      for (ByteVector& file : read_files(directory / kind)) {
        const Item item{Bytes{file, nullptr}, {}};
        CallResult unmutated = results_.collect_results(cpu_decoder_.decode_batch({&item, 1}), 1, {}, 0).front();
        Info header = info(item.source);
        seeds_.push_back({std::move(file), std::move(header), std::move(unmutated)});
      }
    }
    require(!seeds_.empty(), format_text("{} has no {} seeds", directory.string(), profile.seed_directory));
  }

  // Runs one batch with at most `max_mutants` mutated files, and returns their count.
  size_t run(uint64_t seed, size_t max_mutants) {
    DataProvider provider(seed);
    // Copies of one file form a single output group, as tiles do in training.
    const Seed* const single_seed = provider.draw_one_in(3) ? &seeds_[provider.draw_below(seeds_.size())] : nullptr;
    std::vector<ByteVector> mutants(std::min<size_t>(provider.draw_in_range(1, profile_.max_items), max_mutants));
    std::vector<Item> items;
    std::map<size_t, const Seed*> unmutated;
    for (ByteVector& file : mutants) {
      const Seed& source_seed = single_seed != nullptr ? *single_seed : seeds_[provider.draw_below(seeds_.size())];
      mutate(file = source_seed.file, provider);
      items.push_back({Bytes{file, nullptr}, draw_request(source_seed.info, provider)});
      if (single_seed != nullptr) (items.back().request = {}).partial = provider.draw_one_in(2);
      if (!provider.draw_one_in(3)) continue;
      unmutated[items.size()] = &source_seed;
      items.push_back({Bytes{source_seed.file, nullptr}, {}});
    }
    decode(items, unmutated, single_seed, provider);
    if (provider.draw_one_in(3)) transcode(items, provider);
    for (size_t image_index = 0; image_index <= items.size() / 100; ++image_index) encode(provider);
    return mutants.size();
  }

  // Event counts by label.
  std::map<std::string, size_t> counts;

 private:
  void decode(std::span<const Item> items, const std::map<size_t, const Seed*>& unmutated, const Seed* single_seed,
              DataProvider& provider) {
    const BatchOptions format = draw_batch_options(provider);
    const bool has_out = single_seed != nullptr && provider.draw_one_in(2);
    const auto run_on = [&](const Decoder& decoder, int pattern) {
      BatchOptions options = format;
      if (has_out)
        options.out = results_.allocate(single_seed->info, std::ssize(items), format, decoder.options().device);
      const Batch batch = decoder.options().device != Device::cpu() && provider.draw_one_in(3)
                              ? decoder.submit(decoder.prepare_on_device(items), options).result()
                              : decoder.decode_batch(items, options);
      if (batch.route.entropy == Backend::cuda && single_seed != nullptr && single_seed->info.format == Format::jxr)
        increment_counter("batches with JPEG XR entropy decoding on the device");
      return results_.collect_results(batch, items.size(), options.out, pattern);
    };
    const std::vector<CallResult> expected = run_on(cpu_decoder_, 0x5A);
    const Decoder& decoder = cuda_decoders_[provider.draw_from({0, 0, 1, 2, 2, 3})];
    compare(items, expected, run_on(decoder, 0xC3), "decoding");
    for (const auto& [index, seed] : unmutated) {
      if (format.layout == Layout::nhwc && !format.dtype)
        expect_equal(seed->expected, expected[index], "an unmutated item");
    }
    increment_counter("unmutated items", unmutated.size());
  }

  void transcode(std::vector<Item> items, DataProvider& provider) {
    items.resize(1 + (items.size() / 4));
    for (Item& item : items) item.request = {};
    TranscodeOptions options;
    options.limits = cpu_decoder_.options().limits;
    if (provider.draw_one_in(4)) options.quality = provider.draw_in_range(1, 100);
    compare(items, get_call_results(cpu_encoder_.transcode_batch(items, options)),
            get_call_results(cuda_encoder_.transcode_batch(items, options)), "transcoding");
  }

  void encode(DataProvider& provider) {
    const EncodeInput job(provider, profile_.seed_directory == "small" ? 100 : 600);
    const auto run_on = [&](const Encoder& encoder) {
      return get_call_results(encoder.encode_batch({&job.picture, 1}, job.options));
    };
    expect_equal(run_on(cpu_encoder_).front(), run_on(cuda_encoder_).front(), "encoding");
    increment_counter("random images encoded");
  }

  void compare(std::span<const Item> items, std::span<const CallResult> expected, std::span<const CallResult> results,
               const std::string& label) {
    for (size_t i = 0; i < items.size(); ++i) {
      const CallResult& result = results[i];
      if (result.is_out_of_scratch_memory()) {
        increment_counter(label + ", insufficient scratch memory");
        continue;
      }
      if (result != expected[i]) write_file("finding", std::get<Bytes>(items[i].source).data);
      expect_equal(expected[i], result, format_text("{} item {} (written to 'finding')", label, i));
      const std::string_view success = result.warnings.empty() ? "success" : "success with a warning";
      increment_counter(format_text("{}, {}", label,
                                    result.error.empty() ? success : result.error.substr(0, result.error.find(':'))));
    }
  }

  void increment_counter(const std::string& label, size_t times = 1) {
    const std::lock_guard lock(mutex_);
    counts[label] += times;
  }

  BatchProfile profile_;
  ResultReader results_;
  Decoder cpu_decoder_;
  std::vector<Decoder> cuda_decoders_;
  Encoder cpu_encoder_{{.backend = Backend::cpu}};
  Encoder cuda_encoder_{{.backend = Backend::cuda}};
  std::vector<Seed> seeds_;
  std::mutex mutex_;
};

// Several threads share the decoders, so that their batches overlap on the device and reuse each other's pooled memory.
bool run_profile(const BatchProfile& profile, const std::filesystem::path& directory, size_t count, uint64_t seed) {
  constexpr size_t kCallers = 6;
  constexpr unsigned kTimeoutSeconds = 60;
  DifferentialTest test(profile, directory);
  std::atomic<bool> passed = true;
  std::vector<std::future<void>> callers;
  for (size_t caller = 0; caller < kCallers; ++caller) {
    callers.push_back(std::async(std::launch::async, [&, caller] {
      uint64_t batch = (seed << 32) + caller;
      for (size_t remaining = (count + caller) / kCallers; remaining > 0; batch += kCallers) {
        alarm(kTimeoutSeconds);
        try {
          remaining -= test.run(batch, remaining);
        } catch (const std::exception& error) {
          print_text("FAILED in batch {:#x}: {}\n", batch, error.what());
          passed = false;
          return;
        }
      }
    }));
  }
  callers.clear();
  print_text("{} mutated files from the {} seeds, up to {} in a batch\n", count, profile.seed_directory,
             profile.max_items);
  for (const auto& [label, times] : test.counts) print_text("{:9} {}\n", times, label);
  std::fflush(stdout);
  return passed;
}

}  // namespace
}  // namespace subband::fuzz

int main(int count, char** arguments) try {
  using namespace subband::fuzz;
  if (count != 3 && count != 4) throw std::invalid_argument("usage: subband-mutate SEEDS COUNT [RANDOM_SEED]");
  const std::filesystem::path directory = arguments[1];
  const uint64_t seed = count == 4 ? std::stoul(arguments[3]) : 0;
  bool passed = true;
  for (uint64_t profile_seed = seed * std::size(kBatchProfiles); const BatchProfile& profile : kBatchProfiles) {
    if (profile.seed_directory == "small" || std::filesystem::exists(directory / profile.seed_directory))
      passed &= run_profile(profile, directory, std::stoul(arguments[2]) * profile.permille / 1000, profile_seed++);
  }
  return passed ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
