// nvJPEG's batched API, on several host threads that each have a decoder state and a CUDA stream.

#include "nvjpeg_baseline.h"

#include <nvjpeg.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <deque>
#include <mutex>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "device.h"

namespace subband::bench {
namespace {

void check(nvjpegStatus_t status, std::string_view action) {
  if (status != NVJPEG_STATUS_SUCCESS)
    throw std::runtime_error(format_text("status {} from {}", static_cast<int>(status), action));
}

struct TuningConfig {
  size_t threads = 1;
  size_t batch_size = 1;

  bool operator==(const TuningConfig&) const = default;
};

struct ThreadContext {
  explicit ThreadContext(nvjpegHandle_t library) {
    nvjpegJpegState_t new_state = nullptr;
    check(nvjpegJpegStateCreate(library, &new_state), "JpegStateCreate");
    state.reset(new_state);
  }

  UniqueHandle<nvjpegJpegState_t, nvjpegJpegStateDestroy> state;
  CudaStream stream = create_cuda_stream();
};

class Runner {
 public:
  Runner(const Workload& workload, nvjpegBackend_t backend)
      : workload_(workload), offsets_(workload.compute_offsets()) {
    nvjpegHandle_t library = nullptr;
    check(nvjpegCreateEx(backend, nullptr, nullptr, NVJPEG_FLAGS_DEFAULT, &library), "CreateEx");
    library_.reset(library);
    output_ = allocate_device_memory(offsets_.back());
    // The lists have each image twice, so that a batch can wrap around.
    for (size_t i = 0; i < 2 * workload.size(); ++i) {
      const size_t index = i % workload.size();
      streams_.push_back(workload.streams[index].data());
      stream_sizes_.push_back(workload.streams[index].size());
      const HostImage& image = workload.images[index];
      const size_t plane_count = is_planar() ? image.channels : 1;
      nvjpegImage_t& destination = destinations_.emplace_back();
      for (size_t c = 0; c < plane_count; ++c) {
        destination.channel[c] =
            static_cast<uint8_t*>(output_.get()) + offsets_[index] + (c * image.bytes.size() / plane_count);
        destination.pitch[c] = image.get_row_bytes() / plane_count;
      }
    }
  }

  /// Decodes batches cyclically for `seconds`, after one warm-up batch on each thread.
  Percentiles measure_rate(const TuningConfig& config, double seconds) {
    while (contexts_.size() < config.threads) contexts_.emplace_back(library_.get());
    const auto thread_count = static_cast<int>(config.threads);
    parallel_for(config.threads, thread_count, [&](size_t thread, size_t) {
      initialize(contexts_[thread], config.batch_size);
      decode_batch(contexts_[thread], 0, config.batch_size);
    });
    std::vector<Completion> completions{{.time = get_wall_seconds()}};
    const double deadline = completions.front().time + seconds;
    std::mutex mutex;
    std::atomic<size_t> next_image = 0;
    parallel_for(config.threads, thread_count, [&](size_t thread, size_t) {
      for (int count = 0; count < 2 || get_wall_seconds() < deadline; ++count) {
        const size_t samples =
            decode_batch(contexts_[thread], next_image.fetch_add(config.batch_size), config.batch_size);
        const std::scoped_lock lock(mutex);
        completions.push_back({.time = get_wall_seconds(), .samples = samples});
      }
    });
    return compute_steady_rate(completions, config.threads);
  }

  /// Returns the largest difference from `reference`. nvJPEG has its own IDCT and replicates chroma, so only a lossless
  /// image must be exact.
  int verify(const TuningConfig& config, const Reference& reference) {
    constexpr int kPoisonByte = 0x25;
    const double max_mean_difference = workload_.coding.lossless ? 0 : 3;
    check_cuda(cudaMemset(output_.get(), kPoisonByte, offsets_.back()));
    check_cuda(cudaStreamSynchronize(nullptr));
    initialize(contexts_.front(), config.batch_size);
    for (size_t first = 0; first < workload_.size(); first += config.batch_size)
      decode_batch(contexts_.front(), first, config.batch_size);
    const std::vector<uint8_t> samples = download(output_.get(), offsets_.back());
    std::vector<int> max_differences(workload_.size());
    parallel_for(workload_.size(), get_core_count(), [&](size_t index, size_t) {
      const HostImage& image = reference.get_expected(index);
      int64_t sum = 0;
      int max_difference = 0;
      for (size_t i = 0, count = image.get_sample_count(); i < count; ++i) {
        const size_t position = is_planar() ? ((i % image.channels * count) + i) / image.channels : i;
        const int difference =
            std::abs(image.read_sample(&samples[offsets_[index]], position) - image.read_sample(image.bytes.data(), i));
        max_difference = std::max(max_difference, difference);
        sum += difference;
      }
      max_differences[index] = max_difference;
      const double mean = static_cast<double>(sum) / static_cast<double>(image.get_sample_count());
      if (mean > max_mean_difference)
        throw std::runtime_error(format_text("image {} is off by {:.1f} on average", index, mean));
    });
    return std::ranges::max(max_differences);
  }

 private:
  /// nvJPEG converts RGB components as if they were YCbCr, unless they are requested unchanged.
  [[nodiscard]] bool is_planar() const { return workload_.coding.jpeg_layout == JpegLayout::aperio; }

  void initialize(const ThreadContext& context, size_t batch_size) const {
    auto format = is_planar() ? NVJPEG_OUTPUT_UNCHANGED : NVJPEG_OUTPUT_RGBI;
    if (workload_.coding.lossless) format = NVJPEG_OUTPUT_UNCHANGEDI_U16;
    check(nvjpegDecodeBatchedInitialize(library_.get(), context.state.get(), static_cast<int>(batch_size), 1, format),
          "DecodeBatchedInitialize");
  }

  /// Returns the number of samples.
  size_t decode_batch(const ThreadContext& context, size_t first_image, size_t batch_size) {
    const size_t first = first_image % workload_.size();
    check(nvjpegDecodeBatched(library_.get(), context.state.get(), &streams_[first], &stream_sizes_[first],
                              &destinations_[first], context.stream.get()),
          "DecodeBatched");
    check_cuda(cudaStreamSynchronize(context.stream.get()));
    size_t samples = 0;
    for (size_t i = first; i < first + batch_size; ++i)
      samples += workload_.images[i % workload_.size()].get_sample_count();
    return samples;
  }

  Workload workload_;
  std::vector<size_t> offsets_;
  UniqueHandle<nvjpegHandle_t, nvjpegDestroy> library_;
  DeviceMemory output_;
  std::deque<ThreadContext> contexts_;
  std::vector<const uint8_t*> streams_;
  std::vector<size_t> stream_sizes_;
  std::vector<nvjpegImage_t> destinations_;
};

/// Tunes the batch size, and then the number of threads.
TuningConfig find_best_config(Runner& runner, const Workload& workload, double probe_seconds) {
  if (workload.batch_size != 0) return {.threads = 1, .batch_size = workload.get_call_size()};
  TuningConfig best;
  double best_rate = 0;
  const auto probe = [&](TuningConfig config) {
    const double rate = runner.measure_rate(config, probe_seconds).median;
    if (rate > best_rate) std::tie(best, best_rate) = std::pair(config, rate);
  };
  for (const size_t divisor : {8U, 4U, 1U})
    probe({.threads = 4, .batch_size = std::max<size_t>(workload.size() / divisor, 1)});
  for (const size_t threads : {2U, 8U, 16U}) {
    if (threads <= 2 * static_cast<size_t>(get_core_count()))
      probe({.threads = threads, .batch_size = best.batch_size});
  }
  return best;
}

}  // namespace

std::string get_nvjpeg_version() {
  std::array<int, 3> version{};
  nvjpegGetProperty(MAJOR_VERSION, version.data());
  nvjpegGetProperty(MINOR_VERSION, &version[1]);
  nvjpegGetProperty(PATCH_LEVEL, &version[2]);
  return format_text("{}.{}.{}", version[0], version[1], version[2]);
}

void time_nvjpeg(const Workload& workload, const Reference& reference, double seconds, Result& result) {
  using NamedBackend = std::pair<nvjpegBackend_t, std::string_view>;
  std::vector<NamedBackend> backends{{NVJPEG_BACKEND_GPU_HYBRID, "GPU"}, {NVJPEG_BACKEND_HARDWARE, "hardware"}};
  if (workload.coding.lossless) backends = {{NVJPEG_BACKEND_LOSSLESS_JPEG, "lossless"}};
  result.baseline_name = "nvJPEG";
  for (const auto& [backend, name] : backends) {
    try {
      Runner runner(workload, backend);
      const TuningConfig best = find_best_config(runner, workload, seconds / 10);
      const Percentiles rate = runner.measure_rate(best, seconds / 2);
      const int max_difference = runner.verify(best, reference);
      result.notes.push_back(format_text("nvJPEG {} {:.1f} at {} threads x {} images, off by up to {}", name,
                                         rate.median / 1e9, best.threads, best.batch_size, max_difference));
      if (!result.baseline || rate.median > result.baseline->median) result.baseline = rate;
    } catch (const std::exception& error) {
      result.notes.push_back(format_text("nvJPEG {} failed: {}", name, error.what()));
      cudaGetLastError();
    }
  }
}

}  // namespace subband::bench
