// nvJPEG2000 decodes one image per call, so a batch is distributed over host threads, each with several CUDA streams.

#include "nvjpeg2000.h"

#include <nvjpeg2k.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <memory>
#include <tuple>
#include <utility>

#include "base/text.h"
#include "device.h"

namespace subband::bench {
namespace {

constexpr auto check = check_nvjpeg2000;

/// The CUDA stream and decoder state of one image in flight.
struct StreamContext {
  explicit StreamContext(nvjpeg2kHandle_t library) {
    nvjpeg2kDecodeState_t new_state = nullptr;
    check(nvjpeg2kDecodeStateCreate(library, &new_state), "DecodeStateCreate");
    state.reset(new_state);
    nvjpeg2kStream_t new_parsed = nullptr;
    check(nvjpeg2kStreamCreate(&new_parsed), "StreamCreate");
    parsed.reset(new_parsed);
  }

  void reset_parameters() {
    nvjpeg2kDecodeParams_t new_parameters = nullptr;
    check(nvjpeg2kDecodeParamsCreate(&new_parameters), "DecodeParamsCreate");
    parameters.reset(new_parameters);
    samples = 0;
  }

  UniqueHandle<nvjpeg2kDecodeState_t, nvjpeg2kDecodeStateDestroy> state;
  UniqueHandle<nvjpeg2kStream_t, nvjpeg2kStreamDestroy> parsed;
  UniqueHandle<nvjpeg2kDecodeParams_t, nvjpeg2kDecodeParamsDestroy> parameters;
  CudaStream stream = create_cuda_stream();
  /// The sample count of the image in flight, or 0.
  size_t samples = 0;
};

/// Creating the stream contexts and their buffers takes longer than a probe, so all cases share them.
struct Library {
  Library() {
    // Rounding buffers up keeps them from being reallocated for a slightly larger image.
    constexpr size_t kPadding = size_t{256} << 10;
    check(nvjpeg2kCreateSimple(&handle), "CreateSimple");
    check(nvjpeg2kSetDeviceMemoryPadding(4 * kPadding, handle), "SetDeviceMemoryPadding");
    check(nvjpeg2kSetPinnedMemoryPadding(kPadding, handle), "SetPinnedMemoryPadding");
  }

  nvjpeg2kHandle_t handle = nullptr;
  std::deque<StreamContext> contexts;
};

Library& get_library() {
  // Never destroyed, since CUDA may shut down before static destructors run.
  static Library& instance = *std::make_unique<Library>().release();
  return instance;
}

struct TuningConfig {
  size_t threads = 1;
  size_t streams = 1;
  bool pinned = true;

  [[nodiscard]] size_t get_context_count() const { return threads * streams; }
  bool operator==(const TuningConfig&) const = default;
};

/// Aligns each image and codestream as a separate CUDA allocation would be.
size_t align_offset(size_t offset) {
  constexpr size_t kAlignment = 256;
  return (offset + kAlignment - 1) / kAlignment * kAlignment;
}

class Runner {
 public:
  explicit Runner(const Workload& workload) : workload_(workload) {
    std::vector<size_t> starts{0};
    for (size_t i = 0; i < workload.size(); ++i) {
      starts.push_back(align_offset(starts.back() + workload.streams[i].size()));
      offsets_.push_back(align_offset(offsets_.back() + workload.images[i].bytes.size()));
    }
    output_ = allocate_device_memory(offsets_.back());
    pinned_memory_ = allocate_pinned_memory(starts.back());
    for (size_t i = 0; i < workload.size(); ++i) {
      pinned_.push_back(static_cast<uint8_t*>(pinned_memory_.get()) + starts[i]);
      std::ranges::copy(workload.streams[i], pinned_.back());
    }
  }

  /// Decodes the images cyclically, until at least `min_count` are done and `seconds` have elapsed. The first
  /// completion marks the start time.
  std::vector<Completion> run(const TuningConfig& config, size_t min_count, double seconds) {
    warm_up(config);
    std::vector<std::vector<Completion>> completions(config.threads);
    std::atomic<size_t> next = 0;
    const double start = get_wall_seconds();
    parallel_for(config.threads, static_cast<int>(config.threads), [&](size_t thread, size_t) {
      auto acquire_next_context = [&, iteration = size_t{0}]() mutable -> StreamContext& {
        StreamContext& context = get_library().contexts[(thread * config.streams) + (iteration++ % config.streams)];
        const size_t samples = finish(context);
        if (samples != 0) completions[thread].push_back({.time = get_wall_seconds(), .samples = samples});
        return context;
      };
      while (true) {
        StreamContext& context = acquire_next_context();
        const size_t job = next++;
        if (job >= min_count && get_wall_seconds() >= start + seconds) break;
        submit(context, job % workload_.size(), config.pinned);
      }
      for (size_t i = 1; i < config.streams; ++i) acquire_next_context();
    });
    std::vector<Completion> merged{{.time = start}};
    for (const auto& thread_completions : completions)
      merged.insert(merged.end(), thread_completions.begin(), thread_completions.end());
    std::ranges::sort(merged, {}, &Completion::time);
    return merged;
  }

  void verify(const TuningConfig& config, const Reference& reference) {
    constexpr int kPoisonByte = 0xA5;
    // The reference may be subband's result, and both decoders may differ from the CPU baseline by rounding.
    constexpr int kExtraTolerance = 2;
    check_cuda(cudaMemset(output_.get(), kPoisonByte, offsets_.back()));
    check_cuda(cudaDeviceSynchronize());
    run(config, workload_.size(), 0);
    parallel_for(workload_.size(), get_core_count(), [&](size_t i, size_t) {
      reference.check(i, download(get_output(i), workload_.images[i].bytes.size()).data(), kExtraTolerance);
    });
  }

 private:
  [[nodiscard]] void* get_output(size_t index) const { return static_cast<uint8_t*>(output_.get()) + offsets_[index]; }

  /// Grows the buffers of each context that has not run this workload, by decoding the longest codestream.
  void warm_up(const TuningConfig& config) {
    std::deque<StreamContext>& contexts = get_library().contexts;
    while (contexts.size() < config.get_context_count()) contexts.emplace_back(get_library().handle);
    const auto longest = std::ranges::max_element(workload_.streams, {}, &Codestream::size) - workload_.streams.begin();
    const size_t first = warm_context_count_;
    for (; warm_context_count_ < config.get_context_count(); ++warm_context_count_) {
      contexts[warm_context_count_].reset_parameters();
      submit(contexts[warm_context_count_], static_cast<size_t>(longest), true);
    }
    for (size_t i = first; i < warm_context_count_; ++i) finish(contexts[i]);
  }

  void submit(StreamContext& context, size_t index, bool pinned) const {
    const HostImage& layout = workload_.images[index];
    const Codestream& stream = workload_.streams[index];
    check(nvjpeg2kStreamParse(get_library().handle, pinned ? pinned_[index] : stream.data(), stream.size(), 0, 0,
                              context.parsed.get()),
          "StreamParse");
    // Subsampled planes stay planar, which spares nvJPEG2000 the upsampling and color conversion.
    const bool interleaved = layout.channels > 1 && !workload_.coding.ycbcr422;
    check(nvjpeg2kDecodeParamsSetOutputFormat(context.parameters.get(),
                                              interleaved ? NVJPEG2K_FORMAT_INTERLEAVED : NVJPEG2K_FORMAT_PLANAR),
          "DecodeParamsSetOutputFormat");
    if (workload_.request.region) {
      const auto [x, y, width, height] = *workload_.request.region;
      check(nvjpeg2kDecodeParamsSetDecodeArea(context.parameters.get(), static_cast<uint32_t>(x),
                                              static_cast<uint32_t>(x + width), static_cast<uint32_t>(y),
                                              static_cast<uint32_t>(y + height)),
            "DecodeParamsSetDecodeArea");
    }
    // Interleaved output uses the first entry of each list.
    std::array<void*, kMaxChannels> planes{};
    for (size_t c = 0; c < layout.channels; ++c)
      planes[c] =
          static_cast<uint8_t*>(get_output(index)) + (interleaved ? 0 : c * layout.bytes.size() / layout.channels);
    std::array<size_t, kMaxChannels> pitches{};
    pitches.fill(layout.get_row_bytes() / (interleaved ? 1 : layout.channels));
    nvjpeg2kImage_t image{.pixel_data = planes.data(),
                          .pitch_in_bytes = pitches.data(),
                          .pixel_type = layout.sample_bytes == 1 ? NVJPEG2K_UINT8 : NVJPEG2K_UINT16,
                          .num_components = static_cast<uint32_t>(layout.channels)};
    if (const int reduce = workload_.request.reduce; reduce != 0) {
      check(
          nvjpeg2kDecodeTile(get_library().handle, context.state.get(), context.parsed.get(), context.parameters.get(),
                             0, static_cast<uint32_t>(kLevels + 1 - reduce), &image, context.stream.get()),
          "DecodeTile");
    } else {
      check(nvjpeg2kDecodeImage(get_library().handle, context.state.get(), context.parsed.get(),
                                context.parameters.get(), &image, context.stream.get()),
            "DecodeImage");
    }
    context.samples = layout.get_sample_count();
  }

  static size_t finish(StreamContext& context) {
    if (context.samples != 0) check_cuda(cudaStreamSynchronize(context.stream.get()));
    return std::exchange(context.samples, 0);
  }

  Workload workload_;
  std::vector<size_t> offsets_{0};
  DeviceMemory output_;
  PinnedMemory pinned_memory_;
  std::vector<uint8_t*> pinned_;
  size_t warm_context_count_ = 0;
};

/// Tunes threads, then streams, then the kind of input memory, then threads again.
TuningConfig find_best_config(Runner& runner, size_t max_contexts, double probe_seconds) {
  std::vector<TuningConfig> tried;
  TuningConfig best;
  double best_rate = 0;
  const auto probe = [&](TuningConfig config) {
    config.streams = std::min(config.streams, max_contexts / config.threads);
    if (config.streams == 0 || std::ranges::find(tried, config) != tried.end()) return;
    tried.push_back(config);
    const std::vector<Completion> completions = runner.run(config, config.get_context_count(), probe_seconds);
    const double rate = compute_steady_rate(completions, completions.size() - 1).median;
    if (rate > best_rate) std::tie(best, best_rate) = std::pair(config, rate);
  };
  for (const size_t threads : {1U, 2U, 4U, 8U, 16U}) probe({.threads = threads, .streams = 4});
  for (const size_t streams : {1U, 2U, 8U}) probe({.threads = best.threads, .streams = streams});
  probe({.threads = best.threads, .streams = best.streams, .pinned = false});
  for (const size_t threads : {std::max<size_t>(best.threads / 2, 1), std::min<size_t>(2 * best.threads, 16)}) {
    probe({.threads = threads, .streams = best.streams, .pinned = best.pinned});
  }
  return best;
}

void measure(const Workload& workload, const Reference& reference, double seconds, Result& result) {
  if (workload.coding.tile != 0 && workload.request.reduce != 0) return;  // It reduces one tile per call.
  Runner runner(workload);
  const TuningConfig best =
      find_best_config(runner, workload.batch_size != 0 ? workload.batch_size : 2 * workload.size(), seconds / 20);
  const size_t depth = best.get_context_count();
  // Discard the completions while the pipeline fills and drains.
  const std::vector<Completion> merged = runner.run(best, 5 * depth, seconds);
  const auto steady = std::span(merged).subspan(depth, merged.size() - (2 * depth));
  result.baseline = workload.batch_size == 1 ? compute_per_call_rate(steady) : compute_steady_rate(steady, depth);
  result.notes.push_back(format_text("baseline at {} threads x {} streams, {}", best.threads, best.streams,
                                     best.pinned ? "pinned" : "pageable"));
  if (!workload.coding.ycbcr422) runner.verify(best, reference);
}

}  // namespace

void check_nvjpeg2000(int status, std::string_view action) {
  if (status != NVJPEG2K_STATUS_SUCCESS) throw std::runtime_error(format_text("status {} from {}", status, action));
}

std::string get_nvjpeg2000_version() {
  std::array<int, 3> version{};
  nvjpeg2kGetProperty(MAJOR_VERSION, version.data());
  nvjpeg2kGetProperty(MINOR_VERSION, &version[1]);
  nvjpeg2kGetProperty(PATCH_LEVEL, &version[2]);
  return format_text("{}.{}.{}", version[0], version[1], version[2]);
}

void time_nvjpeg2000(const Workload& workload, const Reference& reference, double seconds, Result& result) {
  try_nvjpeg2000([&] { measure(workload, reference, seconds, result); }, result);
}

void try_nvjpeg2000(const std::function<void()>& measurement, Result& result) {
  result.baseline_name = "nvJPEG2000";
  try {
    measurement();
  } catch (const std::exception& error) {
    result.notes.push_back(format_text("nvJPEG2000 failed: {}", error.what()));
    result.baseline.reset();
    // Start the next case with an idle device and no pending error.
    cudaDeviceSynchronize();
    cudaGetLastError();
  }
}

}  // namespace subband::bench
