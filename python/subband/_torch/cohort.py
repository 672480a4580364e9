"""The slides of a dataset, which are opened on demand and kept in a bounded cache."""

import functools
import resource
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

from subband._containers.listing import get_io_thread_count
from subband._containers.sources import OpenedSource, is_path, open_source
from subband._containers.vendors.aperio_header import SlideHeader, read_aperio_header
from subband._errors import Error, IoError
from subband._image_file import ImageFile
from subband._open import open
from subband._storage.cache import LruCache
from subband._storage.range_source import RangeSource
from subband._storage.resolve import get_display_name, resolve_sources
from subband._threads import Result, map_on_threads
from subband._tiled_file import TiledImageFile

_CACHE_BYTES = 1 << 30
# Estimates of what an open file retains besides its tile index and its ICC profile.
_TILED_FILE_BYTES = 32 << 10
_STANDALONE_FILE_BYTES = 1 << 20
_ICC_COPY_COUNT = 3
# The first batches would open all slides of a smaller cohort anyway.
_MIN_DEFERRED_SLIDE_COUNT = 256


def _estimate_memory_bytes(file: ImageFile) -> int:
    icc_bytes = _ICC_COPY_COUNT * len(file.info.icc or b"")
    if isinstance(file, TiledImageFile):
        return _TILED_FILE_BYTES + icc_bytes + int(file._get_native().get_index_bytes())
    return icc_bytes + _get_standalone_file_cost()


@functools.cache
def _get_standalone_file_cost() -> int:
    """A standalone file holds a descriptor. This cost keeps the cached ones within a quarter of RLIMIT_NOFILE."""
    descriptor_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(_STANDALONE_FILE_BYTES, 4 * _CACHE_BYTES // descriptor_limit)


# All datasets of a process share the capacity.
_open_files: LruCache[ImageFile] = LruCache(_CACHE_BYTES, _estimate_memory_bytes)


def _discard_files(token: object, sources: Sequence[Any]) -> None:
    for source in sources:
        if isinstance(source, str | RangeSource):
            _open_files.discard((token, source))


def get_header(file: ImageFile) -> SlideHeader:
    return SlideHeader(file.info.width, file.info.height, file.frames, file.info.channels, file.dtype.name, file.mpp)


class Cohort:
    """A list of slides. It is thread-safe and picklable, and usable after a fork.

    Paths and URLs are opened again after the cache has evicted them. Any other source stays open.
    """

    def __init__(self, slides: Sequence[Any], options: dict[str, Any]) -> None:
        self._options = {"lazy_offsets": True, **options}
        resolved = resolve_sources(slides, self._options.pop("storage_options", None))
        self._names = [get_display_name(slide) or f"slide {index}" for index, slide in enumerate(resolved)]
        self._sources: list[Any] = [open_source(slide).source if is_path(slide) else slide for slide in resolved]
        # What the dataset has derived its patches from. A file that is opened again must still match.
        self._headers: list[SlideHeader | None] = [None] * len(slides)
        self._level_sizes: list[list[tuple[int, int]] | None] = [None] * len(slides)
        self._create_cache_token()

    def __len__(self) -> int:
        return len(self._sources)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_token": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._create_cache_token()

    def get_name(self, index: int) -> str:
        return self._names[index]

    def iterate_slides(self, needs_file: Callable[[int], bool]) -> Iterator[SlideHeader | ImageFile | Error]:
        """Yield each slide's open file or, in a large cohort, its header where that is faster and suffices.

        This must complete before any other thread uses the cohort.
        """
        may_defer = len(self) >= _MIN_DEFERRED_SLIDE_COUNT and self._options.get("series") is None

        def inspect_slide(index: int) -> SlideHeader | ImageFile | Error:
            source = self._sources[index]
            if may_defer and isinstance(source, str | RangeSource) and not needs_file(index):
                self._headers[index] = header = read_aperio_header(OpenedSource(source))
                if header is not None:
                    return header
            return self._open_file(index)

        step = get_io_thread_count(self._sources)
        for first_index in range(0, len(self), step):
            yield from self._map_slides(inspect_slide, range(first_index, min(first_index + step, len(self))))

    def get_files(self, indices: Iterable[int]) -> dict[int, ImageFile | Error]:
        """Return the open file of each slide, or the error that opening it raised."""
        files: dict[int, Any] = {index: self._find_open_file(index) for index in indices}
        missing = [index for index, file in files.items() if file is None]
        return files | dict(zip(missing, self._map_slides(self._open_file, missing), strict=True))

    def _map_slides(self, function: Callable[[int], Result], indices: Sequence[int]) -> list[Result]:
        return map_on_threads(function, indices, get_io_thread_count(self._sources[index] for index in indices))

    def _create_cache_token(self) -> None:
        self._token: Hashable = object()
        weakref.finalize(self, _discard_files, self._token, self._sources).atexit = False

    def _find_open_file(self, index: int) -> ImageFile | None:
        source = self._sources[index]
        if self._level_sizes[index] is None:
            return None
        return source if isinstance(source, ImageFile) else _open_files.get((self._token, source))

    def _open_file(self, index: int) -> ImageFile | Error:
        source = self._sources[index]
        try:
            if isinstance(source, str | RangeSource):
                return self._check_unchanged(
                    index, _open_files.get_or_create((self._token, source), lambda: self._open_source(index))
                )
            # The copy remains open if the user closes the original.
            file = source._copy() if isinstance(source, ImageFile) else open(source, **self._options)
        except Error as error:
            return error
        self._sources[index] = file
        return self._check_unchanged(index, file)

    def _open_source(self, index: int) -> ImageFile:
        return self._check_unchanged(index, open(self._sources[index], **self._options))

    def _check_unchanged(self, index: int, file: ImageFile) -> ImageFile:
        header = get_header(file)
        if self._headers[index] not in (None, header) or self._level_sizes[index] not in (None, file._level_sizes):
            raise IoError("the size, the levels or the type of the slide changed after the dataset was created")
        self._headers[index], self._level_sizes[index] = header, file._level_sizes
        return file
