"""The tiles of one TIFF directory, and the fields that change when they become JPEG 2000."""

import math
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from subband import _core
from subband._containers import color as color_rules
from subband._containers.libraries import import_optional_package
from subband._containers.tiff import codings as tiff_codings
from subband._containers.tiff.geotiff import NODATA_TAG, parse_nodata
from subband._errors import TruncatedError
from subband._info import info
from subband._items import Item
from subband._threads import map_on_threads
from subband._transcode.frames import (
    SourceFrame,
    check_frame_limits,
    decode_jpeg_samples,
    read_stream_header,
    translate_decoder_errors,
    translate_unsupported_error,
)
from subband._transcode.recoder import (
    JPEG_GROWTH_NOTE,
    NotConvertibleError,
    OutputOptions,
    Recoder,
    TranscodeSettings,
    read_range,
)

from .source import COMPRESSION, SHORT, Directory, Field, TiffSource
from .tile_metadata import reject_tile_metadata
from .trailers import split_trailer

_PHOTOMETRIC, _JPEG_TABLES = 262, 347
_YCBCR_COEFFICIENTS, _REFERENCE_BLACK_WHITE = 529, 532
_JFIF_VALUES = {_YCBCR_COEFFICIENTS: (0.299, 0.587, 0.114), _REFERENCE_BLACK_WHITE: (0, 255, 128, 255, 128, 255)}
# Fill order, predictor, and chroma subsampling and positioning.
_OLD_CODING_TAGS = (266, 317, 530, 531)
_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _YCBCR = 0, 1, 2, 6
_UNCOMPRESSED, _APERIO_RGB, _JPEG_2000, _WEBP = 1, 33005, 34712, 50001
_DEFLATE = (8, 32946, 50013)
# LZW, Deflate, PackBits, LZMA and Zstandard, which hold nothing but bytes.
_BYTE_COMPRESSIONS = (_UNCOMPRESSED, 5, *_DEFLATE, 32773, 34925, 34926, 50000)
_JPEG_XL = (50002, 52546)
# PNG, WebP and JPEG XL.
_IMAGE_COMPRESSIONS = (34933, _WEBP, *_JPEG_XL)
_LERC = 34887
_NATIVE_COMPRESSIONS = (*tiff_codings.JPEG, *tiff_codings.JPEG_2000, *tiff_codings.JPEG_XR)
_CHUNK_BYTES = 32 << 20
# A smaller tile spends most of its time in Python, which holds the GIL.
_MIN_THREADED_TILE_BYTES = 32 << 10


def format_tile_name(offset: int) -> str:
    return f"the tile at byte {offset}"


def find_unsupported_reason(page: Any) -> str | None:
    """Return why the tiles of `page` cannot be converted, as a predicate of "its tiles", or None if they can."""
    has_stream_color = page.compression in tiff_codings.JPEG + tiff_codings.JPEG_2000 and page.shaped[-1] == 3
    photometrics = [_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB] + [_YCBCR] * has_stream_color
    is_integer = page.dtype is not None and page.dtype.kind in "iu" and page.dtype.itemsize <= 2
    if not (is_integer and isinstance(page.bitspersample, int) and page.photometric in photometrics):
        return "are not gray or RGB integers of up to 16 bits"
    if page.imagedepth > 1 or page.tiledepth > 1 or not page.is_tiled:
        return "are not two-dimensional"
    codecs = (*_NATIVE_COMPRESSIONS, *_BYTE_COMPRESSIONS, *_IMAGE_COMPRESSIONS, _LERC)
    if page.compression not in codecs or page.predictor not in ((1,) if page.compression == _LERC else (1, 2)):
        return f"have the compression {int(page.compression)} with the predictor {int(page.predictor)}"
    if page.compression in tiff_codings.JPEG and page.photometric == _YCBCR:
        for tag, expected in _JFIF_VALUES.items():
            values = np.ravel(page.tags.valueof(tag, ()))
            is_rational = len(values) == 2 * len(expected)
            if len(values) and not (is_rational and np.allclose(values[::2], values[1::2] * expected, rtol=1e-3)):
                return f"have YCbCr that the tag {tag} redefines"
    return None


class TileReader:
    def __init__(
        self, source: TiffSource, directory: Directory, page: Any, options: OutputOptions, recoder: Recoder
    ) -> None:
        self._source, self._page, self._recoder = source, page, recoder
        self._shape = page.tilelength, page.tilewidth, page.shaped[-1]
        check_frame_limits(self._shape, page.dtype.itemsize, recoder)
        self._tile_bytes = math.prod(self._shape) * page.dtype.itemsize
        self._declared_color = color_rules.get_tiff_color(page)
        self._is_rgb = self._shape[2] >= 3 and page.photometric in (_RGB, _YCBCR)
        self._settings = TranscodeSettings(
            options.quality,
            options.coder,
            range_bits=options.bits if options.quality else None,
            is_rgb=self._is_rgb,
            bits=page.bitspersample,
            no_data_value=self._get_no_data_value(directory) if options.quality else None,
        )
        self.notes: list[str] = []
        if self._settings.no_data_value is not None:
            self.notes.append(f"tiles that have the no-data value {self._settings.no_data_value} are kept exact")
        if page.compression in tiff_codings.JPEG and not options.quality:
            self.notes.append(JPEG_GROWTH_NOTE)
        self.field_changes = {} if page.compression in tiff_codings.JPEG_2000 else self._make_field_changes()
        """The new fields by tag. None removes a field."""

    def _get_no_data_value(self, directory: Directory) -> int | None:
        """GDAL applies the tag of the first directory to the overviews too."""
        first = self._source.directories[self._source.first_offset]
        field = directory.fields.get(NODATA_TAG) or first.fields.get(NODATA_TAG)
        value, limits = parse_nodata(field.value) if field else None, np.iinfo(self._page.dtype)
        return int(value) if value is not None and limits.min <= value <= limits.max else None

    def _make_field_changes(self) -> dict[int, Field | None]:
        page = self._page
        is_aperio = page.parent.is_svs and self._is_rgb and page.bitspersample == 8
        compression = _APERIO_RGB if is_aperio else _JPEG_2000
        changes: dict[int, Field | None] = dict.fromkeys(_OLD_CODING_TAGS)
        changes[COMPRESSION] = self._source.make_field(SHORT, [compression])
        if page.photometric == _YCBCR:
            changes |= {_PHOTOMETRIC: self._source.make_field(SHORT, [_RGB]), **dict.fromkeys(_JFIF_VALUES)}
        if page.compression in tiff_codings.JPEG and page.jpegtables:
            with translate_unsupported_error("the JPEGTables tag"):
                if _core.has_only_jpeg_tables(page.jpegtables):
                    changes[_JPEG_TABLES] = None
        readers = "libtiff, GDAL and Pillow" if is_aperio else "OpenSlide, libtiff, GDAL and Pillow"
        self.notes.append(f"{readers} do not read the TIFF compression {compression}; tifffile with imagecodecs does")
        return changes

    def read_tiles(self, locations: Iterable[tuple[int, int, int]]) -> Iterator[SourceFrame]:
        """Yield the tile at each (index, offset, size). Those that imagecodecs decompresses share all threads."""
        uses_library = self._page.compression not in (_UNCOMPRESSED, *_NATIVE_COMPRESSIONS)
        thread_count = self._recoder.threads if uses_library and self._tile_bytes >= _MIN_THREADED_TILE_BYTES else 1
        chunk, chunk_bytes = [], 0
        for index, offset, size in locations:
            chunk.append((index, offset, read_range(self._source.file, offset, size)))
            chunk_bytes += self._tile_bytes + size
            if thread_count == 1 or chunk_bytes >= _CHUNK_BYTES:
                yield from map_on_threads(self._make_tile, chunk, thread_count)
                chunk, chunk_bytes = [], 0
        yield from map_on_threads(self._make_tile, chunk, thread_count)

    def _make_tile(self, stored_tile: tuple[int, int, bytes]) -> SourceFrame:
        index, offset, data = stored_tile
        name, compression = format_tile_name(offset), self._page.compression
        frame = SourceFrame(name, Item(data), self._settings, self._tile_bytes + len(data))
        with translate_decoder_errors(name):
            if compression in tiff_codings.JPEG + tiff_codings.JPEG_2000:
                return self._make_stream_frame(frame, data)
            if compression not in _BYTE_COMPRESSIONS:
                reject_tile_metadata(data)
            if compression in tiff_codings.JPEG_XR:
                header = info(data)
                self._check_shape(name, header.height, header.width, header.channels)
                return frame
            if compression in _BYTE_COMPRESSIONS:
                return frame._replace(source=self._unpack_samples(name, index, self._decompress_tile(data)))
            samples = self._decode_image(name, data)
            if compression in (_LERC, *_JPEG_XL) and self._is_decodable(data.rstrip(b"\0")[:-1]):
                raise NotConvertibleError(f"{name} has data beyond its compressed stream")
            return frame._replace(source=samples)

    def _is_decodable(self, data: bytes) -> bool:
        try:
            self._decode_image("", data)
        except (NotConvertibleError, RuntimeError):  # The errors of imagecodecs derive from RuntimeError.
            return False
        return True

    def read_reference_tile(self, index: int, offset: int, size: int) -> SourceFrame:
        """For verification, tifffile decodes the tiles that `read_tiles` unpacks itself."""
        data = read_range(self._source.file, offset, size)
        tile = self._make_tile((index, offset, data))
        if self._page.compression in _NATIVE_COMPRESSIONS:
            return tile
        with translate_decoder_errors(tile.name):
            if self._page.fillorder != 2:  # tifffile rejects zero padding after LZMA and Zstandard.
                data, _ = split_trailer(data, self._page.compression, self._tile_bytes)
            samples = self._page.decode(data, index)[0][0]
        return tile._replace(source=self._pad_samples(samples))

    def _pad_samples(self, samples: NDArray[Any]) -> NDArray[Any]:
        padding = [(0, tile_size - size) for tile_size, size in zip(self._shape, samples.shape, strict=True)]
        return samples if samples.shape == self._shape else np.pad(samples, padding)

    def _check_shape(self, name: str, *shape: int) -> None:
        """A tile at the edge of the image may be cropped."""
        if shape[0] > self._shape[0] or shape[1] > self._shape[1] or shape[2] != self._shape[2]:
            raise NotConvertibleError(f"{name} has the shape {shape}, but its directory describes {self._shape}")

    def _make_stream_frame(self, frame: SourceFrame, stream: bytes) -> SourceFrame:
        is_jpeg = self._page.compression in tiff_codings.JPEG
        header = read_stream_header(frame.name, stream, is_jpeg)
        component_count = header.shape[2]
        self._check_shape(frame.name, *header.shape)
        color, conflict = color_rules.resolve_color(stream, self._declared_color)
        if conflict and conflict not in self.notes:
            self.notes.append(conflict)
        tables = self._page.jpegtables if is_jpeg else None
        settings = frame.settings._replace(is_rgb=color != "stored" and component_count >= 3)
        if not header.is_decodable:
            if header.process != "dct" and color == "ycbcr":
                raise NotConvertibleError("its tiles are lossless JPEG in YCbCr")
            samples = decode_jpeg_samples(
                frame.name, stream, header, self._recoder, "tiff", tables, converts_ycbcr=color == "ycbcr"
            )
            if header.precision > settings.bits and _core.compute_bit_depth(samples) > settings.bits:
                raise NotConvertibleError(
                    f"{frame.name} has {header.precision} bits, but BitsPerSample is {settings.bits}"
                )
            return frame._replace(source=samples, settings=settings, comments=header.comments)
        if is_jpeg:
            # YCbCr goes through RGB, since readers of JPEG 2000 would upsample and convert it differently.
            keeps_components = component_count == 1 or (color == "rgb" and not header.is_subsampled)
        else:
            # The copy keeps the components only if the directory says what they are without the boxes of a JP2 file.
            has_boxes, declared = header.has_boxes, self._declared_color
            if color == "ycbcr" and (declared == "always_ycbcr" or (declared == "ycbcr" and not has_boxes)):
                color, settings = "stored", settings._replace(is_rgb=False)
            keeps_components = color != "ycbcr" and not (declared == "ycbcr" and has_boxes)
        settings = settings._replace(keeps_components=keeps_components)
        return frame._replace(
            source=Item(stream, color=color, tables=tables), settings=settings, comments=header.comments
        )

    def _decompress_tile(self, data: bytes) -> bytes:
        if self._page.fillorder == 2:
            data = import_optional_package("imagecodecs", "tiff").bitorder_decode(data)
        if self._page.compression == _UNCOMPRESSED:
            return data
        data, trailer = split_trailer(data, self._page.compression, self._tile_bytes)
        if trailer.strip(b"\0"):
            raise NotConvertibleError(f"a tile has {len(trailer)} bytes beyond its compressed stream")
        # The excess capacity shows whether the tile has surplus data.
        decompressed = bytes(tifffile.TIFF.DECOMPRESSORS[self._page.compression](data, out=2 * self._tile_bytes))
        if self._page.compression in _DEFLATE:  # The stream ends with its checksum (RFC 1950).
            checksum = zlib.adler32(decompressed).to_bytes(4, "big")
            if data.rpartition(checksum)[2].strip(b"\0"):
                raise NotConvertibleError("a tile has data beyond its Deflate stream")
        return decompressed

    def _unpack_samples(self, name: str, index: int, data: bytes) -> NDArray[Any]:
        page = self._page
        height, width, channel_count = self._shape
        tile_columns, tile_rows = -(-page.imagewidth // width), -(-page.imagelength // height)
        visible_height = min(height, page.imagelength - index // tile_columns % tile_rows * height)
        visible_width = min(width, page.imagewidth - index % tile_columns * width)
        for rows, columns in (height, width), (visible_height, width), (visible_height, visible_width):
            size = rows * -(-columns * channel_count * page.bitspersample // 8)
            if len(data) == size or (len(data) > size and (rows, columns) == (height, width)):
                break
        else:
            raise TruncatedError(f"it has {len(data)} bytes, too few for the shape {self._shape}")
        if data[size:].strip(b"\0") or len(data) == 2 * self._tile_bytes:
            raise NotConvertibleError(f"{name} has data beyond its {columns} x {rows} pixels")
        if page.bitspersample in (8, 16):
            stored = np.frombuffer(data[:size], page.dtype.newbyteorder(self._source.byte_order))
        else:
            unpack = import_optional_package("imagecodecs", "tiff").packints_decode
            stored = unpack(data[:size], page.dtype, page.bitspersample, runlen=columns * channel_count)
        samples: NDArray[Any] = stored.astype(page.dtype, copy=False).reshape(rows, columns, channel_count)
        if page.predictor == 2:
            samples = import_optional_package("imagecodecs", "tiff").delta_decode(samples, axis=1)
        return self._pad_samples(samples)

    def _decode_image(self, name: str, data: bytes) -> NDArray[Any]:
        """With `out`, imagecodecs rejects a stream of another shape before it allocates or decodes."""
        imagecodecs, page = import_optional_package("imagecodecs", "tiff"), self._page
        samples = np.empty(self._shape if self._shape[2] > 1 else self._shape[:2], page.dtype)
        try:
            if page.compression == _LERC:
                if (mask := imagecodecs.lerc_decode(data, masks=True, out=samples)[1]) is not None and not mask.all():
                    raise NotConvertibleError(f"{name} has a LERC mask")
                # LERC codes the samples in the file's byte order, as if they were little-endian.
                samples = samples.view(page.dtype.newbyteorder(self._source.byte_order)).astype(page.dtype)
            elif page.compression == _WEBP:
                imagecodecs.webp_decode(data, hasalpha=self._shape[2] == 4, out=samples)
            else:
                tifffile.TIFF.DECOMPRESSORS[page.compression](data, out=samples)
        except ValueError as error:
            raise NotConvertibleError(f"{name} does not match its directory: {error}") from error
        return samples
