#pragma once

#include <bit>
#include <cstdint>
#include <optional>

#include "subband/export.h"
#include "subband/info.h"
#include "subband/source.h"

namespace subband {

/// Signed integers are two's complement, and floats are IEEE 754 binary16, binary32 or binary64.
enum class SampleFormat : uint8_t { unsigned_integer, signed_integer, floating_point };

/// The order of a bit stream. With `msb_first`, as in TIFF, each byte is filled from its most significant bit, and each
/// sample starts with its most significant bit. `lsb_first`, as in DICOM, reverses both.
enum class BitOrder : uint8_t { msb_first, lsb_first };

/// The arrangement of uncompressed samples, as their container describes it. Positions are in bits, because the rows
/// and frames of a 1-bit DICOM image need not start on a byte. If `bits_allocated` is a multiple of 8, they must be
/// too.
struct RawLayout {
  /// In pixels, 1 to 2^31 - 1.
  int64_t width = 0;
  int64_t height = 0;
  /// 1 to 16384.
  int channels = 1;
  SampleFormat sample_format = SampleFormat::unsigned_integer;
  /// The bits that each sample occupies, 1 to 64.
  int bits_allocated = 8;
  /// The bits of an integer's value, by default `bits_allocated`. All other bits are ignored. The decoded type is the
  /// smallest `SampleType` that holds the value; an unsigned value above 2^63 - 1 is `unsupported`.
  std::optional<int> bits_stored = {};
  /// The index of the value's most significant bit within the sample, by default `bits_stored` - 1.
  std::optional<int> high_bit = {};
  /// Applies if `bits_allocated` is a multiple of 8.
  std::endian byte_order = std::endian::little;
  /// Applies to every other `bits_allocated`.
  BitOrder bit_order = BitOrder::msb_first;
  /// Whether each channel has its own rows. Otherwise the channels of a pixel are adjacent.
  bool is_planar = false;
  /// The position of the first sample in the source.
  uint64_t offset_bits = 0;
  /// The distance between the starts of consecutive rows. By default there is no padding, not even to a whole byte.
  std::optional<uint64_t> row_stride_bits = {};
  /// The distance between the starts of consecutive planes, by default `height` row strides. Requires `is_planar`.
  std::optional<uint64_t> plane_stride_bits = {};
  /// The color space of the stored samples. `ycbcr` is full range, and is converted as `Request::color` says.
  ColorSpace color = ColorSpace::unknown;
  /// The size in pixels of a block that shares its chroma: 1, 2 or 4. Unless both are 1, a block is stored as its luma
  /// samples in row-major order, then Cb and Cr, as in TIFF and in DICOM's YBR_FULL_422 (2 x 1). A row stride then
  /// spans one row of blocks. It requires three interleaved channels of whole bytes. Chroma is upsampled by
  /// replication.
  int chroma_block_width = 1;
  int chroma_block_height = 1;
  /// Whether the source's bytes 2n and 2n + 1 are exchanged, as for samples of at most 8 bits in big-endian DICOM with
  /// the value representation OW.
  bool has_swapped_bytes = false;
  /// Whether the first and the third channel are exchanged, as in BGR and BGRA. It requires interleaved channels, and a
  /// `color` other than `ycbcr`.
  bool is_bgr = false;
};

/// Returns a source that `info`, `Decoder` and `ImageFile` read as the uncompressed image that `layout` describes
/// within `bytes`. It retains `bytes`, and cannot be transcoded.
///
/// This call opens and checks nothing, so that an error fails only its own item of a batch: `invalid_argument` for an
/// impossible layout, `unsupported` for samples that no `SampleType` holds, and `truncated` if a request needs samples
/// past the end of `bytes`. With `Request::partial`, those samples are 0 instead.
SUBBAND_API Source make_raw_source(Source bytes, const RawLayout& layout);

}  // namespace subband
