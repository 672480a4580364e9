#include "codecs/raw/layout.h"

#include <bit>
#include <string_view>

#include "base/fail.h"
#include "core/request.h"

namespace subband::raw {
namespace {

// The maximum of JPEG 2000, which the output stage supports.
constexpr int kMaxChannels = 16384;
// The offset, one plane, and the distance to the last plane each get a quarter of the positions below 2^62.
constexpr uint64_t kMaxBits = uint64_t{1} << 60;

template <class Int>
void check_range(std::string_view field, Int value, std::type_identity_t<Int> min_value,
                 std::type_identity_t<Int> max_value) {
  if (value < min_value || value > max_value)
    fail(ErrorCode::invalid_argument, "RawLayout::{} is {}, but must be {} to {}", field, value, min_value, max_value);
}

uint64_t check_position(const RawLayout& layout, std::string_view field, uint64_t bits, uint64_t min_bits,
                        uint64_t max_bits) {
  check_range(field, bits, min_bits, max_bits);
  if (layout.bits_allocated % 8 == 0 && bits % 8 != 0) {
    fail(ErrorCode::invalid_argument, "RawLayout::{} is {}, but must be a multiple of 8 since bits_allocated is {}",
         field, bits, layout.bits_allocated);
  }
  return bits;
}

std::optional<ChromaBlocks> resolve_chroma_blocks(const RawLayout& layout) {
  const auto width = static_cast<uint32_t>(layout.chroma_block_width);
  const auto height = static_cast<uint32_t>(layout.chroma_block_height);
  if (width == 1 && height == 1) return std::nullopt;
  if (!std::has_single_bit(width) || !std::has_single_bit(height) || width > 4 || height > 4) {
    fail(ErrorCode::invalid_argument, "the chroma block of the RawLayout is {} x {}, but each size must be 1, 2 or 4",
         layout.chroma_block_width, layout.chroma_block_height);
  }
  if (layout.channels != 3 || layout.is_planar || layout.is_bgr || layout.bits_allocated % 8 != 0)
    fail(ErrorCode::invalid_argument, "subsampled chroma requires three interleaved channels of whole bytes");
  const uint64_t row_bits = ceil_div<uint64_t>(layout.width, width) * ((width * height) + 2) * layout.bits_allocated;
  const uint64_t offset = check_position(layout, "offset_bits", layout.offset_bits, 0, kMaxBits);
  const uint64_t row_stride = check_position(layout, "row_stride_bits", layout.row_stride_bits.value_or(row_bits),
                                             row_bits, kMaxBits / layout.height);
  return ChromaBlocks{width, height, offset / 8, row_stride / 8};
}

SampleCoding resolve_coding(const RawLayout& layout) {
  check_range("bits_allocated", layout.bits_allocated, 1, 64);
  const int bits_stored = layout.bits_stored.value_or(layout.bits_allocated);
  const bool is_floating_point = layout.sample_format == SampleFormat::floating_point;
  check_range("bits_stored", bits_stored, is_floating_point ? layout.bits_allocated : 1, layout.bits_allocated);
  const int high_bit = layout.high_bit.value_or(bits_stored - 1);
  check_range("high_bit", high_bit, bits_stored - 1, layout.bits_allocated - 1);
  return {.bits_allocated = static_cast<uint8_t>(layout.bits_allocated),
          .bits_stored = static_cast<uint8_t>(bits_stored),
          .high_bit = static_cast<uint8_t>(high_bit),
          .is_signed = layout.sample_format == SampleFormat::signed_integer,
          .is_msb_first = layout.bits_allocated % 8 == 0 ? layout.byte_order == std::endian::big
                                                         : layout.bit_order == BitOrder::msb_first};
}

SampleType select_sample_type(SampleFormat format, int bits) {
  if (format == SampleFormat::floating_point) {
    if (bits == 64) return SampleType::float64;
    if (bits != 16 && bits != 32) {
      fail(ErrorCode::unsupported,
           "RawLayout::bits_allocated is {}, but only floats of 16, 32 or 64 bits are supported", bits);
    }
    return bits == 16 ? SampleType::float16 : SampleType::float32;
  }
  const bool is_signed = format == SampleFormat::signed_integer;
  if (bits <= 8 && !is_signed) return SampleType::uint8;
  if (bits <= 16) return is_signed ? SampleType::int16 : SampleType::uint16;
  if (bits <= 32) return is_signed ? SampleType::int32 : SampleType::uint32;
  return SampleType::int64;
}

std::shared_ptr<const Info> make_info(const RawLayout& layout, int bits) {
  const bool is_signed = layout.sample_format != SampleFormat::unsigned_integer;
  auto info = std::make_shared<Info>();
  info->format = Format::raw;
  info->coder = Coder::raw;
  info->width = info->tile_width = layout.width;
  info->height = info->tile_height = layout.height;
  info->channels = layout.channels;
  info->type = select_sample_type(layout.sample_format, bits);
  info->channel_info.assign(layout.channels, {bits, is_signed});
  info->components.assign(layout.channels, {layout.width, layout.height, bits, is_signed});
  info->tiles = info->layers = 1;
  info->reversible = true;
  info->color = layout.color;
  return info;
}

}  // namespace

ResolvedLayout resolve_layout(const RawLayout& layout, const Limits& limits) {
  check_range("width", layout.width, 1, INT32_MAX);
  check_range("height", layout.height, 1, INT32_MAX);
  check_range("channels", layout.channels, 1, kMaxChannels);
  const SampleCoding coding = resolve_coding(layout);
  const auto width = static_cast<uint32_t>(layout.width);
  const auto height = static_cast<uint32_t>(layout.height);
  check_image_size(width, height, layout.channels, 1, limits);
  if (layout.plane_stride_bits && !layout.is_planar) {
    fail(ErrorCode::invalid_argument, "RawLayout::plane_stride_bits is {}, but is_planar is false",
         *layout.plane_stride_bits);
  }

  const bool is_interleaved_color = layout.channels >= 3 && !layout.is_planar;
  if (layout.is_bgr && (!is_interleaved_color || layout.color == ColorSpace::ycbcr))
    fail(ErrorCode::invalid_argument, "RawLayout::is_bgr requires three or more interleaved channels, and no YCbCr");

  const uint32_t plane_count = layout.is_planar ? layout.channels : 1;
  const uint32_t channels_per_plane = layout.channels / plane_count;
  const uint64_t row_bits = uint64_t{width} * channels_per_plane * coding.bits_allocated;
  const std::optional<ChromaBlocks> blocks = resolve_chroma_blocks(layout);
  // Subsampled chroma is expanded to rows without padding.
  const uint64_t offset = check_position(layout, "offset_bits", blocks ? 0 : layout.offset_bits, 0, kMaxBits);
  const uint64_t row_stride =
      check_position(layout, "row_stride_bits", blocks ? row_bits : layout.row_stride_bits.value_or(row_bits), row_bits,
                     kMaxBits / height);
  const uint64_t plane_stride =
      check_position(layout, "plane_stride_bits", layout.plane_stride_bits.value_or(height * row_stride), row_bits,
                     kMaxBits / plane_count);
  const RowLayout last_plane{offset + ((plane_count - 1) * plane_stride), row_stride, row_bits, height};
  const uint64_t source_bytes =
      blocks ? blocks->offset + (ceil_div(height, blocks->height) * blocks->row_stride) : last_plane.get_end_byte();
  return {.coding = coding,
          .plane_count = plane_count,
          .channels_per_plane = channels_per_plane,
          .rows = {offset, row_stride, row_bits, height},
          .plane_stride_bits = plane_stride,
          .info = make_info(layout, coding.bits_stored),
          .chroma_blocks = blocks,
          .has_swapped_bytes = layout.has_swapped_bytes,
          .is_bgr = layout.is_bgr,
          .source_bytes = round_up<uint64_t>(source_bytes, layout.has_swapped_bytes ? 2 : 1)};
}

}  // namespace subband::raw
