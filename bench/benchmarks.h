#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "measure.h"
#include "subband/encoder.h"
#include "workloads.h"

namespace subband::bench {

struct Settings {
  /// The duration of each measurement.
  double seconds = 1;
  bool times_baselines = true;
  /// 0 selects all cores.
  int threads = 0;
  size_t in_flight = 4;

  [[nodiscard]] int get_thread_count() const { return threads != 0 ? threads : get_core_count(); }
};

/// Rates are in samples per second.
struct Result {
  Percentiles subband;
  std::string baseline_name;
  std::optional<Percentiles> baseline;
  std::vector<std::string> notes;
  /// The bit rate of subband's output, for encoding cases.
  std::optional<double> bits_per_sample;
};

/// Alternates between the two measurements, so that both see the same load. Each returns its rate. `measure_baseline`
/// may be null; if it throws, the error is recorded and it is not run again.
Result measure_interleaved(const std::function<double()>& measure_subband, std::function<double()> measure_baseline,
                           double seconds);

/// Like `measure_interleaved`, with a single-threaded run as the baseline, which must not fail.
Result measure_thread_scaling(const std::function<double()>& multi_threaded,
                              const std::function<double()>& single_threaded, const Settings& settings);

using Files = std::vector<Bytes>;

/// Throws if an item failed.
Files extract_files(EncodedBatch batch);
/// `outputs[0]` corresponds to `expected[rotation]`.
void require_equal_files(const Files& outputs, const Files& expected, size_t rotation = 0);

/// Times blocking calls, with one thread for each batch in flight. Each thread verifies its last batch.
/// `make_files(rotation)` returns the files of a batch that starts at image `rotation`.
Result time_in_flight(const Workload& workload, const Settings& settings, const Files& expected,
                      const std::function<Files(size_t)>& make_files);

/// Times a CPU baseline on all cores if `result` has no baseline yet. `job` takes an image index and a thread index.
void add_cpu_baseline(const Workload& workload, const Settings& settings, const std::string& name,
                      const std::function<void(size_t, size_t)>& job, Result& result);
void add_cpu_decoder_baseline(const Workload& workload, const Settings& settings, Result& result);

/// Times one core against the faster of the CPU baseline and OpenHTJ2K.
Result time_decoding_on_one_core(const Workload& workload, const Settings& settings);
/// Times all cores against one core, which decodes only the first `subset_size` images.
Result time_decoding_on_threads(const Workload& workload, size_t subset_size, const Settings& settings);
/// Times decoding to device memory against nvJPEG2000, with batches in flight or, if `workload.batch_size` is not 0,
/// one call at a time.
Result time_decoding_on_device(const Workload& workload, Mode mode, const Settings& settings);

/// The corresponding measurements for encoding. Size and PSNR are compared with the CPU baseline's, PSNR only on the
/// first `subset_size` images.
Result time_encoding_on_one_core(const Workload& workload, const Settings& settings);
Result time_encoding_on_threads(const Workload& workload, size_t subset_size, const Settings& settings);
Result time_encoding_on_device(const Workload& workload, size_t subset_size, const Settings& settings);

/// Time transcoding to HTJ2K against the CPU baselines, on one core and on the device.
Result time_transcoding_on_one_core(const Workload& workload, bool lossless, const Settings& settings);
Result time_transcoding_on_device(const Workload& workload, bool lossless, size_t subset_size,
                                  const Settings& settings);

/// Compares `auto` with the faster backend at the batch size where its choice is worst. The notes list the CPU and CUDA
/// milliseconds for each size, with an asterisk on the selected backend.
Result time_routing(const BenchmarkCase& benchmark, const Workload& workload, const Settings& settings);

std::vector<subband::Picture> make_host_inputs(const Workload& workload);
/// Returns options that match the baseline's: a step size for OpenJPH, and a rate for OpenJPEG.
EncodeOptions make_encode_options(const Workload& workload);

/// Returns the PSNR of `stream` as decoded by the CPU baseline. For lossless coding, throws unless it equals `image`.
double compute_psnr(std::span<const uint8_t> stream, const HostImage& image, const CodingParameters& coding);

}  // namespace subband::bench
