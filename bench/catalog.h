#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "baselines.h"
#include "images.h"

namespace subband::bench {

/// `pinned` and `device_resident` are like `gpu`, with the compressed data in pinned host memory and in device memory.
/// `matmul` is like `gpu`, beside a running matrix multiplication.
enum class Mode : uint8_t { gpu, pinned, device_resident, matmul, latency, cpu, threads, routing };

enum class Transcoding : uint8_t { none, lossless, lossy };

struct BenchmarkCase {
  /// Such as "gpu/ht/tiles/lossless".
  std::string name;
  Mode mode = Mode::cpu;
  const Dataset* dataset = nullptr;
  CodingParameters coding;
  size_t image_count = 0;
  /// The images per call, if calls are sequential. 0 means one batch of all images, with several batches in flight on a
  /// GPU.
  size_t batch_size = 0;
  bool is_encoding = false;
  Transcoding transcoding = Transcoding::none;
  Request request = {};
  /// Otherwise each image is opened and read once before the timing, which lets it index its stream. CPU only.
  bool reopens_images = true;
  /// If not empty, these files replace `dataset`.
  std::vector<std::filesystem::path> files = {};
  /// If not empty, the first `image_count` tiles of this Aperio slide replace those of `dataset`.
  std::filesystem::path slide_path = {};
};

inline bool needs_device(const BenchmarkCase& benchmark) {
  return benchmark.mode != Mode::cpu && benchmark.mode != Mode::threads;
}

/// Returns every benchmark case. `external_directory` holds third-party files to decode, and `slide_path` is an Aperio
/// JPEG 2000 slide. Either may be empty.
std::vector<BenchmarkCase> make_all_cases(const std::filesystem::path& external_directory,
                                          const std::filesystem::path& slide_path);

}  // namespace subband::bench
