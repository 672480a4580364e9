"""The tile index of a container: the position, byte ranges and coding parameters of each compressed tile."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np

from subband._arrays import Array
from subband._errors import InvalidArgumentError, InvalidDataError, UnsupportedError
from subband._items import Color

from .color import ContainerColor
from .sources import OpenedSource, read_ranges

if TYPE_CHECKING:
    from .dicom.value_transforms import ValueTransforms
    from .tiff.geotiff import GeoTiffTags
    from .vendors.metadata import SlideMetadata

# This must match the memory layout of `subband::Tile`.
TILE_DTYPE = np.dtype(
    [(name, np.int32) for name in ("x", "y", "width", "height")]
    + [(name, np.uint32) for name in ("frame", "channel", "source", "coding", "first_range", "range_count")]
)

# The decoder has neither int8 nor uint64. An unsigned sample that int64 cannot hold is an error when it is read.
_SUBSTITUTE_DTYPES: dict[np.dtype[Any], np.dtype[Any]] = {
    np.dtype("i1"): np.dtype("i2"),
    np.dtype("u8"): np.dtype("i8"),
}


class RawLayout(NamedTuple):
    """The arrangement of a tile's uncompressed samples. It mirrors `subband::RawLayout`, which documents the fields.

    The width, height and channel count are those of each tile.
    """

    bits_allocated: int
    sample_format: Literal["u", "i", "f"] = "u"
    bits_stored: int | None = None
    high_bit: int | None = None
    is_big_endian: bool = False
    is_lsb_first: bool = False
    is_planar: bool = False
    offset_bits: int = 0
    row_stride_bits: int | None = None
    plane_stride_bits: int | None = None
    color: Literal["unknown", "gray", "rgb", "ycbcr", "cmyk", "lab"] = "unknown"
    chroma_block_width: int = 1
    chroma_block_height: int = 1
    has_swapped_bytes: bool = False
    is_bgr: bool = False


class Decompressor(Protocol):
    """Decompresses tiles with a library. It must be hashable, picklable and thread-safe."""

    @property
    def name(self) -> str:
        """The name of the compression, for `Info.format` and for messages."""

    @property
    def library(self) -> str:
        """The name of the library, for `Route.libraries`."""

    def decompress(self, stream: memoryview, out: memoryview, shape: tuple[int, int, int], raw: RawLayout, /) -> int:
        """Write the samples of a tile of `shape` (height, width, channels) to `out`, arranged as `raw` says.

        Returns the number of bytes written. Neither buffer may be used after the call. An exception that is not a
        `subband.Error` is reported as `InvalidDataError`.
        """


class Coding(NamedTuple):
    """Parameters from the container that override or complete a tile's stream. It mirrors `subband::TileCoding`."""

    color: Color = "auto"
    tables: bytes | None = None
    container_color: ContainerColor | None = None
    mask: bytes | None = None
    """The rectangles of valid pixels, as int64 rows of (x, y, width, height)."""
    size_tolerance: int = 0
    """The maximum difference in pixels between the size of a stream and that of its tile."""
    is_derived: bool = False
    """Whether the tile is box-filtered from the preceding level instead of decoded."""
    raw: RawLayout | None = None
    """If set, the stream, or the output of `decompressor`, is uncompressed samples."""
    decompressor: Decompressor | None = None
    prefix: bytes = b""
    """The bytes that precede each tile's ranges in its stream. `suffix` follows them."""
    suffix: bytes = b""
    has_item_headers: bool = False
    """Whether a tile's ranges contain DICOM items with their headers, up to a Sequence Delimitation Item."""


class StoredRanges(NamedTuple):
    """The arrays in a grid's source that list its byte ranges. It mirrors `subband::StoredRanges`."""

    offsets_position: int
    sizes_position: int
    offset_bytes: int
    size_bytes: int
    is_big_endian: bool


class Level(NamedTuple):
    """One level of a pyramid."""

    width: int
    height: int
    tiles: Array
    """An array of `TILE_DTYPE`. Where tiles overlap, the later one is visible."""
    ranges: Array
    """The byte ranges of the tiles, as uint64 rows of (offset, size)."""
    downsample: float = 0
    """The reduction factor relative to level 0, or 0 to compute it from the sizes."""
    is_grid: bool = False
    """Whether each of `tiles` is the first tile of a regular grid over one plane. See `subband::TileLevel`."""
    base_level: int = 0
    reduce: int = 0
    """If positive, `tiles` and `ranges` are empty, and the tiles of `base_level` are decoded with this `reduce`."""
    stored_ranges: tuple[StoredRanges, ...] = ()
    """Nothing, or the position of each grid's first range. See `keep_ranges_in_file`, without which they are unused."""


class TileMap(NamedTuple):
    """The tile index of all levels of one image. It mirrors `subband::TileMap`, which documents the fields."""

    levels: list[Level]
    codings: list[Coding]
    channels: int
    dtype: np.dtype[Any]
    frames: int = 1
    planar: bool = False
    bits: int = 0
    background: float | tuple[float, ...] = 0
    """One value for all channels, or one for each."""
    icc: bytes | None = None
    has_container_positions: bool = True
    warnings: tuple[str, ...] = ()
    cache_bytes: int | None = None
    slide: "SlideMetadata | None" = None
    value_transforms: "ValueTransforms | None" = None
    geotiff_tags: "GeoTiffTags | None" = None


def make_tiles(count: int, **fields: Any) -> Array:
    """Return `count` tiles with the values in `fields`. By default, tile i has the single byte range i."""
    tiles = np.zeros(count, TILE_DTYPE)
    for name, values in {"first_range": np.arange(count), "range_count": 1, **fields}.items():
        column = tiles[name]
        column[:] = values
        # NumPy itself rejects a Python integer that is out of range, but only from version 2.
        if not (isinstance(values, int) and 0 <= values < 2**31) and np.count_nonzero(is_changed := column != values):
            value = np.broadcast_to(values, count)[index := is_changed.argmax()]
            raise InvalidDataError(f"tiles[{index}].{name} is {value}, which is out of range for {TILE_DTYPE[name]}")
    return tiles


def expand_grids(level: Level) -> Level:
    """Return `level` with one entry in `tiles` for each tile. An empty tile of a grid has a `range_count` of 0."""
    if not level.is_grid or not len(level.tiles):
        return level._replace(is_grid=False, stored_ranges=())
    width, height = int(level.tiles["width"][0]), int(level.tiles["height"][0])
    rows, columns = -(-level.height // height), -(-level.width // width)
    tiles = np.repeat(level.tiles, rows * columns)
    grids = tiles.reshape(-1, rows, columns)
    grids["x"], grids["y"] = np.arange(columns) * width, np.arange(rows)[:, None] * height
    grids["first_range"] += np.arange(rows * columns, dtype=np.uint32).reshape(rows, columns)
    tiles["range_count"] = level.ranges[tiles["first_range"], 1] > 0
    return level._replace(tiles=tiles, is_grid=False, stored_ranges=())


def keep_ranges_in_file(tile_map: TileMap) -> TileMap:
    """Return `tile_map` without the byte ranges that its source lists, so that its size does not depend on theirs.

    Each read then fetches the ranges that it needs, which costs a remote source one more round trip.
    """
    levels = []
    for level in tile_map.levels:
        if not level.stored_ranges or len(level.stored_ranges) != len(level.tiles):
            levels.append(level)
            continue
        tiles = level.tiles.copy()
        tiles["first_range"] = 0
        levels.append(level._replace(tiles=tiles, ranges=np.empty((0, 2), np.uint64)))
    return tile_map._replace(levels=levels)


def load_stored_ranges(level: Level, sources: Sequence[OpenedSource]) -> Level:
    """Return `level` with its byte ranges in memory, if `keep_ranges_in_file` has removed them."""
    if len(level.ranges) or not level.stored_ranges:
        return level
    count = -(-level.width // int(level.tiles["width"][0])) * -(-level.height // int(level.tiles["height"][0]))
    ranges = np.empty((len(level.tiles), count, 2), np.uint64)
    for grid, tile, stored in zip(ranges, level.tiles, level.stored_ranges, strict=True):
        arrays = (stored.offsets_position, stored.offset_bytes), (stored.sizes_position, stored.size_bytes)
        requests = [(position + int(tile["first_range"]) * size, count * size) for position, size in arrays]
        for column, data in enumerate(read_ranges(sources[tile["source"]], requests)):
            grid[:, column] = np.frombuffer(data, f"{'>' if stored.is_big_endian else '<'}u{arrays[column][1]}", count)
        grid[grid[:, 0] == 0] = 0
    tiles = level.tiles.copy()
    tiles["first_range"] = np.arange(len(tiles)) * count
    return level._replace(tiles=tiles, ranges=ranges.reshape(-1, 2), stored_ranges=())


def reduce_tiles(level: Level, base: Level) -> Level:
    """Return the reduced `level` with the tiles of `base`, which has no grids, at their reduced positions."""
    tiles = base.tiles.copy()
    for name in ("x", "y", "width", "height"):
        tiles[name] = -(-tiles[name] >> level.reduce)
    return Level(level.width, level.height, tiles, base.ranges, level.downsample)


def get_result_dtype(stored_dtype: np.dtype[Any]) -> np.dtype[Any]:
    return _SUBSTITUTE_DTYPES.get(stored_dtype, stored_dtype)


def normalize_tile_map(tile_map: TileMap) -> TileMap:
    """Return `tile_map` with the output type and a validated background, as `_core.TiledImage` takes it."""
    dtype = get_result_dtype(tile_map.dtype.newbyteorder("="))
    if dtype.kind not in "uif" or dtype.itemsize > 8:
        raise UnsupportedError(f"the container's sample type {dtype} is not supported")
    background = tile_map.background
    values = background if isinstance(background, tuple) else (background,)
    for value in values:
        is_representable = isinstance(value, int | float | np.integer | np.floating) and (
            dtype.kind == "f"
            or value == 0
            or (np.iinfo(dtype).min <= float(value) <= np.iinfo(dtype).max and value == int(value))
        )
        if not is_representable:
            raise InvalidArgumentError(f"background must be a number that is representable as {dtype}, not {value!r}")
    if isinstance(background, tuple) and len(values) != tile_map.channels:
        raise InvalidArgumentError(
            f"background has {len(values)} values, but the image has {tile_map.channels} channels"
        )
    background = tuple(map(float, values)) if isinstance(background, tuple) else float(background)
    return tile_map._replace(dtype=dtype, background=background, icc=tile_map.icc or None)


def find_library_frames(tile_map: TileMap) -> dict[str, list[set[int]]]:
    """Return, for each library that decompresses tiles, the frames of each level that have such a tile."""
    libraries = [None if coding.decompressor is None else coding.decompressor.library for coding in tile_map.codings]
    frames = {}
    for name in sorted(filter(None, set(libraries))):
        uses_library = np.array([library == name for library in libraries])
        tile_arrays = (
            tile_map.levels[level.base_level].tiles if level.reduce else level.tiles for level in tile_map.levels
        )
        frames[name] = [set(tiles["frame"][uses_library[tiles["coding"]]].tolist()) for tiles in tile_arrays]
    return frames


def get_library_compression(tile_map: TileMap) -> str | None:
    """Return the name of the first tile's decompressor, or None if it has none."""
    for coding in tile_map.levels[0].tiles["coding"][:1]:
        if (decompressor := tile_map.codings[coding].decompressor) is not None:
            return str(decompressor.name)
    return None
