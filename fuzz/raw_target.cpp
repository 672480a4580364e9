#include <cuda_runtime.h>

#include <algorithm>
#include <cstring>

#include "api/raw_reference.h"
#include "call_result.h"
#include "checked_reader.h"
#include "targets.h"

namespace subband::fuzz {
namespace {

// The layout is usually valid and small.
RawLayout draw_raw_layout(DataProvider& provider) {
  const auto draw_size = [&](int64_t usual_max, int64_t rare_max) {
    return provider.draw_log_uniform(provider.draw_one_in(16) ? rare_max : usual_max);
  };
  RawLayout layout{.width = draw_size(150, int64_t{1} << 32), .height = draw_size(12, int64_t{1} << 32)};
  layout.channels = provider.draw_one_in(8) ? draw_size(9, 20000) : provider.draw_from({1, 3, 1, 3, 2, 4});
  using enum SampleFormat;
  layout.sample_format = provider.draw_from({unsigned_integer, unsigned_integer, signed_integer, floating_point});
  layout.bits_allocated = provider.draw_from({16, 32, 64});
  if (layout.sample_format != floating_point) {
    layout.bits_allocated =
        provider.draw_one_in(4) ? provider.draw_in_range(0, 65) : provider.draw_from({8, 16, 8, 16, 32, 64, 1, 12});
    if (provider.draw_one_in(2)) layout.bits_stored = provider.draw_in_range(0, layout.bits_allocated);
    if (layout.bits_stored && provider.draw_one_in(2))
      layout.high_bit = provider.draw_in_range(*layout.bits_stored - 1, layout.bits_allocated);
  }
  layout.byte_order = provider.draw_from({std::endian::little, std::endian::big});
  layout.bit_order = provider.draw_from({BitOrder::msb_first, BitOrder::lsb_first});
  layout.color = provider.draw_from({ColorSpace::unknown, ColorSpace::gray, ColorSpace::rgb, ColorSpace::ycbcr});
  layout.has_swapped_bytes = provider.draw_one_in(4);
  const bool is_color = layout.channels >= 3 || provider.draw_one_in(16);
  layout.is_planar = provider.draw_one_in(3);
  layout.is_bgr = is_color && provider.draw_one_in(4);
  if (is_color && provider.draw_one_in(4)) {
    layout.chroma_block_width = provider.draw_from({2, 2, 2, 1, 1, 4, 4, 3});
    layout.chroma_block_height = provider.draw_from({1, 1, 1, 2, 2, 4, 4, 0});
  }

  // Gaps of more than 16 KiB are read row by row.
  const auto draw_gap = [&]() -> uint64_t {
    const int64_t max_gap = provider.draw_from<int64_t>({9, 9, 9, 99, 99, 1 << 15, 1 << 18, INT64_MAX >> 2});
    const uint64_t unit = layout.bits_allocated % 8 == 0 && !provider.draw_one_in(64) ? 8 : 1;
    return unit * provider.draw_in_range(0, max_gap);
  };
  const uint64_t row_bits =
      layout.chroma_block_height == 0 ? 0 : test::get_sample_position(layout, 0, layout.chroma_block_height, 0);
  if (provider.draw_one_in(2)) layout.offset_bits = draw_gap();
  if (provider.draw_one_in(2)) layout.row_stride_bits = row_bits + draw_gap();
  // Planes may overlap, as when their rows alternate.
  if (layout.is_planar ? provider.draw_one_in(2) : provider.draw_one_in(64))
    layout.plane_stride_bits = (row_bits * provider.draw_from<uint64_t>({1, uint64_t(layout.height)})) + draw_gap();
  return layout;
}

// Returns a source that usually ends with the last sample of the valid `layout`, and otherwise earlier.
ByteVector draw_raw_bytes(const RawLayout& layout, DataProvider& provider) {
  static const ByteVector kNoise = [] {
    ByteVector noise(1 << 18);
    std::ranges::generate(noise, std::mt19937(1));  // NOLINT(bugprone-random-generator-seed)
    return noise;
  }();
  const uint64_t required_size =
      test::get_required_bytes(layout, layout.width - 1, layout.height - 1, layout.channels - 1);
  size_t size = std::min<uint64_t>(required_size, kNoise.size());
  if (provider.draw_one_in(4)) size = provider.draw_below(size);
  const auto first = kNoise.begin() + provider.draw_in_range(0, static_cast<int64_t>(kNoise.size() - size));
  return {first, first + static_cast<ptrdiff_t>(size)};
}

// Returns the outputs of `plan` in `order`, without a color conversion.
std::vector<ByteVector> read_reference_outputs(const RawLayout& layout, ByteSpan bytes, const DecodePlan& plan,
                                               Layout order) {
  std::vector<ByteVector> arrays;
  for (const Output& output : plan.outputs) {
    const auto first_channel = static_cast<int>(arrays.size());
    const size_t sample_bytes = size_of(output.type);
    const int64_t area = plan.rect.width * plan.rect.height;
    ByteVector& array = arrays.emplace_back(area * output.channels * sample_bytes);
    for (int64_t index = 0; index < area * output.channels; ++index) {
      const int64_t pixel = order == Layout::nhwc ? index / output.channels : index % area;
      const auto channel = static_cast<int>(order == Layout::nhwc ? index % output.channels : index / area);
      const int64_t value = test::read_raw_sample(layout, bytes, plan.rect.x + (pixel % plan.rect.width),
                                                  plan.rect.y + (pixel / plan.rect.width), first_channel + channel);
      std::memcpy(&array[index * sample_bytes], &value, sample_bytes);
    }
  }
  return arrays;
}

}  // namespace

void check_raw_decode(ByteSpan script) {
  DataProvider provider(compute_hash(script), script);
  const RawLayout layout = draw_raw_layout(provider);
  const std::optional<Info> info = try_read_info(make_raw_source(Bytes{}, layout));
  if (!info) return;
  ByteVector bytes = draw_raw_bytes(layout, provider);
  const Source source =
      provider.draw_one_in(3) ? Source(std::make_shared<CheckedReader>(bytes)) : Source(Bytes{bytes, nullptr});
  const Request request = draw_request(*info, provider);
  const OutputKind kind = provider.draw_one_in(5) ? OutputKind::components : OutputKind::image;
  const BatchOptions format = kind == OutputKind::image ? draw_batch_options(provider) : BatchOptions{};
  const DecodePlanPtr plan = try_make_plan(make_raw_source(source, layout), request, kind);
  if (!plan) return;
  const Rect rect = plan->rect;
  const bool is_truncated = test::get_required_bytes(layout, rect.x + rect.width - 1, rect.y + rect.height - 1,
                                                     layout.channels - 1) > bytes.size();
  require(plan->warnings.size() == (is_truncated ? 1 : 0),
          "a warning must be given if and only if a sample is missing");
  require(!is_truncated || request.partial, "a truncated source was accepted without `partial`");

  // The CUDA driver does not stage pinned rows.
  const bool is_pinned = provider.draw_one_in(2) && !bytes.empty() &&
                         cudaHostRegister(bytes.data(), bytes.size(), cudaHostRegisterDefault) == cudaSuccess;
  const CallResult result = decode_on_all_variants(*plan, format, provider);
  if (is_pinned) cudaHostUnregister(bytes.data());
  const bool may_convert_color =
      kind == OutputKind::image && layout.channels >= 3 &&
      (request.color == Color::ycbcr || (request.color == Color::automatic && layout.color == ColorSpace::ycbcr));
  if (format.dtype || may_convert_color) return;
  expect_equal({{}, result.warnings, read_reference_outputs(layout, bytes, *plan, format.layout)}, result,
               "subband, compared with the reference,");
}

}  // namespace subband::fuzz
