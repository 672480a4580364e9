
#include <algorithm>
#include <cmath>
#include <mutex>
#include <stdexcept>

#include "benchmarks.h"
#include "subband/encoder.h"

#ifdef SUBBAND_BENCH_CUDA
#include "device.h"
#endif
#ifdef SUBBAND_BENCH_NVJPEG2000
#include "base/text.h"
#include "nvjpeg2000.h"
#endif

namespace subband::bench {
namespace {

using Inputs = std::vector<subband::Picture>;

subband::Picture make_input(const HostImage& image, const void* data, Device device) {
  Tensor tensor;
  tensor.data = const_cast<void*>(data);  // NOLINT(*-const-cast): only read
  std::ranges::copy(std::array{size_t{1}, image.height, image.width, image.channels}, tensor.shape.begin());
  tensor.type = image.sample_bytes == 1 ? SampleType::uint8 : SampleType::uint16;
  tensor.device = device;
  subband::Picture input = subband::Picture::of(tensor);
  input.planes.front().bits = static_cast<int>(image.get_bit_depth());
  return input;
}

struct Quality {
  double bytes = 0;
  double psnr = 0;
};

/// Returns the total size and the mean PSNR, as decoded by the CPU baseline.
Quality measure_quality(const Workload& workload, const std::function<Bytes(size_t)>& get_file) {
  Quality quality;
  std::mutex mutex;
  parallel_for(workload.size(), get_core_count(), [&](size_t i, size_t) {
    const Bytes file = get_file(i);
    const double psnr = compute_psnr(file.data, workload.images[i], workload.coding);
    const std::lock_guard lock(mutex);
    quality.bytes += static_cast<double>(file.data.size());
    quality.psnr += psnr / static_cast<double>(workload.size());
  });
  return quality;
}

/// The files that every timed run must reproduce: the CPU backend's output, verified by the baseline decoder.
class ExpectedFiles {
 public:
  explicit ExpectedFiles(const Workload& workload) : workload_(workload), encoder_({.backend = Backend::cpu}) {
    files_ = extract_files(encoder_.encode_batch(make_host_inputs(workload), make_encode_options(workload)));
    subband_quality_ = measure_quality(workload, [&](size_t i) { return files_[i]; });
  }

  [[nodiscard]] const Files& get_files() const { return files_; }

  [[nodiscard]] double get_psnr() const { return subband_quality_.psnr; }

  /// Compares with the CPU baseline's files: by size if lossless, otherwise by PSNR at equal size on the first
  /// `subset_size` images.
  void report(size_t subset_size, Result& result) const {
    result.bits_per_sample = 8 * subband_quality_.bytes / static_cast<double>(workload_.get_sample_count());
    const std::string baseline = get_baseline_name(workload_.coding);
    if (workload_.coding.lossless) {
      const double excess = (*result.bits_per_sample / workload_.get_bits_per_sample()) - 1;
      return result.notes.push_back(format_text("size {:+.2f}% of {}'s", 100 * excess, baseline));
    }
    const Workload subset = workload_.get_prefix(subset_size);
    const Quality baseline_quality =
        measure_quality(subset, [&](size_t i) { return Bytes{subset.streams[i], nullptr}; });
    const auto measure_at_size_factor = [&](double factor) {
      return measure_quality(subset, [&](size_t i) {
        const HostImage& image = subset.images[i];
        EncodeOptions options = make_encode_options(subset);
        options.step.reset();
        options.bpp = factor * 8 * static_cast<double>(subset.streams[i].size()) /
                      static_cast<double>(image.width * image.height);
        return encoder_.encode(make_input(image, image.bytes.data(), Device::cpu()), options);
      });
    };
    const Quality below = measure_at_size_factor(1);
    const Quality above = measure_at_size_factor(1.04);
    const double psnr =
        std::lerp(below.psnr, above.psnr, (baseline_quality.bytes - below.bytes) / (above.bytes - below.bytes));
    result.notes.push_back(
        format_text("{:.2f} dB at the size at which {} has {:.2f}", psnr, baseline, baseline_quality.psnr));
  }

 private:
  Workload workload_;
  Encoder encoder_;
  Files files_;
  Quality subband_quality_;
};

/// Returns a function that encodes and verifies the workload once, and returns samples per second.
std::function<double()> make_cpu_measurement(const Workload& workload, const ExpectedFiles& expected, int threads,
                                             Clock clock) {
  return [=, &expected, encoder = Encoder({.backend = Backend::cpu, .threads = threads}),
          inputs = make_host_inputs(workload)] {
    const size_t count = workload.get_call_size();
    double seconds = 0;
    for (size_t first = 0; first < inputs.size(); first += count) {
      const double start = clock();
      const Files outputs =
          extract_files(encoder.encode_batch(std::span(inputs).subspan(first, count), make_encode_options(workload)));
      seconds += clock() - start;
      require_equal_files(outputs, expected.get_files(), first);
    }
    return static_cast<double>(workload.get_sample_count()) / seconds;
  };
}

double time_baseline(const Workload& workload) {
  return measure_rate(workload.get_sample_count(), get_cpu_seconds, [&] {
    for (size_t i = 0; i < workload.size(); ++i) {
      if (encode_with_baseline(workload.images[i], workload.coding, workload.step) != workload.streams[i])
        throw std::runtime_error(format_text("the baseline's output for image {} differs from its first run", i));
    }
  });
}

}  // namespace

Inputs make_host_inputs(const Workload& workload) {
  Inputs inputs;
  for (const HostImage& image : workload.images) inputs.push_back(make_input(image, image.bytes.data(), Device::cpu()));
  return inputs;
}

EncodeOptions make_encode_options(const Workload& workload) {
  EncodeOptions options;
  options.coder = workload.coding.ht ? Coder::ht : Coder::classic;
  options.format = Format::j2k;
  options.levels = kLevels;
  options.block = {workload.coding.block, workload.coding.block};
  options.layers = workload.coding.layers;
  if (const int side = workload.coding.precinct; side != 0) options.precincts = {{side, side}};
  if (const int side = workload.coding.tile; side != 0) options.tile = {side, side};
  if (!workload.coding.lossless)
    (workload.coding.ht ? options.step : options.bpp) = workload.coding.ht ? workload.step : workload.coding.bpp;
  return options;
}

double compute_psnr(std::span<const uint8_t> stream, const HostImage& image, const CodingParameters& coding) {
  std::vector<uint8_t> decoded(image.bytes.size());
  make_baseline_decoder(coding)->decode(stream, {}, image, decoded.data());
  if (coding.lossless) {
    if (decoded != image.bytes)
      throw std::runtime_error(get_baseline_name(coding) + " does not decode a lossless file to its source");
    return HUGE_VAL;
  }
  double error = 0;
  for (size_t i = 0; i < image.get_sample_count(); ++i)
    error += std::pow(image.read_sample(decoded.data(), i) - image.read_sample(image.bytes.data(), i), 2);
  const double peak = std::ldexp(1, static_cast<int>(image.get_bit_depth())) - 1;
  return 10 * std::log10(peak * peak * static_cast<double>(image.get_sample_count()) / std::max(error, 1.0));
}

Result time_encoding_on_one_core(const Workload& workload, const Settings& settings) {
  const ExpectedFiles expected(workload);
  const std::function<double()> baseline = [&] { return time_baseline(workload); };
  Result result = measure_interleaved(make_cpu_measurement(workload, expected, 1, get_cpu_seconds),
                                      settings.times_baselines ? baseline : nullptr, settings.seconds);
  result.baseline_name = get_baseline_name(workload.coding);
  expected.report(workload.size(), result);
  return result;
}

Result time_encoding_on_threads(const Workload& workload, size_t subset_size, const Settings& settings) {
  const ExpectedFiles expected(workload);
  return measure_thread_scaling(make_cpu_measurement(workload, expected, settings.get_thread_count(), get_wall_seconds),
                                make_cpu_measurement(workload.get_prefix(subset_size), expected, 1, get_wall_seconds),
                                settings);
}

#ifdef SUBBAND_BENCH_CUDA

Result time_encoding_on_device(const Workload& workload, size_t subset_size, const Settings& settings) {
  const ExpectedFiles expected(workload);
  const std::vector<size_t> offsets = workload.compute_offsets();
  const DeviceMemory memory = allocate_device_memory(offsets.back());
  std::vector<void*> pixels;
  for (size_t i = 0; i < workload.size(); ++i) {
    const HostImage& image = workload.images[i];
    pixels.push_back(static_cast<uint8_t*>(memory.get()) + offsets[i]);
    check_cuda(cudaMemcpy(pixels[i], image.bytes.data(), image.bytes.size(), cudaMemcpyHostToDevice));
  }
  // List the images twice, so that each batch can start one image later and a stale buffer fails verification.
  Inputs inputs;
  for (size_t i = 0; i < 2 * workload.size(); ++i)
    inputs.push_back(make_input(workload.images[i % workload.size()], pixels[i % workload.size()], Device::cuda()));

  const Encoder encoder({.backend = Backend::cuda, .threads = settings.threads});
  EncodeOptions options = make_encode_options(workload);
  options.stream = static_cast<void*>(cudaStreamPerThread);
  Result result = time_in_flight(workload, settings, expected.get_files(), [&](size_t rotation) {
    return extract_files(encoder.encode_batch(std::span(inputs).subspan(rotation, workload.size()), options));
  });
  expected.report(subset_size, result);
#ifdef SUBBAND_BENCH_NVJPEG2000
  if (settings.times_baselines)
    time_nvjpeg2000_encoder(workload, pixels, expected.get_psnr(), settings.seconds, result);
#endif
  const auto job = [&](size_t i, size_t) {
    encode_with_baseline(workload.images[i], workload.coding, workload.step, get_threads_per_job(workload.size()));
  };
  add_cpu_baseline(workload, settings, get_baseline_name(workload.coding), job, result);
  return result;
}

#else

Result time_encoding_on_device(const Workload& /*workload*/, size_t /*subset_size*/, const Settings& /*settings*/) {
  throw std::runtime_error("this build has no CUDA");
}

#endif

}  // namespace subband::bench
