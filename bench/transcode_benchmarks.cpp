
#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "base/text.h"
#include "benchmarks.h"
#include "subband/decoder.h"
#include "subband/encoder.h"

namespace subband::bench {
namespace {

constexpr double kQuality = 85;
/// The quantization step size that corresponds to kQuality.
constexpr float kStep = 0.01473F;

Files transcode(const Encoder& encoder, std::span<const Item> items, bool lossless) {
  TranscodeOptions options;
  options.format = Format::j2k;
  options.container_has_color = true;
  if (!lossless) options.quality = kQuality;
  return extract_files(encoder.transcode_batch(items, options));
}

/// Decodes and re-encodes one codestream with the CPU baselines. `step` is 0 for lossless.
Codestream transcode_with_baselines(const Workload& workload, size_t index, float step) {
  thread_local JpegPlanes planes;
  const HostImage& layout = workload.images[index];
  if (workload.coding.jpeg) {
    decode_planes_with_libjpeg(workload.streams[index], planes);
    return encode_with_openjph(planes, layout.width, layout.height, step);
  }
  HostImage decoded = layout;
  make_baseline_decoder(workload.coding)->decode(workload.streams[index], {}, layout, decoded.bytes.data());
  return encode_with_openjph(decoded, {}, 0);
}

struct RateDistortion {
  double bytes = 0;
  double squared_error = 0;
};

/// Returns the total size, and the squared error against libjpeg-turbo's planes.
RateDistortion measure_rate_distortion(const Workload& workload, const std::function<Codestream(size_t)>& get_file) {
  const Decoder decoder({.device = {}, .backend = Backend::cpu, .threads = 1, .limits = {}});
  RateDistortion rate_distortion;
  JpegPlanes planes;
  for (size_t i = 0; i < workload.size(); ++i) {
    const Codestream file = get_file(i);
    const Image image = decoder.decode_planes({Bytes{file, nullptr}, {}});
    decode_planes_with_libjpeg(workload.streams[i], planes);
    rate_distortion.bytes += static_cast<double>(file.size());
    for (size_t c = 0; c < planes.size(); ++c) {
      const auto* decoded = static_cast<const uint8_t*>(image.tensors[c].data);
      for (const int sample : planes[c]) rate_distortion.squared_error += std::pow(sample - *decoded++, 2);
    }
  }
  return rate_distortion;
}

/// The files that every timed run must reproduce: the CPU backend's output, verified against the baseline decoders.
class ExpectedCopies {
 public:
  ExpectedCopies(const Workload& workload, bool lossless, size_t subset_size)
      : files_(transcode(Encoder({.backend = Backend::cpu}), workload.make_items(), lossless)) {
    double bytes = 0;
    for (const Bytes& file : files_) bytes += static_cast<double>(file.data.size());
    bits_per_sample_ = 8 * bytes / static_cast<double>(workload.get_sample_count());
    notes_.push_back(format_text("{:.2f} times the source's size", bits_per_sample_ / workload.get_bits_per_sample()));
    if (workload.coding.jpeg) {
      verify_jpeg(lossless ? workload : workload.get_prefix(subset_size), lossless);
    } else {
      parallel_for(files_.size(), get_core_count(),
                   [&](size_t i, size_t) { compute_psnr(files_[i].data, workload.images[i], {}); });
    }
  }

  [[nodiscard]] const Files& get_files() const { return files_; }

  void report(Result& result) const {
    result.bits_per_sample = bits_per_sample_;
    result.notes.insert(result.notes.end(), notes_.begin(), notes_.end());
  }

 private:
  void verify_jpeg(const Workload& workload, bool lossless) {
    const RateDistortion subband_result = measure_rate_distortion(
        workload, [&](size_t i) { return Codestream(files_[i].data.begin(), files_[i].data.end()); });
    if (lossless && subband_result.squared_error != 0)
      throw std::runtime_error("the planes differ from libjpeg-turbo's");
    if (lossless) return;
    const auto compute_plane_psnr = [&](const RateDistortion& rate_distortion) {
      return 10 * std::log10(255.0 * 255 * static_cast<double>(workload.get_sample_count()) / 2 /
                             rate_distortion.squared_error);
    };
    const auto measure_at_step = [&](float step) {
      return measure_rate_distortion(workload, [&](size_t i) { return transcode_with_baselines(workload, i, step); });
    };
    const RateDistortion finer = measure_at_step(0.97F * kStep);
    const RateDistortion coarser = measure_at_step(1.03F * kStep);
    const double baseline_psnr = std::lerp(compute_plane_psnr(coarser), compute_plane_psnr(finer),
                                           (subband_result.bytes - coarser.bytes) / (finer.bytes - coarser.bytes));
    notes_.push_back(format_text("{:.3f} dB at the size at which OpenJPH has {:.3f}",
                                 compute_plane_psnr(subband_result), baseline_psnr));
  }

  Files files_;
  double bits_per_sample_ = 0;
  std::vector<std::string> notes_;
};

}  // namespace

Result time_transcoding_on_one_core(const Workload& workload, bool lossless, const Settings& settings) {
  const ExpectedCopies expected(workload, lossless, workload.size());
  const Encoder encoder({.backend = Backend::cpu, .threads = 1});
  const std::vector<Item> items = workload.make_items();
  const auto measure_subband = [&] {
    Files outputs;
    const double rate = measure_rate(workload.get_sample_count(), get_cpu_seconds,
                                     [&] { outputs = transcode(encoder, items, lossless); });
    require_equal_files(outputs, expected.get_files());
    return rate;
  };
  const std::function<double()> measure_baselines = [&] {
    return measure_rate(workload.get_sample_count(), get_cpu_seconds, [&] {
      for (size_t i = 0; i < workload.size(); ++i) transcode_with_baselines(workload, i, lossless ? 0 : kStep);
    });
  };
  Result result =
      measure_interleaved(measure_subband, settings.times_baselines ? measure_baselines : nullptr, settings.seconds);
  result.baseline_name = get_baseline_name(workload.coding) + ", OpenJPH";
  expected.report(result);
  return result;
}

Result time_transcoding_on_device(const Workload& workload, bool lossless, size_t subset_size,
                                  const Settings& settings) {
  const ExpectedCopies expected(workload, lossless, subset_size);
  const Encoder encoder({.backend = Backend::cuda, .threads = settings.threads});
  // List the items twice, so that each batch can start one image later and a stale buffer fails verification.
  std::vector<Item> items = workload.make_items();
  std::ranges::copy(workload.make_items(), std::back_inserter(items));
  Result result = time_in_flight(workload, settings, expected.get_files(), [&](size_t rotation) {
    return transcode(encoder, std::span(items).subspan(rotation, workload.size()), lossless);
  });
  const auto job = [&](size_t i, size_t) { transcode_with_baselines(workload, i, lossless ? 0 : kStep); };
  add_cpu_baseline(workload, settings, get_baseline_name(workload.coding) + ", OpenJPH", job, result);
  expected.report(result);
  return result;
}

}  // namespace subband::bench
