"""`subband.open`: selects the `ImageFile` class for a source."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._containers.dispatch import find_tiles
from ._containers.sources import open_source
from ._containers.tile_map import keep_ranges_in_file
from ._containers.vendors import set_background
from ._decoder import Backend, freeze_limits
from ._errors import emit_warnings
from ._image_file import ImageFile
from ._items import Source
from ._slide import normalize_mpp
from ._standalone_file import StandaloneImageFile
from ._storage.resolve import StorageOptions
from ._tiled_file import TiledImageFile


def open(
    source: Source,
    *,
    backend: Backend = "auto",
    threads: int | None = None,
    limits: Mapping[str, int] | None = None,
    series: int | None = None,
    background: float | Sequence[float] | None = None,
    mpp: float | tuple[float, float] | None = None,
    index: bytes | None = None,
    cache_bytes: int | None = None,
    lazy_offsets: bool = False,
    storage_options: StorageOptions = None,
) -> ImageFile:
    """Open a standalone image, a TIFF, SVS, DICOM or CZI file, or the directory of a DICOM slide.

    With a path, a URL or a seekable file object, each read fetches only the byte ranges that its region requires.

    Args:
        source: Bytes-like (not copied), a path, a URL, or a binary file object.
        backend, threads, limits: As for `Decoder`.
        series: The index of the series in a TIFF file, or of the scene in a CZI file.
        background: The sample value of pixels that no tile covers. The default is the file's own, or else white for an
            8-bit RGB slide and 0 for any other image.
        mpp: The micrometers per full-resolution pixel, as one number or (x, y). It overrides the file's value.
        index: A result of `ImageFile.build_index`. If it is that of another file or version, it is ignored.
        cache_bytes: The capacity of the cache of decoded tiles, which serves calls that read one region. 0 disables it.
            By default all files share one cache of 64 MiB.
        lazy_offsets: Leave a TIFF file's tile offsets in the file, so that the open image needs no memory for each
            tile. Each read then fetches those that it needs, which costs a remote file one more round trip.
        storage_options: The arguments of the fsspec file system, for a URL.

    Returns:
        The parsed image, which is also a context manager.

    Raises:
        InvalidArgumentError: An argument is invalid, or the directory does not contain exactly one slide.
        InvalidDataError, TruncatedError: The headers are corrupt or truncated.
        UnsupportedError: The format or the compression is not supported, or the container's library is not installed.
        LimitExceededError: The file exceeds a resource limit.
        IoError: `source` cannot be read.
    """
    background = tuple(background) if np.iterable(background) else background
    opened_source, decoder_settings = open_source(source, storage_options), (backend, threads, limits)
    source = source if opened_source.size else opened_source.source
    file: ImageFile
    if container := find_tiles(source, opened_source, series, limits):
        tile_map, sources = container
        emit_warnings(list(tile_map.warnings), stacklevel=2)
        tile_map = set_background(tile_map, background)._replace(cache_bytes=cache_bytes)
        file = TiledImageFile(keep_ranges_in_file(tile_map) if lazy_offsets else tile_map, sources, *decoder_settings)
    else:
        file = StandaloneImageFile(opened_source, *decoder_settings)
        file._background = 0 if background is None else background
    file._mpp = normalize_mpp(mpp)
    options: dict[str, Any] = {"backend": backend, "threads": threads, "limits": freeze_limits(limits)}
    options |= {"series": series, "background": background, "cache_bytes": cache_bytes, "lazy_offsets": lazy_offsets}
    file._open_call = functools.partial(open, **options, mpp=mpp), (source,)
    if index is not None:
        file._use_index(index)
    return file
