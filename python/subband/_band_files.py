"""Finds the file of each band in a satellite product, such as a Sentinel-2 SAFE directory or its zip file."""

import re
from collections.abc import Sequence

from ._containers.listing import list_files
from ._containers.sources import OpenedSource
from ._errors import InvalidArgumentError

# Examples: T32TNM_20240101T102329_B8A_20m.jp2, R20m/SCL.jp2, B04.tif and LC09_..._SR_B4.TIF. The masks of a band, such
# as MSK_DETFOO_B04.jp2, and macOS's "._" files do not match.
_BAND_FILE = re.compile(
    r"(?:.*/)?(?!\.|MSK_|[^/]*_MSK_)(?:[^/]*_)?(?P<band>B\d\d?|B8A|AOT|SCL|TCI|WVP)(?:_\d+m)?\.(?:jp2|jph|tiff?)",
    re.IGNORECASE,
)
_QUALITY_DIRECTORY = re.compile(r"(^|/)(QI_DATA|qi)/")
# The last one in a path counts, since a Level-2A product has each band at several resolutions.
_RESOLUTION = re.compile(r".*(?:_|\bR)(\d{1,3})m[./]")


def _normalize_band_name(name: str) -> str:
    """Return a key that is equal for "B2" and "b02", and that sorts B8A between B08 and B09."""
    return re.sub(r"^B(\dA?)$", r"B0\1", name.upper())


def _get_resolution(path: str) -> int:
    match = _RESOLUTION.match(path)
    return int(match[1]) if match else 0


def find_band_files(product: OpenedSource, bands: Sequence[str] | None) -> list[tuple[str, OpenedSource]]:
    """Return the name and the finest file of each of `bands`, or with None of each spectral band."""
    files: dict[str, list[tuple[int, str, str, OpenedSource]]] = {}
    for path, source in list_files(product, recursive=True):
        if (match := _BAND_FILE.fullmatch(path)) and not _QUALITY_DIRECTORY.search(path):
            entry = _get_resolution(path), path, match["band"].upper(), source
            files.setdefault(_normalize_band_name(match["band"]), []).append(entry)
    if bands is None:
        bands = sorted(key for key in files if key.startswith("B"))
    if not bands:
        raise InvalidArgumentError("the directory or zip file has no file that is named like a band, such as *_B04.jp2")
    selected = []
    for band in bands:
        candidates = sorted(files.get(_normalize_band_name(band), ()), key=lambda entry: entry[:2])
        if not candidates:
            names = ", ".join(files[key][0][2] for key in sorted(files)) or "none"
            raise InvalidArgumentError(f"the product has no band {band!r}; its bands are: {names}")
        (resolution, path, name, source), *others = candidates
        if others and others[0][0] == resolution:
            raise InvalidArgumentError(
                f"band {name} is both {path!r} and {others[0][1]!r}: pass the directory of one granule, or the files"
            )
        selected.append((name, source))
    return selected
