#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "subband/decoder.h"
#include "subband/embedded_stream.h"
#include "subband/export.h"
#include "subband/raw.h"

namespace subband {

struct ByteRange {
  uint64_t offset = 0;
  uint64_t size = 0;
};

/// One compressed image of any format, and its position in a level.
struct Tile {
  /// The rectangle may extend beyond the level. The stream may omit pixels beyond the right and bottom edges.
  int32_t x = 0;
  int32_t y = 0;
  int32_t width = 0;
  int32_t height = 0;
  uint32_t frame = 0;
  /// The only channel that the tile holds, if `TileMap::planar` is set.
  uint32_t channel = 0;
  /// Indices into `TileMap::sources` and `TileMap::codings`.
  uint32_t source = 0;
  uint32_t coding = 0;
  /// The stream is the concatenation of these entries of `TileLevel::ranges`. A `range_count` of 0 is an empty tile.
  uint32_t first_range = 0;
  uint32_t range_count = 1;
};

/// Decompresses tiles on the host, with a library of the caller's. Several threads call it at once.
class SUBBAND_API Decompressor {
 public:
  virtual ~Decompressor() = default;
  /// Writes the samples of `stream` to `destination`, which has the size that `layout` needs and has passed the
  /// decoder's `Limits`. Returns the number of bytes written, which may be fewer if the last rows are absent. Throws an
  /// `Error` if `stream` is corrupt.
  [[nodiscard]] virtual size_t decompress(std::span<const uint8_t> stream, const RawLayout& layout,
                                          std::span<uint8_t> destination) const = 0;
};

/// Decoding parameters that the container supplies for its tiles. `color` and `tables` are as in `Request`.
struct TileCoding {
  Color color = Color::automatic;
  Bytes tables = {};
  /// If set, `resolve_color` combines it with each tile's headers, and the result replaces `color`.
  std::optional<ContainerColor> container_color = {};
  /// The valid pixels, relative to the tile's top left corner; without a mask, all are valid. The rectangles are
  /// disjoint and sorted by `y`, then `x`. Those that share a row have the same `y` and `height`.
  std::optional<std::vector<Rect>> mask = {};
  /// The maximum difference in pixels between a stream's width or height and its tile's. A stream that differs is
  /// cropped, or padded with the background, with a warning.
  int size_tolerance = 0;
  /// If set, the tile has no stream: each pixel is the mean of the pixels that it covers in the preceding level.
  bool is_derived = false;
  /// If set, the stream, or the output of `decompressor`, is uncompressed samples. The layout's `width`, `height` and
  /// `channels` are replaced by those of each tile. Its `color` applies if `color` is `automatic`.
  std::optional<RawLayout> raw = {};
  /// Requires `raw`.
  std::shared_ptr<const Decompressor> decompressor = {};
  /// Bytes that precede and follow each tile's ranges in its stream, such as the headers and the EOI marker that make a
  /// JPEG of a restart interval.
  Bytes prefix = {};
  Bytes suffix = {};
  /// If set, a tile's ranges contain DICOM items with their 8-byte headers, and its stream is their values. A Sequence
  /// Delimitation Item ends the stream.
  bool has_item_headers = false;
};

/// Two arrays of unsigned integers in a source that list the byte ranges of a grid, such as TIFF's TileOffsets and
/// TileByteCounts. A tile is empty if either of its entries is 0.
struct StoredRanges {
  uint64_t offsets_position = 0;
  uint64_t sizes_position = 0;
  /// The size of an entry of each array, 1 to 8.
  int offset_bytes = 4;
  int size_bytes = 4;
  std::endian byte_order = std::endian::little;
};

struct TileLevel {
  int32_t width = 0;
  int32_t height = 0;
  /// Where tiles overlap, the later one is visible.
  std::vector<Tile> tiles;
  std::vector<ByteRange> ranges;
  /// The width of one of this level's pixels, in full-resolution pixels. 0 derives it from the levels' sizes.
  double downsample = 0;
  /// If set, each entry of `tiles` is the tile at (0, 0) of a regular grid that covers one plane of the level. All
  /// have the same size. A grid's tile i, in row-major order, has the single range `first_range` + i, and is empty if
  /// that has a size of 0.
  bool is_grid = false;
  /// If `reduce` is positive, the level has no tiles of its own. It is those of the earlier level `base_level`, decoded
  /// with this `Request::reduce`. Their positions must be multiples of 2^`reduce`.
  int base_level = 0;
  int reduce = 0;
  /// If not empty, it has one entry for each grid and replaces `ranges`, so that the level needs no memory for each
  /// tile. The arrays are in the grid's source, and each call reads the entries that it needs.
  std::vector<StoredRanges> stored_ranges = {};
};

/// The tile layout that a parser has read from TIFF, DICOM or a similar container.
struct TileMap {
  /// A source from `make_source` or `make_raw_source` is, as a whole, the stream of each tile that names it.
  std::vector<Source> sources;
  std::vector<TileCoding> codings = {{}};
  /// The first level has the full resolution.
  std::vector<TileLevel> levels;
  /// The number of equally sized images, such as slices or focal planes.
  uint32_t frames = 1;
  uint32_t channels = 1;
  bool planar = false;
  /// The output type. Narrower samples are widened, and coded bits of the other signedness are reinterpreted.
  SampleType type = SampleType::uint8;
  /// The number of significant bits in JPEG samples, or 0 for all. The other formats declare their own depth.
  int bits = 0;
  /// The sample value of pixels that no tile covers.
  double background = 0;
  /// False if tiles were repositioned, for example to join several images. Errors then identify a tile by byte offset.
  bool has_container_positions = true;
  /// If not empty, it has one value for each channel, and replaces `background`.
  std::vector<double> channel_backgrounds = {};
  /// If not empty, it replaces the ICC profile of the tiles.
  std::vector<uint8_t> icc = {};
  /// The capacity of this image's cache of decoded tiles, which serves calls that read a single patch to the host. 0
  /// disables it. By default the image uses a cache of 64 MiB that all images of the process share.
  std::optional<size_t> cache_bytes = {};
};

/// The image within a `TiledImage` that `TiledImage::make_source` returns.
struct TiledSourceOptions {
  int level = 0;
  uint32_t frame = 0;
  /// Whether `Request::region` is in the pixels of `level`. Otherwise `TiledImage::locate` converts it.
  bool in_level_pixels = true;
  /// Whether `Request::region` may extend beyond the level, or lie outside it. Those pixels are background. It requires
  /// `in_level_pixels`.
  bool allows_outside = false;
};

struct Patch {
  /// The rectangle to read, in full-resolution pixels. By default the whole level.
  std::optional<Rect> region;
  uint32_t frame = 0;
  Processing processing = {};
};

/// The parameters that all patches of a call share. `layers`, `color` and `partial` are as in `Request`, except that
/// `Color::automatic` selects each tile's `TileCoding`.
struct PatchRequest {
  int level = 0;
  /// Whether `Patch::region` is in the pixels of `level` instead of full-resolution pixels.
  bool in_level_pixels = false;
  std::optional<int> layers = {};
  Color color = Color::automatic;
  bool partial = false;
};

/// A slide or stack whose tiles are compressed independently. All methods are thread-safe, and forked processes may use
/// the object too. Copies share the open sources.
class SUBBAND_API TiledImage {
 public:
  /// Validates and indexes `map`, and reads the headers of one tile. `decoder` runs all reads. Throws
  /// `invalid_argument` or `invalid_data` for an inconsistent map. `Bytes` without an `owner` must outlive every copy.
  explicit TiledImage(TileMap map, Decoder decoder = Decoder());

  /// Returns one tile's headers, with the size, channels, type and levels of the whole image.
  [[nodiscard]] std::shared_ptr<const Info> info() const;
  [[nodiscard]] const TileMap& get_map() const;
  /// Returns the downsampling factor of `level`. Throws `invalid_argument` if there is no such level.
  [[nodiscard]] double downsample(int level) const;
  /// Converts the full-resolution `region` to pixels of `level`. A size that is a multiple of `downsample(level)` is
  /// divided exactly. Throws `invalid_argument` if `region` is outside the image or the result is empty.
  [[nodiscard]] Rect locate(const std::optional<Rect>& region, int level) const;

  /// Reads one image per patch, and reports errors as `Decoder::decode_batch` does. Each tile is decoded once, and only
  /// in the area that the patches need. A corrupt tile fails only the patches in which it is visible; with
  /// `request.partial` it is filled with the background, with a warning.
  [[nodiscard]] Batch read_regions(std::span<const Patch> patches, const PatchRequest& request = {},
                                   const BatchOptions& options = {}) const;
  /// Returns one tensor with an image per patch. Throws if a patch fails or the patches differ in size.
  [[nodiscard]] Image read(std::span<const Patch> patches, const PatchRequest& request = {},
                           const BatchOptions& options = {}) const;

  /// Returns a source that `info`, `Decoder` and `ImageFile` read like a file, and that retains the image. All such
  /// items of a batch, from any images, are composited together, and each of their tiles is decoded once.
  /// `Request::reduce` selects the reduction of the tiles' codec, and `Request::tables` is ignored. Invalid `options`
  /// fail only the items that use the source.
  [[nodiscard]] Source make_source(const TiledSourceOptions& options = {}) const;

  /// Returns a copy that shares the open sources and reads them with `decoder`.
  [[nodiscard]] TiledImage with(Decoder decoder) const;

 private:
  struct SUBBAND_PRIVATE Impl;
  std::shared_ptr<const Impl> impl_;
  Decoder decoder_;
};

}  // namespace subband
