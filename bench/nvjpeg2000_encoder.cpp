// nvJPEG2000 encodes one image per call, so a batch is distributed over host threads, each with several CUDA streams.

#include <nvjpeg2k.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <deque>
#include <mutex>
#include <tuple>
#include <utility>

#include "base/text.h"
#include "device.h"
#include "nvjpeg2000.h"

namespace subband::bench {
namespace {

constexpr auto check = check_nvjpeg2000;

/// The CUDA stream and encoder state of one image in flight. All images must have the shape of the first.
class StreamContext {
 public:
  StreamContext(const Workload& workload, double psnr)
      : layout_(workload.images.front()), capacity_((2 * layout_.bytes.size()) + 4096) {
    encoder_.reset(create_handle<nvjpeg2kEncoder_t>(nvjpeg2kEncoderCreateSimple));
    state_.reset(create_handle<nvjpeg2kEncodeState_t>(
        [&](auto* handle_out) { return nvjpeg2kEncodeStateCreate(encoder_.get(), handle_out); }));
    parameters_.reset(create_handle<nvjpeg2kEncodeParams_t>(nvjpeg2kEncodeParamsCreate));
    configure(workload, psnr);
  }

  void submit(void* pixels) {
    std::array planes{pixels, pixels, pixels};
    std::array pitches{layout_.get_row_bytes(), layout_.get_row_bytes(), layout_.get_row_bytes()};
    const nvjpeg2kImage_t image{.pixel_data = planes.data(),
                                .pitch_in_bytes = pitches.data(),
                                .pixel_type = layout_.sample_bytes == 1 ? NVJPEG2K_UINT8 : NVJPEG2K_UINT16,
                                .num_components = static_cast<uint32_t>(layout_.channels)};
    check(nvjpeg2kEncode(encoder_.get(), state_.get(), parameters_.get(), &image, stream_.get()), "Encode");
    is_busy_ = true;
  }

  /// Returns the codestream, which is empty if no image was in flight.
  std::span<const uint8_t> finish() {
    if (!std::exchange(is_busy_, false)) return {};
    auto* const bytes = static_cast<uint8_t*>(output_.get());
    size_t length = capacity_;
    check(nvjpeg2kEncodeRetrieveBitstream(encoder_.get(), state_.get(), bytes, &length, stream_.get()),
          "RetrieveBitstream");
    check_cuda(cudaStreamSynchronize(stream_.get()));
    return {bytes, length};
  }

 private:
  template <class Handle>
  static Handle create_handle(const auto& function) {
    Handle handle = nullptr;
    check(function(&handle), "creating an encoder handle");
    return handle;
  }

  void configure(const Workload& workload, double psnr) {
    const CodingParameters& coding = workload.coding;
    const nvjpeg2kImageComponentInfo_t component{static_cast<uint32_t>(layout_.width),
                                                 static_cast<uint32_t>(layout_.height),
                                                 static_cast<uint8_t>(layout_.get_bit_depth()), 0};
    std::array components{component, component, component};
    nvjpeg2kEncodeConfig_t config{};
    config.color_space = layout_.channels == 3 ? NVJPEG2K_COLORSPACE_SRGB : NVJPEG2K_COLORSPACE_GRAY;
    config.rsiz = coding.ht ? NVJPEG2K_RSIZ_HT : 0;
    config.image_width = component.component_width;
    config.image_height = component.component_height;
    config.num_components = static_cast<uint32_t>(layout_.channels);
    config.image_comp_info = components.data();
    config.enable_tiling = coding.tile != 0 ? 1 : 0;
    config.tile_width = config.tile_height = static_cast<uint32_t>(coding.tile);
    config.num_precincts_init = coding.precinct != 0 ? kLevels + 1 : 0;
    std::ranges::fill(config.precinct_width, static_cast<uint32_t>(coding.precinct));
    std::ranges::fill(config.precinct_height, static_cast<uint32_t>(coding.precinct));
    config.num_layers = 1;
    config.mct_mode = layout_.channels == 3 ? 1 : 0;
    config.num_resolutions = kLevels + 1;
    config.code_block_w = config.code_block_h = static_cast<uint32_t>(coding.block);
    config.encode_modes = coding.ht ? NVJPEG2K_MODE_HT : 0;
    config.irreversible = coding.lossless ? 0 : 1;
    check(nvjpeg2kEncodeParamsSetEncodeConfig(parameters_.get(), &config), "SetEncodeConfig");
    check(nvjpeg2kEncodeParamsSetInputFormat(
              parameters_.get(), layout_.channels > 1 ? NVJPEG2K_FORMAT_INTERLEAVED : NVJPEG2K_FORMAT_PLANAR),
          "SetInputFormat");
    if (coding.lossless) return;
    const double step = std::ldexp(workload.step, static_cast<int>(layout_.get_bit_depth()));
    check(
        nvjpeg2kEncodeParamsSpecifyQuality(
            parameters_.get(), coding.ht ? NVJPEG2K_QUALITY_TYPE_QUANTIZATION_STEP : NVJPEG2K_QUALITY_TYPE_TARGET_PSNR,
            coding.ht ? step : psnr),
        "SpecifyQuality");
  }

  const HostImage& layout_;
  size_t capacity_;
  UniqueHandle<nvjpeg2kEncoder_t, nvjpeg2kEncoderDestroy> encoder_;
  UniqueHandle<nvjpeg2kEncodeState_t, nvjpeg2kEncodeStateDestroy> state_;
  UniqueHandle<nvjpeg2kEncodeParams_t, nvjpeg2kEncodeParamsDestroy> parameters_;
  CudaStream stream_ = create_cuda_stream();
  PinnedMemory output_ = allocate_pinned_memory(capacity_);
  bool is_busy_ = false;
};

void measure(const Workload& workload, std::span<void* const> pixels, double psnr, double seconds, Result& result) {
  // Skip workloads that nvJPEG2000 does not support, and mixed sizes, because a `StreamContext` has a fixed shape.
  const HostImage& first = workload.images.front();
  if (first.channels > 3 || workload.coding.block < 32 || workload.coding.layers > 1 ||
      std::ranges::any_of(workload.images, [&](const HostImage& image) { return image.width != first.width; }))
    return;
  std::deque<StreamContext> contexts;
  const auto run = [&](size_t threads, size_t streams, double duration) {
    while (contexts.size() < threads * streams) {
      contexts.emplace_back(workload, psnr).submit(pixels.front());
      contexts.back().finish();
    }
    std::vector<Completion> completions;
    std::mutex mutex;
    std::atomic<size_t> next = 0;
    const double deadline = get_wall_seconds() + duration;
    parallel_for(threads, static_cast<int>(threads), [&](size_t thread, size_t) {
      const auto get_context = [&](size_t iteration) -> StreamContext& {
        return contexts[(thread * streams) + (iteration % streams)];
      };
      for (size_t iteration = 0; iteration < 4 * streams || get_wall_seconds() < deadline; ++iteration) {
        if (!get_context(iteration).finish().empty()) {
          const std::lock_guard lock(mutex);
          completions.push_back({.time = get_wall_seconds(), .samples = workload.images.front().get_sample_count()});
        }
        get_context(iteration).submit(pixels[next++ % pixels.size()]);
      }
      for (size_t iteration = 0; iteration < streams; ++iteration) get_context(iteration).finish();
    });
    return compute_steady_rate(completions, threads * streams);
  };
  std::tuple<double, size_t, size_t> best{0, 1, 1};
  const auto probe = [&](size_t threads, size_t streams) {
    if (threads * streams <= workload.size())
      best = std::max(best, {run(threads, streams, seconds / 20).median, threads, streams});
  };
  for (const size_t threads : {1U, 2U, 4U, 8U, 16U}) probe(threads, 1);
  for (const size_t streams : {2U, 4U, 8U}) probe(std::get<1>(best), streams);
  const auto [rate, threads, streams] = best;
  result.baseline = run(threads, streams, seconds);
  contexts.front().submit(pixels.front());
  const std::span<const uint8_t> file = contexts.front().finish();
  const double baseline_psnr = compute_psnr(file, workload.images.front(), workload.coding);
  result.notes.push_back(format_text("baseline at {} threads x {} streams", threads, streams));
  if (workload.coding.lossless) return;
  result.notes.back() += format_text(
      ", first image {:.2f} bits and {:.1f} dB",
      8 * static_cast<double>(file.size()) / static_cast<double>(workload.images.front().get_sample_count()),
      baseline_psnr);
}

}  // namespace

void time_nvjpeg2000_encoder(const Workload& workload, std::span<void* const> pixels, double psnr, double seconds,
                             Result& result) {
  try_nvjpeg2000([&] { measure(workload, pixels, psnr, seconds, result); }, result);
}

}  // namespace subband::bench
