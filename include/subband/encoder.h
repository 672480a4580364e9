#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "subband/batch.h"
#include "subband/export.h"
#include "subband/info.h"
#include "subband/processing.h"
#include "subband/request.h"
#include "subband/source.h"
#include "subband/tensor.h"

namespace subband {

/// The sample values from `min` to `max`, inclusive.
struct ValueRange {
  int64_t min = 0;
  int64_t max = 0;
};

/// A strided view of caller-owned channels of one size and type. They are read in place, so a crop of a larger array
/// needs no copy.
struct Samples {
  /// The address of the top left pixel's first channel. It and the strides must be multiples of `sample_bytes`.
  const void* data = nullptr;
  int64_t width = 0;
  int64_t height = 0;
  int64_t channels = 1;
  /// Strides are in bytes, and may be zero or negative.
  int64_t row_stride = 0;
  int64_t pixel_stride = 0;
  int64_t channel_stride = 0;
  /// Samples are integers of 1, 2, 4 or 8 bytes, in native byte order.
  int sample_bytes = 1;
  bool is_signed = false;
  /// The bit depth, 1 to 32. 0 means the word size up to 32 bits, which lossy coding accepts only if `sample_bytes` is
  /// 1 or 2. A sample outside this depth fails its item.
  int bits = 0;
  /// The subsampling factors, 1 to 255. 0 derives the factor from the sizes of the picture's planes.
  int subsampling_x = 0;
  int subsampling_y = 0;

  /// Returns a view of image number `image`, which must exist in `tensor`. The view does not keep the memory alive.
  /// Throws `invalid_argument` for a floating-point tensor.
  SUBBAND_API static Samples of(const Tensor& tensor, size_t image = 0);
};

/// An image to encode. Its components are the channels of `planes`, in order. A raw codestream stores none of the
/// fields after `color`.
struct Picture {
  /// Typically there is one plane. Planes may differ in size, type and bit depth.
  std::vector<Samples> planes;
  /// The device that holds all planes.
  Device device;
  /// The color space of the samples. `unknown` selects that of `icc`; without one, gray for 1 or 2 channels, YCbCr for
  /// 3 or 4 with subsampled chroma, RGB for other 3 or 4, and independent gray bands for more.
  ColorSpace color = ColorSpace::unknown;
  /// Whether the last channel is opacity.
  Alpha alpha = Alpha::none;
  std::vector<uint8_t> icc;
  std::optional<PixelDensity> capture_resolution;
  std::optional<PixelDensity> display_resolution;
  /// Only `XmlBox::text` is written, without the label.
  std::vector<XmlBox> xml;
  std::vector<UuidBox> uuids;

  /// Returns a picture on the tensor's device whose only plane is `Samples::of(tensor, image)`.
  SUBBAND_API static Picture of(const Tensor& tensor, size_t image = 0);
};

/// The packet order (T.800 B.12): the nesting of layer, resolution, component and position, outermost loop first.
enum class ProgressionOrder : uint8_t { lrcp, rlcp, rpcl, pcrl, cprl };

/// The packet property whose change starts a new tile-part.
enum class TileParts : uint8_t { none, resolution, layer, component };

enum class Preset : uint8_t {
  none,
  /// DICOM transfer syntax 1.2.840.10008.1.2.4.202: a raw lossless HT codestream in RPCL order with TLM, one tile-part
  /// per resolution, and enough DWT levels for a lowest resolution of at most 64 x 64 pixels. An option that
  /// contradicts the preset is an error.
  dicom,
};

/// The value of `EncodeOptions::range_bits` that measures each picture's range, even if its planes set `bits`.
inline constexpr int kMeasuredRange = 0;

/// The end of a quality layer: the first limit that is reached. A layer without limits holds all remaining data.
struct LayerTarget {
  /// The maximum size of the file up to this layer, in bits per pixel.
  std::optional<double> bpp = {};
  /// The PSNR in dB of the layers up to this one against the untruncated image, over the range of `bits`. It is
  /// estimated from the DWT coefficients.
  std::optional<double> psnr = {};
};

struct EncodeOptions {
  /// The block coder: `ht` or `classic` (Part 1). By default `classic` for the format `jp2`, else `ht`.
  std::optional<Coder> coder;
  /// `j2k` writes a raw codestream. The default is a file with boxes, whose brand follows the coder: JPH or JP2.
  std::optional<Format> format;
  Preset preset = Preset::none;

  /// Encoding is lossless unless `quality`, `step` or `bpp` is set. `quality` is 1 to 100.
  std::optional<double> quality;
  /// The quantizer step as a fraction of the range of `bits`, in (0, 1]. 1 / 256 is one level of an 8-bit image.
  std::optional<double> step;
  /// The target size of the file, in bits per pixel. It is never exceeded, and met within 2% unless less suffices.
  std::optional<double> bpp;
  /// Whether to weight subbands by visual sensitivity. By default only for color images with `quality`.
  std::optional<bool> visual_weighting;

  /// The number of quality layers. Each layer about doubles the cumulative size.
  int layers = 1;
  /// An alternative to `layers`: the increasing bits per pixel at which layers end. A final layer holds the remainder.
  std::vector<double> layer_bpp;
  /// The code blocks of this region precede all others in layers and under `bpp` (the max-shift method, T.800 Annex H).
  std::optional<Rect> region_of_interest;

  /// The number of DWT levels, 0 to 32. By default 5.
  std::optional<int> levels;
  /// The code-block size: powers of two from 4 to 1024, with at most 4096 samples.
  Size block{64, 64};
  /// Precinct sizes from the full resolution down: powers of two from 2 to 32768. The last applies to all lower ones.
  std::vector<Size> precincts;
  /// The tile size. By default 1024 x 1024 in a JPH file; in other formats one tile, up to 2^27 samples.
  std::optional<Size> tile;
  /// The position of the top left pixel on the reference grid.
  int64_t origin_x = 0;
  int64_t origin_y = 0;
  /// By default RPCL for one layer, else LRCP.
  std::optional<ProgressionOrder> progression;
  TileParts tile_parts = TileParts::none;
  /// Whether to apply the RCT or ICT to the first three components. By default if they are RGB of one size and depth.
  std::optional<bool> color_transform;

  /// Optional markers: tile-part lengths (TLM), packet lengths (PLT), start of packet (SOP) and end of packet header
  /// (EPH). `tlm` and `plt` default to true in a JPH file.
  std::optional<bool> tlm;
  std::optional<bool> plt;
  bool sop = false;
  bool eph = false;

  /// A `cudaStream_t`. Pictures on the device are read only after the work that is already queued on this stream, or by
  /// default on any stream of the device.
  std::optional<void*> stream;

  /// The range that `quality` refers to, as 1 to 32 bits, or kMeasuredRange for the range that the samples use (at
  /// least 8 bits). By default the planes' `bits` if all of them have one, else the measured range.
  std::optional<int> range_bits;
  /// Padding or no-data values, which the range measurement excludes.
  std::optional<ValueRange> no_data;

  /// An alternative to `layers`, `layer_bpp` and `bpp` for the classic coder: one target for each layer. Data beyond
  /// the last target is discarded, so a limit on it makes even the reversible transforms lossy.
  std::vector<LayerTarget> layer_targets = {};
  /// A position on the reference grid at which tiles start. It must not exceed `origin_x` and `origin_y`.
  int64_t tile_origin_x = 0;
  int64_t tile_origin_y = 0;
  /// The size of the image on the reference grid, for a picture whose planes are all subsampled. By default the size of
  /// the largest plane.
  std::optional<Size> image_size = {};
  /// The text of a COM marker segment in the main header, of at most 65531 bytes. An empty one is not written.
  std::string comment = {};
  /// The profile bits of Rsiz (T.800 Table A.10), below 0x4000. The caller must meet that profile's restrictions.
  uint16_t profile = 0;
};

/// Returns the PSNR of `copy` against `source` in dB. The peak is the range that `quality` refers to under `options`,
/// and the source's `no_data` samples are excluded. Both pictures must be on the host, with planes of equal shapes.
SUBBAND_API double compute_psnr(const Picture& source, const Picture& copy, const EncodeOptions& options = {});

struct EncodedBatch {
  /// One file per item, in host memory that its `owner` keeps alive. It is empty if the item failed.
  std::vector<Bytes> outputs;
  /// Sorted by `index`.
  std::vector<ItemError> errors;
  /// Here `store` is the stage that loads pixels, and `parse` is Tier-2 encoding (packetization).
  Route route;
};

struct TranscodeOptions {
  /// `jph` or `jp2` writes a file with boxes, whose brand follows the coder. `j2k` writes a raw codestream. `jxr` wraps
  /// a raw JPEG XR codestream in a file.
  Format format = Format::jph;
  /// 1 to 100 for a lossy copy. By default the output decodes to the source's component samples.
  std::optional<double> quality;
  /// Whether a container will declare the color space. It allows a raw codestream whose colors would be misread alone.
  bool container_has_color = false;
  /// Whether to decode and compare each source and its output. An exact copy that differs fails its item.
  bool verify = false;
  Limits limits;
  /// `ht`, or `classic` for a Part 1 copy. By default `classic` for the format `jp2`, else `ht`.
  std::optional<Coder> coder = {};
  /// The range that `quality` and the PSNR refer to, 1 to 32 bits. By default the range that the samples use.
  std::optional<int> bits = {};
  /// As in EncodeOptions.
  std::optional<ValueRange> no_data = {};
};

/// A kind of non-pixel data that a source has and its copy lacks.
enum class Loss : uint8_t {
  /// Boxes, an ICC profile, JPEG's application and comment segments, or JPEG XR's tags.
  metadata,
  /// Marker segments of a JPEG 2000 codestream that are not coding parameters.
  marker_segments,
  /// Bytes after the end of the image, other than padding.
  trailing_data,
};

/// Returns the enumerator's name.
SUBBAND_API std::string_view to_string(Loss loss);
/// Returns the sentence that `TranscodeReport::notes` contains for `loss`.
SUBBAND_API std::string_view describe_loss(Loss loss);

/// The stage from which a copy was made: the unchanged codestream, its code blocks, DCT coefficients, or samples.
enum class TranscodeMethod : uint8_t { rewrapped, blocks, coefficients, samples };

/// Returns the enumerator's name.
SUBBAND_API std::string_view to_string(TranscodeMethod method);

struct TranscodeReport {
  TranscodeMethod method = TranscodeMethod::rewrapped;
  uint64_t bytes_in = 0;
  uint64_t bytes_out = 0;
  /// Whether the output's components decode to the same samples as the source's.
  bool exact = false;
  bool verified = false;
  /// Set for a verified lossy copy: the PSNR in dB of its components against the source's. The peak is the range that
  /// `quality` refers to.
  std::optional<double> psnr;
  /// Other differences from the source, and the warnings from reading the source.
  std::vector<std::string> notes;
  /// The data that the output lacks, which is checked even without `verify`. Keep the source unless this is empty.
  std::vector<Loss> lost = {};
};

struct TranscodedBatch : EncodedBatch {
  /// One report per item. A failed item's report has default values.
  std::vector<TranscodeReport> reports;
};

struct EncoderOptions {
  Backend backend = Backend::automatic;
  /// The CUDA device that runs the kernels. Pictures in device memory must be on this device.
  int device_index = 0;
  /// As in DecoderOptions.
  int threads = 0;
  size_t scratch_bytes = 0;
};

/// Returns the planes for the pixel rows from `y` to `y + rows`, where `y` counts from the picture's top. A subsampled
/// plane has the rows in that range of the reference grid: with origin 0, those from ceil(y / subsampling_y) on. Only
/// `data` and the strides are read, and the memory must stay valid until the next call. Calls proceed from top to
/// bottom, in two passes if the range for `quality` is measured.
using StripSource = std::function<std::vector<Samples>(int64_t y, int64_t rows)>;

/// Writes `bytes`, which are valid only during the call, at file offset `offset`. Offsets increase, except that the
/// last call may rewrite the headers at offset 0.
using StripSink = std::function<void(uint64_t offset, std::span<const uint8_t> bytes)>;

/// Encodes and transcodes images. All methods are thread-safe, and copies share one set of memory pools. Inputs are not
/// used after a call returns, and outputs may outlive the encoder. Any call that allocates may throw `out_of_memory`.
class SUBBAND_API Encoder {
 public:
  /// Throws `backend_unavailable` or `unsupported_backend` if `options.backend` cannot be used, and `invalid_argument`
  /// if `options.threads` is negative.
  explicit Encoder(const EncoderOptions& options = {});

  /// Encodes each picture, or each image of `tensor`, into a file. Errors of items are returned in the batch. Only an
  /// error of the whole call, such as invalid `options`, is thrown.
  [[nodiscard]] EncodedBatch encode_batch(std::span<const Picture> pictures, const EncodeOptions& options = {}) const;
  [[nodiscard]] EncodedBatch encode_batch(const Tensor& tensor, const EncodeOptions& options = {}) const;

  /// Encodes one picture, and throws its error if it fails.
  [[nodiscard]] Bytes encode(const Picture& picture, const EncodeOptions& options = {}) const;

  /// Encodes a picture that is too large for memory, in strips of tile rows that `source` returns, and passes the file
  /// to `sink`. `picture` describes the whole image; its planes' `data` and strides are ignored. Without `bpp` or
  /// layers the bytes equal those of `encode`; with them, each strip's byte budget is proportional to its area. Both
  /// callbacks run on the calling thread, and their exceptions propagate. Throws if encoding fails.
  Route encode_strips(const Picture& picture, const StripSource& source, const StripSink& sink,
                      const EncodeOptions& options = {}) const;

  /// Transcodes JPEG, JPEG 2000 and JPEG XR to HTJ2K or Part 1. An item's request may set only `color` and `tables`,
  /// which pass on what its container declares. Errors are reported as in `encode_batch`.
  [[nodiscard]] TranscodedBatch transcode_batch(std::span<const Item> items,
                                                const TranscodeOptions& options = {}) const;

  /// Transcodes one item, and throws its error if it fails.
  [[nodiscard]] Bytes transcode(const Item& item, const TranscodeOptions& options = {}) const;

  /// Checks `copy`, which was transcoded earlier from `source` with `options`. Throws unless it is complete and has the
  /// source's size and the options' coder. It reads only headers unless `options.verify` is set. The report's `method`
  /// is not meaningful.
  TranscodeReport verify_copy(const Item& source, const Source& copy, const TranscodeOptions& options = {}) const;

  [[nodiscard]] const EncoderOptions& options() const;

  class SUBBAND_PRIVATE State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace subband
