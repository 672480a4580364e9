"""`open_bands`: the bands of a scene, of any resolutions, as the channels of one image."""

import itertools
import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._arrays import Array
from ._band_files import find_band_files
from ._containers.listing import get_io_thread_count, get_parent, is_directory, is_zip
from ._containers.sources import OpenedSource, is_path, open_source
from ._containers.tiff.geotiff import get_fill_value
from ._decoder import Backend
from ._errors import InvalidArgumentError, IoError, UnsupportedError, prefix_errors
from ._georeference import Transform
from ._image_file import ImageFile
from ._items import Source
from ._open import open
from ._slicing import Selection, read_pixels
from ._standalone_file import StandaloneImageFile
from ._storage.resolve import StorageOptions, get_display_name, resolve_sources
from ._threads import map_on_threads

# The files that name a SAFE product for GDAL and SNAP.
_PRODUCT_FILES = ("MTD_MSIL1C.xml", "MTD_MSIL2A.xml", "manifest.safe")
# The rounding error that is tolerated in a position, in pixels.
_TOLERANCE = 1e-3


class _AxisTransform(NamedTuple):
    """Maps the stack's pixel coordinates along one axis to a band's."""

    scale: float
    offset: float


class _Band(NamedTuple):
    name: str
    file: ImageFile
    transform: Transform | None


def _get_pixel_area(transform: Transform) -> float:
    return abs(transform[0] * transform[4] - transform[1] * transform[3])


def _find_finest_band(bands: Sequence[_Band]) -> _Band:
    """Return the first band with the smallest pixels. One with a transform is preferred, since it locates the stack."""
    areas = [_get_pixel_area(band.transform) for band in bands if band.transform]
    if len(areas) == len(bands):
        return next(band for band, area in zip(bands, areas, strict=True) if area <= min(areas) * (1 + 1e-9))
    return max(bands, key=lambda band: (band.file.info.width * band.file.info.height, band.transform is not None))


def _align_by_size(band: _Band, finest: _Band) -> tuple[_AxisTransform, _AxisTransform]:
    """Assume that the bands have the same origin, and that the ratio of their pixel sizes is an integer."""
    sizes = [(file.info.width, file.info.height) for file in (band.file, finest.file)]
    factor = max(round(sum(sizes[1]) / sum(sizes[0])), 1)
    if any(abs(size * factor - finest_size) >= factor for size, finest_size in zip(*sizes, strict=True)):
        raise InvalidArgumentError(
            f"{band.name} has {sizes[0][0]} x {sizes[0][1]} pixels and {finest.name} has {sizes[1][0]} x "
            f"{sizes[1][1]}: without a transform in both, the ratio must be an integer"
        )
    return _AxisTransform(1 / factor, 0), _AxisTransform(1 / factor, 0)


def _align_band(band: _Band, finest: _Band) -> tuple[_AxisTransform, _AxisTransform]:
    """Return the transforms of x and y from the pixels of `finest` to those of `band`."""
    transform, grid = band.transform, finest.transform
    if transform is None or grid is None:
        return _align_by_size(band, finest)
    if not _get_pixel_area(transform):
        raise InvalidArgumentError(f"the transform of {band.name} is {transform}, whose pixels have no area")
    matrix, grid_matrix = np.reshape(transform, (2, 3)), np.reshape(grid, (2, 3))
    grid_matrix[:, 2] -= matrix[:, 2]
    (scale_x, shear_x, x), (shear_y, scale_y, y) = np.linalg.solve(matrix[:, :2], grid_matrix).tolist()
    info, grid_info = band.file.info, finest.file.info
    if not max(abs(shear_x) * grid_info.height, abs(shear_y) * grid_info.width) <= _TOLERANCE:
        raise UnsupportedError(f"the grid of {band.name} is rotated relative to that of {finest.name}")
    axes = _AxisTransform(scale_x, x), _AxisTransform(scale_y, y)
    for (scale, offset), size, count in zip(
        axes, (info.width, info.height), (grid_info.width, grid_info.height), strict=True
    ):
        # Rounding down the size of a coarser band leaves less than one of its pixels uncovered.
        if not all(_TOLERANCE - 1 < edge < size + 1 - _TOLERANCE for edge in (offset, offset + scale * count)):
            raise InvalidArgumentError(
                f"{band.name} does not cover {finest.name}: their transforms are {transform} and {grid}, and their "
                f"sizes are {info.width} x {info.height} and {grid_info.width} x {grid_info.height}"
            )
    return axes


def _check_same_crs(bands: Sequence[_Band]) -> None:
    # Equal GeoTIFF keys need not be interpreted, which may require rasterio.
    definitions = {
        georeference.make_crs_geotiff(): band
        for band in bands
        if (georeference := band.file._georeference) and georeference.has_crs()
    }
    for first, second in itertools.pairwise(definitions.values()):
        if first.file.crs != second.file.crs:
            raise InvalidArgumentError(
                f"the CRS of {first.name} is {first.file.crs}, but that of {second.name} is {second.file.crs}"
            )


def _get_native_levels(file: ImageFile) -> "list[tuple[_core.NativeSource, int]]":
    """Return the source and the `reduce` of each level."""
    native, levels = file._get_native(), range(len(file.levels))
    if isinstance(file, StandaloneImageFile):
        return [(native.make_source(), level) for level in levels]
    return [(native.make_source(level), 0) for level in levels]


class BandStack(StandaloneImageFile):
    """The bands of a scene as the channels of one image. `subband.open_bands` creates it."""

    band_names: list[str]
    """The name of each channel: that of its band, such as "B8A", or of its file."""

    def __init__(
        self,
        bands: Sequence[_Band],
        finest: _Band,
        backend: Backend,
        threads: int | None,
        limits: Mapping[str, int] | None,
    ) -> None:
        ImageFile.__init__(self, backend, threads, limits)
        info = finest.file.info
        max_reduce = min(round(math.log2(finest.file.downsamples[-1])), max(info.width, info.height).bit_length())
        source = _core.make_stack_source(
            [(band.name, _get_native_levels(band.file), *_align_band(band, finest)) for band in bands],
            info.width,
            info.height,
            max_reduce,
            self._get_decoder("cpu")._native,
        )
        super().__init__(OpenedSource(source), backend, threads, limits)
        self.band_names = [band.name for band in bands for _ in range(band.file.info.channels)]
        self._georeference = finest.file._georeference
        self._nodata = finest.file.nodata if len({repr(band.file.nodata) for band in bands}) == 1 else None
        self._background = get_fill_value(self._nodata, self.dtype)
        self._open_call = BandStack, (list(bands), finest, *self._decoder_settings)

    def build_index(self) -> bytes:
        """Call `build_index` on each band, so that pickled and forked copies need not locate the tiles again.

        Returns:
            Empty bytes. To save an index, open each band separately and pass the opened files to `open_bands`.
        """
        files = [band.file for band in self._get_arguments()[0]]
        map_on_threads(ImageFile.build_index, files, len(files))
        return b""

    def _get_arguments(self) -> tuple[Any, ...]:
        self._get_native()
        assert self._open_call is not None
        return self._open_call[1]

    def _get_libraries(self, level: int, frames: Collection[int]) -> tuple[str, ...]:
        return tuple(sorted({name for band in self._get_arguments()[0] for name in band.file._get_libraries(0, [0])}))

    def _read_channels(self, frames: Selection, rows: Selection, columns: Selection, channels: Selection) -> Array:
        """Decode only the bands that have `channels`."""
        bands, *arguments = self._get_arguments()
        band_indices = np.repeat(np.arange(len(bands)), [band.file.info.channels for band in bands])
        is_decoded = np.isin(band_indices, band_indices[channels])
        subset = BandStack([bands[index] for index in np.unique(band_indices[is_decoded])], *arguments)
        pixels = read_pixels(subset, frames, rows, columns).reshape(len(rows), len(columns), -1)
        return pixels.take(np.cumsum(is_decoded)[channels] - 1, axis=-1).astype(self.dtype, copy=False)


def _find_sources(
    sources: Any, bands: Sequence[str] | None, storage_options: StorageOptions
) -> list[tuple[str, Source | ImageFile]]:
    """Return the name and the source of each band."""
    if isinstance(bands, str) or not (bands is None or (bands and all(isinstance(band, str) for band in bands))):
        raise InvalidArgumentError(f"bands must be a list of names, such as ['B04', 'B08'], not {bands!r}")
    if isinstance(sources, Mapping):
        if missing := [band for band in bands or () if band not in sources]:
            raise InvalidArgumentError(f"sources has no band {missing[0]!r}; its keys are {list(sources)}")
        keys = list(bands or sources)
        return list(zip(map(str, keys), resolve_sources([sources[key] for key in keys], storage_options), strict=True))
    if not isinstance(sources, ImageFile) and (
        not isinstance(sources, Iterable)
        or isinstance(sources, str | bytes | bytearray | memoryview)
        or hasattr(sources, "read")
    ):
        product = open_source(sources, storage_options)
        display_name = get_display_name(product.source) or ""
        # The name of a zip member precedes that of its archive.
        if (display_name.partition("::")[0] if display_name.startswith("zip://") else display_name).endswith(
            _PRODUCT_FILES
        ):
            product = get_parent(product)
        elif is_path(product.source) and not os.path.exists(product.source):
            raise IoError(f"cannot open {product.source}: No such file or directory")
        elif not (is_directory(product) or is_zip(product)):
            raise InvalidArgumentError("sources is neither a directory nor a zip file: pass the bands' files as a list")
        return [(name, opened.source) for name, opened in find_band_files(product, bands)]
    if bands is not None:
        raise InvalidArgumentError("bands selects from a directory, a zip file or a mapping, but sources is a list")
    resolved = resolve_sources([sources] if isinstance(sources, ImageFile) else sources, storage_options)
    return [
        (os.path.basename(get_display_name(source) or f"sources[{index}]"), source)
        for index, source in enumerate(resolved)
    ]


def open_bands(
    sources: Source | Iterable[Source | ImageFile] | Mapping[str, Source | ImageFile],
    bands: Sequence[str] | None = None,
    *,
    backend: Backend = "auto",
    threads: int | None = None,
    limits: Mapping[str, int] | None = None,
    storage_options: StorageOptions = None,
) -> BandStack:
    """Open the bands of a scene as one image on the finest band's grid. A read decodes all of them in one batch.

    Each pixel takes the sample of a coarser band that contains its center, so no value is interpolated.

    Args:
        sources: The bands' files or opened images, as a list or as a mapping from names. Or a product: a directory,
            such as a Sentinel-2 SAFE, or its zip file.
        bands: The names to take from a product or a mapping, in order. The default is all spectral bands of a product.
        backend, threads, limits, storage_options: As for `subband.open`.

    Raises:
        InvalidArgumentError: A band is missing or ambiguous, has another CRS, or does not cover the finest band.
        UnsupportedError: A band has frames or a rotated grid, or no sample type holds all bands.
        Error: As for `subband.open`. The message starts with the band's name.
    """
    named_sources = _find_sources(sources, bands, storage_options)
    if not named_sources:
        raise InvalidArgumentError("sources is empty; expected at least one band")

    def open_band(named_source: tuple[str, Any]) -> _Band:
        name, source = named_source
        with prefix_errors(name):
            is_open = isinstance(source, ImageFile)
            file = source._copy() if is_open else open(source, backend=backend, threads=threads, limits=limits)
            if file.frames > 1:
                raise UnsupportedError(f"it has {file.frames} frames; expected 1")
            return _Band(name, file, file.transform)

    opened_bands = map_on_threads(open_band, named_sources, get_io_thread_count(source for _, source in named_sources))
    _check_same_crs(opened_bands)
    return BandStack(opened_bands, _find_finest_band(opened_bands), backend, threads, limits)
