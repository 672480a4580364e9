"""`subband.info` and `Info`: the parsed headers of an image."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from uuid import UUID

import numpy as np

from . import _core
from ._errors import Error, emit_warnings
from ._items import Source
from ._storage.resolve import StorageOptions


class Component(NamedTuple):
    """One codestream component. `subsampling` is (horizontal, vertical): XRsiz and YRsiz in T.800."""

    width: int
    height: int
    bits: int
    signed: bool
    subsampling: tuple[int, int]


class Channel(NamedTuple):
    """One channel of the decoded image: a component, or a column of its palette."""

    bits: int
    signed: bool
    alpha: Literal["straight", "premultiplied"] | None


class XmlBox(NamedTuple):
    """The content of an XML box, such as GMLJP2, with the label of the nearest enclosing association box."""

    label: str
    text: bytes


class UuidBox(NamedTuple):
    """The content of a UUID box, such as GeoJP2, XMP or EXIF."""

    id: UUID
    data: bytes


@dataclass(frozen=True, slots=True)
class Info:
    """The headers of an image. `width`, `height`, `channels` and `dtype` describe a decode with default options."""

    format: str
    """One of "j2k", "jp2", "jph", "jxr", "jpeg" and, in a container, "raw" or a library's codec, like "lzw"."""
    coder: Literal["ht", "classic", "mixed", "jxr", "jpeg", "raw"]
    width: int
    height: int
    channels: int
    dtype: np.dtype[Any]
    components: tuple[Component, ...]
    channel_info: tuple[Channel, ...]
    origin: tuple[int, int]
    """The position (x, y) of the top left pixel on the reference grid."""
    tile_width: int
    tile_height: int
    tiles: int
    levels: int
    """The number of DWT decomposition levels in the main header, which is the maximum `reduce`."""
    layers: int
    reversible: bool
    """Whether the transforms are reversible, which lossless coding requires."""
    color: Literal["unknown", "gray", "rgb", "ycbcr", "cmyk", "lab"]
    """The color space of the stored samples."""
    lab_axes: tuple[tuple[float, float], ...]
    """For CIELab, (range, offset) of each channel: a sample of n bits is range * (sample - offset) / (2**n - 1)."""
    has_palette: bool
    orientation: int
    """The display orientation, from 1 (as stored) to 8 as in TIFF and EXIF. Decoding does not apply it."""
    capture_resolution: tuple[float, float] | None
    """Horizontal and vertical pixels per meter, as is `display_resolution`."""
    display_resolution: tuple[float, float] | None
    icc: bytes | None = field(repr=False)
    xml: tuple[XmlBox, ...] = field(repr=False)
    uuids: tuple[UuidBox, ...] = field(repr=False)
    frames: int = 1
    """The number of equally sized images in a container. `decode` stacks several along a leading axis."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one frame, decoded with default options."""
        return (self.height, self.width) if self.channels == 1 else (self.height, self.width, self.channels)


def compute_reduced_size(origin: int, size: int, reduce: int) -> int:
    """Return ceil((origin + size) / 2**reduce) - ceil(origin / 2**reduce), as in T.800 B.5."""
    return (-origin >> reduce) - (-(origin + size) >> reduce)


def make_info(fields: dict[str, Any]) -> Info:
    """Convert the dictionary that `_core` returns. This modifies `fields`."""
    fields["dtype"] = np.dtype(fields["dtype"])
    fields["components"] = tuple(map(Component._make, fields["components"]))
    fields["channel_info"] = tuple(map(Channel._make, fields["channel_info"]))
    fields["lab_axes"] = tuple(fields["lab_axes"])
    fields["xml"] = tuple(map(XmlBox._make, fields["xml"]))
    fields["uuids"] = tuple(UuidBox(UUID(bytes=uuid_bytes), data) for uuid_bytes, data in fields["uuids"])
    return Info(**fields)


def info(source: Source, *, limits: Mapping[str, int] | None = None, storage_options: StorageOptions = None) -> Info:
    """Parse the headers of an image, or of a DICOM, TIFF or CZI file, without decoding it.

    Args:
        source, storage_options: As for `subband.decode`. Only the required byte ranges of a seekable file are read.
        limits: As for `Decoder`.

    Returns:
        The dimensions, coding parameters and metadata.

    Raises:
        Error: As for `subband.decode`.
    """
    if not _core.find_containers((source,), 1, True):
        try:
            return make_info(_core.info(source, limits))
        except Error:
            if not _core.find_containers((source,), 1, False):
                raise
    from ._resolve import read_info

    header, warnings = read_info(source, limits, storage_options)
    emit_warnings(list(warnings), stacklevel=2)
    return header
