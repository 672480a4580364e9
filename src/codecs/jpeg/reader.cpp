#include "codecs/jpeg/reader.h"

#include <algorithm>
#include <atomic>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "codecs/jpeg/cpu_decoder.h"
#include "core/request.h"

namespace subband::jpeg {
namespace {

// A progressive scan of a few bytes can visit every block, so more than 48 scans must be justified by the stream's
// size.
void check_scan_count(std::span<const uint8_t> bytes, uint64_t block_count) {
  const uint64_t max_scan_count = 48 + (((uint64_t{1} << 22) + (64 * bytes.size())) / block_count);
  // The decoder's absolute limit of 500 scans applies first.
  if (max_scan_count >= 500) return;
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  uint64_t scan_count = 0;
  for (size_t offset = 0; (offset = text.find("\xFF\xDA", offset)) != std::string_view::npos; ++offset) {
    if (++scan_count > max_scan_count)
      fail(ErrorCode::limit_exceeded, "the JPEG stream has too many scans for its size: over {} by byte {}",
           max_scan_count, offset);
  }
}

std::pair<ColorSpace, ColorTransform> select_color_transform(const Headers& headers, Color color) {
  if (headers.is_ycck && color != Color::automatic && color != Color::stored)
    fail(ErrorCode::unsupported, "the JPEG stream holds CMYK as YCCK, so color must be \"auto\" or \"stored\"");
  if (headers.job.component_count == 4 && color == Color::ycbcr)
    fail(ErrorCode::unsupported, "the JPEG stream has 4 components, but YCbCr is defined for 3");
  const auto [space, ycbcr_bits] = resolve_output_color(*headers.info, color);
  if (ycbcr_bits != 0) return {space, ColorTransform::ycbcr_to_rgb};
  if (space != ColorSpace::cmyk) return {space, ColorTransform::none};
  // Inverted inks and YCCK are not what other formats mean by CMYK.
  if (color == Color::stored) return {ColorSpace::unknown, ColorTransform::none};
  return {space, headers.is_ycck ? ColorTransform::ycck_to_cmyk : ColorTransform::invert_cmyk};
}

std::span<const uint8_t> load_stream(const Input& input, std::vector<std::shared_ptr<const void>>& owners) {
  RangeReader range_reader(input);
  if (!range_reader.is_in_memory()) range_reader.load({{0, input.size}});
  const std::span bytes(range_reader.retain({0, input.size}), input.size);
  range_reader.release_buffers(owners);
  return bytes;
}

// The kernels read a stream about 50 times as fast as one core. The first windows do not show yet whether the host's
// pass that builds the index will be repaid.
bool is_index_faster_than_kernels(const DecodeJob& job, uint64_t earlier_window_count) {
  constexpr size_t kMinStreamBytes = 8 << 20;
  constexpr uint64_t kMinEarlierWindows = 4;
  constexpr uint64_t kMinAreaRatio = 64;
  return job.process == Process::sequential && job.bytes.size() >= kMinStreamBytes &&
         earlier_window_count >= kMinEarlierWindows &&
         (job.region.area() << (2 * job.reduce)) * kMinAreaRatio <= uint64_t{job.width} * job.height;
}

// The factors are nanoseconds on one Zen 3 core.
CostEstimate estimate_cost(const JpegDecodePlan& plan) {
  const DecodeJob& job = plan.job;
  const auto output_bytes = static_cast<double>(plan.get_output_bytes());
  const auto coded_bytes = static_cast<double>(job.bytes.size());
  CostEstimate cost;
  if (job.needs_libjpeg()) cost.host_entropy_time = 40 * coded_bytes;
  double entropy_time = job.needs_libjpeg() ? cost.host_entropy_time : (job.is_lossless() ? 2.5 : 4.5) * coded_bytes;
  // With an index, the CPU decodes the region's MCUs, and about as many again to reach them.
  if (job.index_cache != nullptr && job.index_cache->get_index())
    entropy_time *= std::min(2 * job.get_region_fraction(), 1.0);
  cost.cpu_time = entropy_time + (0.4 * output_bytes);
  cost.coded_bytes = job.needs_libjpeg() ? job.coefficient_count * sizeof(int16_t) : job.bytes.size();
  // On an H100 the launches take 40 µs. Synchronization takes longer with a stream's size, until it fills a group.
  const double huffman_bytes = job.needs_libjpeg() ? 0 : coded_bytes;
  cost.kernel_time = {.total = 0.04 * huffman_bytes, .longest = std::min(40e3 + (15 * huffman_bytes), 200e3)};
  return cost;
}

}  // namespace

struct JpegReader::RetainedStream {
  std::span<const uint8_t> bytes;
  std::vector<std::shared_ptr<const void>> owners;
  IndexCache index_cache;
  std::atomic<uint64_t> window_count = 0;
};

std::unique_ptr<JpegDecodePlan> JpegReader::make_jpeg_plan(const Request& request, OutputKind kind,
                                                           DecodePlanPtr recycled) const {
  auto plan = reuse_plan<JpegDecodePlan>(std::move(recycled));
  DecodeJob& job = plan->job = headers_.job;
  const Box pixels = job.region = compute_requested_box(*headers_.info, request);
  job.reduce = static_cast<uint8_t>(request.reduce);
  job.allow_corrupt_data = request.partial;
  job.tables = request.tables.data;

  plan->is_indexed_window = false;
  plan->info = headers_.info;
  plan->rect = {pixels.x.begin, pixels.y.begin, pixels.x.size(), pixels.y.size()};
  plan->allows_corrupt_data = request.partial;
  const SampleType type = headers_.info->type;
  if (kind == OutputKind::image) {
    job.output_mode = DecodeJob::OutputMode::pixels;
    std::tie(plan->color, job.color_transform) = select_color_transform(headers_, request.color);
    plan->outputs = {{pixels, job.component_count, type}};
  } else {
    for (uint32_t c = 0; c < job.component_count; ++c) plan->outputs.push_back({job.get_component_region(c), 1, type});
  }
  if (input_.size < headers_.min_stream_size && !request.partial) {
    fail(ErrorCode::truncated,
         "the JPEG stream is truncated at byte {}: its size needs at least {} bytes for {} by {} pixels", input_.size,
         headers_.min_stream_size, job.width, job.height);
  }
  if (const uint64_t samples = uint64_t{job.width} * job.height * job.component_count; samples > limits_.output_bytes) {
    fail(ErrorCode::limit_exceeded,
         "any region of this JPEG needs all its {} samples, but the limit `output_bytes` is {}", samples,
         limits_.output_bytes);
  }
  // An index would not fit other `tables`, and a small image is quick to decode again.
  constexpr uint64_t kMinIndexedPixels = 1 << 18;
  const uint32_t scale = 1U << job.reduce;
  const bool is_part = pixels != Box{{0, ceil_div(job.width, scale)}, {0, ceil_div(job.height, scale)}};
  if (is_part && job.tables.empty() && uint64_t{job.width} * job.height >= kMinIndexedPixels) {
    const auto retained = get_retained_stream();
    job.bytes = retained->bytes;
    job.index_cache = &retained->index_cache;
    plan->is_indexed_window = is_index_faster_than_kernels(job, retained->window_count++);
    plan->owners.push_back(retained);
  } else {
    job.bytes = load_stream(input_, plan->owners);
  }
  plan->owners.push_back(request.tables.owner);
  if (job.needs_libjpeg()) check_scan_count(job.bytes, job.coefficient_count / kBlockCoefficients);
  plan->cost = estimate_cost(*plan);
  return plan;
}

std::shared_ptr<JpegReader::RetainedStream> JpegReader::get_retained_stream() const {
  StreamCache& cache = stream_cache_.get();
  const std::scoped_lock lock(cache.mutex);
  if (!cache.stream) {
    auto stream = std::make_shared<RetainedStream>();
    stream->bytes = load_stream(input_, stream->owners);
    cache.stream = std::move(stream);
  }
  return cache.stream;
}

}  // namespace subband::jpeg
