
#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
#include <utility>

#include "base/text.h"
#include "benchmarks.h"
#include "reference.h"
#include "subband/decoder.h"
#include "subband/image_file.h"

namespace subband::bench {
namespace {

/// Repeatedly decodes a workload to host memory that is already paged in, and verifies each run.
class TimedDecoder {
 public:
  TimedDecoder(const Workload& workload, const Reference& reference)
      : workload_(workload), reference_(reference), offsets_(workload.compute_offsets()), output_(offsets_.back()) {}
  virtual ~TimedDecoder() = default;

  /// Returns samples per second.
  double run(Clock clock) {
    constexpr uint8_t kPoisonByte = 0xA5;
    std::ranges::fill(output_, kPoisonByte);
    const double rate = measure_rate(workload_.get_sample_count(), clock, [&] { decode(); });
    check();
    return rate;
  }

 protected:
  virtual void decode() = 0;
  virtual void check() {
    for (size_t i = 0; i < workload_.size(); ++i) reference_.check(i, get_output(i));
  }

  [[nodiscard]] const Workload& get_workload() const { return workload_; }
  [[nodiscard]] const Reference& get_reference() const { return reference_; }
  uint8_t* get_output(size_t index) { return output_.data() + offsets_[index]; }

 private:
  Workload workload_;
  const Reference& reference_;
  std::vector<size_t> offsets_;
  std::vector<uint8_t> output_;
};

class TimedSubbandDecoder final : public TimedDecoder {
 public:
  TimedSubbandDecoder(const Workload& workload, const Reference& reference, int threads)
      : TimedDecoder(workload, reference), decoder_(make_decoder_options(threads)), items_(workload.make_items()) {
    const HostImage& first = workload.images.front();
    has_uniform_shape_ = std::ranges::all_of(workload.images, [&](const HostImage& image) {
      return image.width == first.width && image.height == first.height && !workload.coding.is_external;
    });
    for (size_t i = 0; i < items_.size() && !workload.reopens_images; ++i)
      std::ignore = files_.emplace_back(items_[i].source, decoder_).read(items_[i].request);
  }

 protected:
  void decode() override {
    const size_t count = get_workload().get_call_size();
    for (size_t first = 0; first < items_.size(); first += count) {
      const auto items = std::span(items_).subspan(first, count);
      if (!files_.empty()) {
        for (size_t i = first; i < first + count; ++i)
          std::ignore = files_[i].read(items_[i].request, make_output_options(i, 1));
      } else if (!has_uniform_shape_) {
        allocated_batches_.push_back(decoder_.decode_batch(items));
      } else if (count == 1) {
        std::ignore = decoder_.decode(items[0], make_output_options(first, 1));
      } else {
        require_success(decoder_.decode_batch(items, make_output_options(first, count)));
      }
    }
  }

  void check() override {
    if (has_uniform_shape_) TimedDecoder::check();
    for (size_t i = 0; i < allocated_batches_.size(); ++i)
      get_reference().check(allocated_batches_[i], i * get_workload().get_call_size());
    allocated_batches_.clear();
  }

 private:
  static DecoderOptions make_decoder_options(int threads) {
    DecoderOptions options;
    options.backend = Backend::cpu;
    options.threads = threads;
    return options;
  }

  BatchOptions make_output_options(size_t first, size_t count) {
    const HostImage& layout = get_workload().images[first];
    BatchOptions options;
    Tensor& tensor = options.out.emplace();
    tensor.data = get_output(first);
    std::ranges::copy(std::array{count, layout.height, layout.width, layout.channels}, tensor.shape.begin());
    tensor.type = layout.sample_bytes == 1 ? SampleType::uint8 : SampleType::uint16;
    return options;
  }

  Decoder decoder_;
  std::vector<Item> items_;
  std::vector<ImageFile> files_;
  bool has_uniform_shape_ = false;
  /// A batch of mixed shapes cannot use `out`, so its time includes allocating the tensors.
  std::vector<Batch> allocated_batches_;
};

class TimedBaselineDecoder final : public TimedDecoder {
 public:
  TimedBaselineDecoder(const Workload& workload, const Reference& reference, int threads)
      : TimedDecoder(workload, reference), baselines_(static_cast<size_t>(threads)) {
    for (auto& baseline : baselines_) baseline = make_baseline_decoder(workload.coding);
  }
  TimedBaselineDecoder(const Workload& workload, const Reference& reference, std::unique_ptr<BaselineDecoder> baseline)
      : TimedDecoder(workload, reference) {
    baselines_.push_back(std::move(baseline));
  }

 protected:
  void decode() override {
    parallel_for(get_workload().size(), static_cast<int>(baselines_.size()), [&](size_t i, size_t thread) {
      baselines_[thread]->decode(get_workload().streams[i], get_workload().request, get_workload().images[i],
                                 get_output(i));
    });
  }

  void check() override {
    if (get_workload().is_comparable()) TimedDecoder::check();
  }

 private:
  std::vector<std::unique_ptr<BaselineDecoder>> baselines_;
};

std::function<double()> make_measurement(TimedDecoder& decoder, Clock clock) {
  return [&decoder, clock] { return decoder.run(clock); };
}

/// Returns the result with the lower speed-up, with the other one in its notes. Unused without OpenHTJ2K.
[[maybe_unused]] Result select_faster_baseline(Result first, Result second) {
  const auto get_ratio = [](const Result& result) {
    return result.baseline ? result.subband.median / result.baseline->median : HUGE_VAL;
  };
  if (get_ratio(second) < get_ratio(first)) std::swap(first, second);
  if (second.baseline) first.notes.push_back(format_text("{:.2f} x {}", get_ratio(second), second.baseline_name));
  for (const std::string& note : second.notes) first.notes.push_back(format_text("{}: {}", second.baseline_name, note));
  return first;
}

}  // namespace

void add_cpu_decoder_baseline(const Workload& workload, const Settings& settings, Result& result) {
  if (!settings.times_baselines || result.baseline) return;
  std::vector<std::unique_ptr<BaselineDecoder>> baselines(static_cast<size_t>(get_core_count()));
  for (auto& baseline : baselines)
    baseline = make_baseline_decoder(workload.coding, get_threads_per_job(workload.get_call_size()));
  std::vector<HostImage> out(workload.images.begin(), workload.images.end());
  const auto job = [&](size_t i, size_t thread) {
    baselines[thread]->decode(workload.streams[i], workload.request, out[i], out[i].bytes.data());
  };
  add_cpu_baseline(workload, settings, get_baseline_name(workload.coding), job, result);
}

Result time_decoding_on_one_core(const Workload& workload, const Settings& settings) {
  const Reference reference(workload);
  TimedSubbandDecoder subband_decoder(workload, reference, 1);
  const auto measure_against = [&](std::unique_ptr<BaselineDecoder> decoder, std::string name) {
    TimedBaselineDecoder baseline(workload, reference, std::move(decoder));
    Result result = measure_interleaved(
        make_measurement(subband_decoder, get_cpu_seconds),
        settings.times_baselines ? make_measurement(baseline, get_cpu_seconds) : nullptr, settings.seconds);
    result.baseline_name = std::move(name);
    return result;
  };
  const CodingParameters& coding = workload.coding;
  Result result = measure_against(make_baseline_decoder(coding), get_baseline_name(coding));
  if constexpr (kHasOpenHtj2k) {
    if (settings.times_baselines && !coding.jxr && !coding.jpeg)
      return select_faster_baseline(std::move(result), measure_against(make_openhtj2k(coding), "OpenHTJ2K"));
  }
  return result;
}

Result time_decoding_on_threads(const Workload& workload, size_t subset_size, const Settings& settings) {
  const int threads = settings.get_thread_count();
  const Reference reference(workload);
  const Reference subset_reference(workload.get_prefix(subset_size));
  TimedSubbandDecoder multi_threaded(workload, reference, threads);
  TimedSubbandDecoder single_threaded(workload.get_prefix(subset_size), subset_reference, 1);
  Result result = measure_thread_scaling(make_measurement(multi_threaded, get_wall_seconds),
                                         make_measurement(single_threaded, get_wall_seconds), settings);
  if (settings.times_baselines && workload.batch_size == 0) {
    TimedBaselineDecoder baseline(workload, reference, threads);
    const double rate =
        measure_interleaved(make_measurement(baseline, get_wall_seconds), nullptr, settings.seconds / 4).subband.median;
    result.notes.push_back(
        format_text("{} with the same thread count: {:.0f}", get_baseline_name(workload.coding), rate / 1e6));
  }
  return result;
}

}  // namespace subband::bench
