"""Opens an Aperio slide with tifffile, but loads its large tile arrays with NumPy.

tifffile unpacks TileOffsets and TileByteCounts into tuples while it parses a page, which is most of the time that
opening a large slide takes. It has no option to defer that, so it is shown shorter arrays, which are then replaced.
"""

import contextlib
import io
from typing import IO, Any

import numpy as np

from subband._arrays import Array
from subband._containers.libraries import import_optional_package

from .aperio_header import INTEGER_TYPES, TiffPages, parse_header

_ARRAY_ATTRIBUTES = {324: "dataoffsets", 325: "databytecounts"}
_SHOWN_COUNT = 256
# Below this number of tiles, the tuples cost less than the second parse of the directories.
_MIN_TILE_COUNT = 2048


class _PatchedFile(io.RawIOBase):
    """`file` with the bytes of `patches` at their offsets."""

    name = "source"

    def __init__(self, file: IO[bytes], patches: dict[int, bytes]) -> None:
        self._file, self.patches = file, patches

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def read(self, size: int | None = -1) -> bytes:
        start, data = self._file.tell(), self._file.read(-1 if size is None else size)
        for offset, patch in self.patches.items():
            if 0 <= (index := offset - start) <= len(data) - len(patch):
                data = data[:index] + patch + data[index + len(patch) :]
        return data


def _find_large_arrays(file: IO[bytes], pages: TiffPages) -> dict[tuple[int, int], Array]:
    """Return the arrays by (page index, tag code)."""
    arrays = {}
    for index, page in enumerate(pages.pages):
        if all(code in page and page[code][1] >= _MIN_TILE_COUNT for code in _ARRAY_ATTRIBUTES):
            for code in _ARRAY_ATTRIBUTES:
                data_type, count, field = page[code]
                file.seek(int.from_bytes(field, "little"))
                size = INTEGER_TYPES[data_type]
                arrays[index, code] = np.frombuffer(file.read(count * size), f"<u{size}", count)
    return arrays


def open_large_aperio_tiff(file: IO[bytes]) -> Any:
    """Return a `tifffile.TiffFile`, or None unless `file` is a regular Aperio slide with large arrays."""
    arrays = {}
    with contextlib.suppress(OverflowError, KeyError, ValueError):
        file.seek(0)
        pages = TiffPages(file)
        if parse_header(pages):
            arrays = _find_large_arrays(file, pages)
    file.seek(0)
    if not arrays:
        return None
    patches = {pages.count_offsets[key]: _SHOWN_COUNT.to_bytes(4, "little") for key in arrays}
    tiff = import_optional_package("tifffile", "tiff").TiffFile(patched_file := _PatchedFile(file, patches))
    tiff.pages.cache = True
    for (index, code), array in arrays.items():
        tag = tiff.pages[index].tags[code]
        tag.value, tag.count = array, len(array)
        setattr(tiff.pages[index], _ARRAY_ATTRIBUTES[code], array)
    patched_file.patches = {}
    return tiff
