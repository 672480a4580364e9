#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "baselines.h"
#include "catalog.h"
#include "images.h"
#include "subband/request.h"

namespace subband::bench {

/// Distinct images and their codestreams.
struct Workload {
  CodingParameters coding;
  /// For a region, a reduction or external files, these are blank images with the shapes of the results.
  std::span<const HostImage> images;
  std::span<const Codestream> streams;
  /// See `BenchmarkCase::batch_size`.
  size_t batch_size = 0;
  Request request;
  /// The quantization step size with which OpenJPH encoded the streams, if they are lossy.
  float step = 0;
  /// See `BenchmarkCase::reopens_images`.
  bool reopens_images = true;

  [[nodiscard]] size_t size() const { return streams.size(); }
  [[nodiscard]] size_t get_call_size() const { return batch_size != 0 ? std::min(batch_size, size()) : size(); }
  [[nodiscard]] bool is_full_image() const { return !request.region && request.reduce == 0; }
  /// Whether the baselines produce the same pixels. T.832 does not define reduced-resolution output.
  [[nodiscard]] bool is_comparable() const { return !coding.is_external && (!coding.jxr || request.reduce == 0); }
  [[nodiscard]] size_t get_sample_count() const;
  [[nodiscard]] double get_bits_per_sample() const;
  /// Returns the byte offset of each decoded image in a packed buffer, followed by the total size.
  [[nodiscard]] std::vector<size_t> compute_offsets() const;
  [[nodiscard]] std::vector<Item> make_items() const;
  [[nodiscard]] Workload get_prefix(size_t count) const;
};

/// Generates images and codestreams on first use, and shares them between workloads.
class WorkloadFactory {
 public:
  /// Codestreams found in `cache_directory` are read instead of being encoded again.
  WorkloadFactory(std::filesystem::path image_directory, std::filesystem::path cache_directory);

  /// The result is valid until the next call.
  Workload make_workload(const BenchmarkCase& benchmark);

  /// Writes all codestreams generated so far, with one subdirectory for each dataset and coding.
  void save(const std::filesystem::path& directory) const;

 private:
  Workload encode_dataset(const Dataset& dataset, const CodingParameters& coding, size_t count);

  std::filesystem::path image_directory_;
  std::filesystem::path cache_directory_;
  std::map<std::string_view, std::vector<HostImage>> images_;
  std::map<std::string, std::vector<Codestream>> streams_;
  std::vector<Codestream> files_;
  std::vector<HostImage> shapes_;
};

}  // namespace subband::bench
