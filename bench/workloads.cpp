#include "workloads.h"

#include <tiffio.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <fstream>
#include <utility>

#include "base/text.h"
#include "measure.h"
#include "subband/info.h"

namespace subband::bench {
namespace {

std::string get_directory_name(const Dataset& dataset, const CodingParameters& coding) {
  std::string name = format_text("{}-{}", get_coder_name(coding), dataset.name);
  if (coding.block != CodingParameters{}.block) name += format_text("-blocks{}", coding.block);
  if (coding.layers != CodingParameters{}.layers) name += format_text("-layers{}", coding.layers);
  if (coding.bpp != CodingParameters{}.bpp) name += format_text("-bpp{:.3g}", coding.bpp);
  if (coding.precinct != 0) name += format_text("-precincts{}", coding.precinct);
  if (coding.ycbcr422 || coding.jpeg_layout == JpegLayout::ycbcr422) name += "-ycbcr422";
  if (coding.jpeg_layout == JpegLayout::aperio) name += "-aperio";
  return name + (coding.lossless ? "-lossless" : "-lossy");
}

std::string get_file_name(size_t index) { return format_text("{:04}.j2c", index); }

Codestream read_stream(const std::filesystem::path& path) {
  Codestream stream(std::filesystem::file_size(path));
  std::ifstream file;
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.open(path, std::ios::binary);
  file.read(reinterpret_cast<char*>(stream.data()), std::ssize(stream));
  return stream;
}

/// Returns the codestreams of up to `max_count` tiles of the slide's first level.
std::vector<Codestream> read_slide_tiles(const std::filesystem::path& path, size_t max_count) {
  constexpr uint16_t kAperioRgbCompression = 33005;
  const std::unique_ptr<TIFF, decltype(&TIFFClose)> file(TIFFOpen(path.c_str(), "r"), TIFFClose);
  uint16_t compression = 0;
  if (file) TIFFGetField(file.get(), TIFFTAG_COMPRESSION, &compression);
  if (compression != kAperioRgbCompression)
    throw std::runtime_error(format_text("{} is not a TIFF with compression {}", path.string(), kAperioRgbCompression));
  std::vector<Codestream> tiles(std::min<size_t>(TIFFNumberOfTiles(file.get()), max_count));
  for (uint32_t i = 0; i < tiles.size(); ++i) {
    tiles[i].resize(TIFFGetStrileByteCount(file.get(), i));
    if (TIFFReadRawTile(file.get(), i, tiles[i].data(), std::ssize(tiles[i])) != std::ssize(tiles[i]))
      throw std::runtime_error(format_text("cannot read tile {} of {}", i, path.string()));
  }
  return tiles;
}

void write_stream(const std::filesystem::path& path, const Codestream& stream) {
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(stream.data()), std::ssize(stream));
  if (!file.flush()) throw std::runtime_error(format_text("cannot write {}", path.string()));
}

double measure_bits_per_pixel(std::span<const HostImage> images, const CodingParameters& coding, double step) {
  std::atomic<size_t> bits = 0;
  std::atomic<size_t> pixels = 0;
  parallel_for(images.size(), get_core_count(), [&](size_t i, size_t) {
    bits += 8 * encode_with_openjph(images[i], coding, static_cast<float>(step)).size();
    pixels += images[i].width * images[i].height;
  });
  return static_cast<double>(bits) / static_cast<double>(pixels);
}

/// Returns the quantization step size at which OpenJPH reaches `coding.bpp`, by the secant method on logarithms.
float find_step(std::span<const HostImage> images, const CodingParameters& coding) {
  constexpr int kRounds = 10;
  constexpr double kTolerance = 0.02;
  double step = std::ldexp(5.0, -static_cast<int>(images[0].get_bit_depth()));
  double log_step_change = 0;
  double last_excess = 0;
  for (int round = 0; round < kRounds; ++round) {
    const double excess = std::log(measure_bits_per_pixel(images, coding, step) / coding.bpp);
    if (std::abs(excess) < kTolerance || excess == last_excess) break;
    log_step_change = round == 0 ? excess : std::clamp(log_step_change * excess / (last_excess - excess), -2.0, 2.0);
    last_excess = excess;
    step *= std::exp(log_step_change);
  }
  return static_cast<float>(step);
}

}  // namespace

size_t Workload::get_sample_count() const {
  size_t total = 0;
  for (const HostImage& image : images) total += image.get_sample_count();
  return total;
}

double Workload::get_bits_per_sample() const {
  size_t bytes = 0;
  for (const Codestream& stream : streams) bytes += stream.size();
  return 8 * static_cast<double>(bytes) / static_cast<double>(get_sample_count());
}

std::vector<size_t> Workload::compute_offsets() const {
  std::vector<size_t> offsets{0};
  for (const HostImage& image : images) offsets.push_back(offsets.back() + image.bytes.size());
  return offsets;
}

std::vector<Item> Workload::make_items() const {
  std::vector<Item> items(size());
  for (size_t i = 0; i < size(); ++i) items[i] = {Bytes{.data = streams[i], .owner = nullptr}, request};
  return items;
}

Workload Workload::get_prefix(size_t count) const {
  Workload subset = *this;
  subset.images = images.first(std::min(count, size()));
  subset.streams = streams.first(std::min(count, size()));
  return subset;
}

WorkloadFactory::WorkloadFactory(std::filesystem::path image_directory, std::filesystem::path cache_directory)
    : image_directory_(std::move(image_directory)), cache_directory_(std::move(cache_directory)) {}

Workload WorkloadFactory::make_workload(const BenchmarkCase& benchmark) {
  files_.clear();
  for (const auto& path : benchmark.files) files_.push_back(read_stream(path));
  if (!benchmark.slide_path.empty()) files_ = read_slide_tiles(benchmark.slide_path, benchmark.image_count);
  const bool is_generated = files_.empty();
  Workload workload;
  workload.coding = benchmark.coding;
  workload.streams = files_;
  if (is_generated) workload = encode_dataset(*benchmark.dataset, benchmark.coding, benchmark.image_count);
  workload.batch_size = benchmark.batch_size;
  workload.request = benchmark.request;
  workload.reopens_images = benchmark.reopens_images;
  if (workload.is_full_image() && is_generated) return workload;
  shapes_.clear();
  for (const Item& item : workload.make_items()) {
    const Info image = info(item.source);
    const Rect rect = benchmark.request.region.value_or(Rect{.width = image.width, .height = image.height});
    const auto get_reduced_size = [&](int64_t side) {
      return static_cast<size_t>(((side - 1) >> benchmark.request.reduce) + 1);
    };
    shapes_.push_back(make_blank_image(get_reduced_size(rect.width), get_reduced_size(rect.height),
                                       static_cast<size_t>(image.channels), size_of(image.type)));
  }
  workload.images = shapes_;
  return workload;
}

Workload WorkloadFactory::encode_dataset(const Dataset& dataset, const CodingParameters& coding, size_t count) {
  std::vector<HostImage>& images = images_[dataset.name];
  generate_images(dataset, image_directory_, std::max(count, dataset.subset_size), images);

  const std::string name = get_directory_name(dataset, coding);
  std::vector<Codestream>& streams = streams_[name];
  while (!cache_directory_.empty() && streams.size() < count &&
         exists(cache_directory_ / name / get_file_name(streams.size()))) {
    streams.push_back(read_stream(cache_directory_ / name / get_file_name(streams.size())));
  }
  const float step =
      coding.ht && !coding.lossless ? find_step(std::span(images).first(dataset.subset_size), coding) : 0;
  if (const size_t first = streams.size(); first < count) {
    streams.resize(count);
    parallel_for(count - first, get_core_count(), [&](size_t i, size_t) {
      const HostImage& image = images[first + i];
      streams[first + i] = encode_with_baseline(image, coding, step, get_threads_per_job(count - first));
    });
  }
  return Workload{.coding = coding, .images = images, .streams = streams, .request = {}, .step = step}.get_prefix(
      count);
}

void WorkloadFactory::save(const std::filesystem::path& directory) const {
  for (const auto& [name, streams] : streams_) {
    create_directories(directory / name);
    for (size_t i = 0; i < streams.size(); ++i) write_stream(directory / name / get_file_name(i), streams[i]);
  }
}

}  // namespace subband::bench
