"""The input types of the decoder."""

import mmap
import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from ._storage.redaction import redact_url
from ._storage.resolve import is_url


class BinaryFile(Protocol):
    def read(self) -> bytes: ...


# An opened `ImageFile` is a source too, and matches `BinaryFile`.
Source: TypeAlias = (
    bytes | bytearray | memoryview | mmap.mmap | np.ndarray[Any, Any] | str | os.PathLike[str] | BinaryFile
)
Color: TypeAlias = Literal["auto", "stored", "ycbcr", "rgb"]
Tables: TypeAlias = bytes | bytearray | memoryview | None
Size: TypeAlias = int | Sequence[int] | None
Resample: TypeAlias = Literal["nearest", "box", "bilinear", "bicubic", "lanczos"]
WindowFunction: TypeAlias = Literal["linear", "linear_exact", "sigmoid"]


class Rect(NamedTuple):
    """A rectangle of pixels."""

    x: int
    y: int
    width: int
    height: int


class LookupTable(NamedTuple):
    """A Modality LUT or VOI LUT. Inputs beyond either end map to the entry at that end.

    Attributes:
        first_input: The input that maps to the first entry.
        entries: A 1-D `uint16` array of 1 to 65,536 entries.
        bits: The bit depth of the entries. A VOI LUT's entries are divided by `2**bits - 1`.
    """

    first_input: int
    entries: np.ndarray[Any, np.dtype[np.uint16]]
    bits: int = 16


class Rescale(NamedTuple):
    """Maps stored samples to modality values: `sample * slope + intercept`, or the entry of `table` if it is set."""

    slope: float = 1.0
    intercept: float = 0.0
    table: LookupTable | None = None


class Window(NamedTuple):
    """Maps values to the range 0 to 1 (DICOM PS3.3 C.11.2).

    Attributes:
        center, width, function: Window Center, Window Width and VOI LUT Function.
        is_inverted: Whether the result is subtracted from 1, as MONOCHROME1 requires.
        table: A VOI LUT, which replaces `center`, `width` and `function`.
    """

    center: float = 0.0
    width: float = 0.0
    function: WindowFunction = "linear"
    is_inverted: bool = False
    table: LookupTable | None = None


RescaleOption: TypeAlias = bool | Rescale | None
WindowOption: TypeAlias = bool | Window | Sequence[float] | None


class Item(NamedTuple):
    """A source with its own decode options, for use in a batch. `subband.decode` documents the fields.

    Where `size`, `resample`, `srgb`, `rescale` or `window` is None, the argument of the call applies.
    """

    # `_core` reads these fields by position.
    source: Source
    region: Sequence[int] | None = None
    reduce: int = 0
    layers: int | None = None
    color: Color = "auto"
    partial: bool = False
    tables: Tables = None
    size: Size = None
    resample: Resample | None = None
    srgb: bool | None = None
    rescale: RescaleOption = None
    window: WindowOption = None
    frame: int | None = None

    def __repr__(self) -> str:
        shown = self._replace(source=redact_url(self.source)) if is_url(self.source) else self
        return f"Item({', '.join(f'{name}={value!r}' for name, value in shown._asdict().items())})"
