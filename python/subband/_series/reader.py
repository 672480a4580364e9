"""`subband.read_series`: reads the DICOM slices of a series as one volume."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from subband._arrays import Array
from subband._batch import Batch
from subband._containers.dicom.instances import Instance, parse_header
from subband._containers.sources import read_ranges
from subband._decoder import Backend, Decoder
from subband._errors import ERROR_TYPES, InvalidArgumentError, emit_warnings
from subband._items import RescaleOption, Source, WindowOption
from subband._options import ItemOptions
from subband._storage.resolve import StorageOptions
from subband._tensors import PerChannel, make_destination, wrap_result

from .arrangement import Arrangement
from .discovery import FoundSeries
from .frame_table import FrameTable
from .geometry import compute_normal, get_in_plane_tolerance, is_collinear, is_evenly_spaced, make_affine
from .volume import Volume, arrange_series


class _Header:
    """The bytes before a file's pixel data. They are parsed on demand, since importing pydicom is slow."""

    def __init__(self, instance: Instance) -> None:
        (self._data,) = read_ranges(instance.source, [(0, instance.file.pixel_element_offset)])

    @functools.cached_property
    def dataset(self) -> Any:
        return parse_header(self._data)


@dataclasses.dataclass(frozen=True, slots=True)
class Series:
    """A volume and its geometry. Lengths are in millimeters, and NaN if they are unknown."""

    volume: Any
    """(slices, rows, columns), with a first axis if positions repeat, and a last one if there are several channels."""
    spacing: tuple[float, float, float]
    """The distances between slices, rows and columns. The first is NaN if the slices are unevenly spaced."""
    rescale_slope: Array
    """This and `rescale_intercept` have the axes of `volume` that precede the rows. They are NaN for a Modality LUT."""
    rescale_intercept: Array
    positions: Array
    """The patient coordinates of the first pixel of each slice."""
    sources: list[Any]
    """The file of each image of `volume`, in row-major order."""
    orientation: tuple[float, ...] | None
    """The direction cosines of a row, then of a column."""
    affine: Array | None = None
    """It maps (column, row, slice, 1) to patient coordinates (LPS). None if no matrix describes the slices."""
    _header: _Header | None = dataclasses.field(default=None, repr=False, compare=False)

    @property
    def metadata(self) -> Any:
        """The `pydicom.Dataset` of the first slice, without its pixel data."""
        return self._header and self._header.dataset


def _select_slices(arrangement: Arrangement, slices: slice | Sequence[int]) -> Arrangement:
    indices = np.arange(len(arrangement.frames)).reshape(arrangement.volume_count, -1)
    try:
        selected = indices[:, slices if isinstance(slices, slice) else np.array(list(slices))]
    except (IndexError, TypeError, ValueError):
        selected = indices[:0]
    if not selected.size or selected.ndim != 2:
        raise InvalidArgumentError(
            f"slices must select some of the {arrangement.slice_count} slices, but is {slices!r}"
        )
    return arrangement._replace(frames=arrangement.frames.select(selected.ravel()))


def _compute_geometry(
    table: FrameTable, slice_count: int, region: Sequence[int] | None
) -> tuple[float, Array, Array | None, list[str]]:
    """Return the slice spacing, the positions, the affine and warnings for the first `slice_count` frames."""
    positions = table.get_values("ImagePositionPatient")[:slice_count].copy()
    cosines, pixel_spacing = table.get_values("ImageOrientationPatient")[0], table.get_values("PixelSpacing")[0]
    if region is not None and (region[0] or region[1]):
        positions += int(region[0]) * pixel_spacing[1] * cosines[:3] + int(region[1]) * pixel_spacing[0] * cosines[3:]
    thickness = float(table.get_values("SliceThickness")[0])
    spacing = thickness if slice_count == 1 and math.isfinite(thickness) else math.nan
    normal = compute_normal(cosines)
    if normal is None or np.isnan(positions).any():
        return spacing, positions, None, []
    if slice_count == 1:
        step = normal * (spacing if spacing > 0 else 1)
    else:
        gaps = np.abs(np.diff(depths := positions @ normal))
        if not is_evenly_spaced(depths) or not gaps.min():
            return (
                spacing,
                positions,
                None,
                [f"the slices are {gaps.min():g} to {gaps.max():g} mm apart: some may be missing"],
            )
        spacing, step = float(gaps.mean()), (positions[-1] - positions[0]) / (slice_count - 1)
        if not is_collinear(positions, normal, get_in_plane_tolerance(pixel_spacing)):
            return (
                spacing,
                positions,
                None,
                ["the slices are offset irregularly within their plane: see Series.positions"],
            )
    affine = None if np.isnan(pixel_spacing).any() else make_affine(cosines, pixel_spacing, step, positions[0])
    return spacing, positions, affine, []


def _get_result_shape(arrangement: Arrangement, volume: Volume, region: Sequence[int] | None) -> tuple[int, ...]:
    _, _, width, height = volume.file._get_native().locate((None, region, 0, None, "auto", False))
    shape, row_axis = arrangement.shape, 2 if arrangement.volume_count > 1 else 1
    return *shape[:row_axis], height, width, *shape[row_axis + 2 :]


def _decode_volume(
    volume: Volume, items: list[Any], shape: tuple[int, ...], decoder: Decoder, out: Any, stream: Any, *conversion: Any
) -> tuple[Any, list[str]]:
    """Return a tensor of `shape` with the images of `items`, and warnings."""
    destination, stream_handle = make_destination(
        out, stream, decoder._cuda_index, *conversion, is_single_image=False, rank=len(shape)
    )
    if destination and out is not None:
        if tuple(destination.shape) != shape:
            raise InvalidArgumentError(f"out has the shape {tuple(destination.shape)}, expected {shape}")
        channel_count = volume.file.info.channels
        size = shape[-2:] if channel_count == 1 else shape[-3:-1]
        destination = destination._replace(shape=(len(items), *size, channel_count))
    batch = Batch(decoder._native.decode_batch(items, "nhwc", destination, stream_handle), out)
    for error in batch.errors:
        raise ERROR_TYPES[error.code](volume.add_file_name(error.index, error.message))
    tensor = batch.tensor
    (group,) = batch.groups
    warnings = [volume.add_file_name(index, text) for index, texts in enumerate(group.warnings) for text in texts]
    return wrap_result(group._native.reshape(shape)) if out is None else tensor, warnings


def read_series(
    paths: FoundSeries | Iterable[Source] | Source,
    device: object = "cpu",
    *,
    region: Sequence[int] | None = None,
    slices: slice | Sequence[int] | None = None,
    rescale: RescaleOption = False,
    window: WindowOption = None,
    backend: Backend = "auto",
    threads: int | None = None,
    limits: Mapping[str, int] | None = None,
    storage_options: StorageOptions = None,
    out: Any = None,
    stream: Any = None,
    dtype: Any = None,
    mean: PerChannel = None,
    std: PerChannel = None,
) -> Series:
    """Read a DICOM series as one volume, sorted along the slice normal. Localizers and duplicates are omitted.

    Args:
        paths: A result of `find_series`, the sources of the slices in any order, a multi-frame file, or a directory,
            zip file or DICOMDIR with one series.
        region: (x, y, width, height) within each slice.
        slices: A slice or the indices of the sorted slices to decode.
        rescale: True applies each slice's slope and intercept, or its Modality LUT.
        window: (center, width) in modality units, or True for each slice's own VOI. The result is from 0 to 1.
        backend, threads, limits, storage_options: As for `subband.open`.
        device, out, stream, dtype, mean, std: As for `ImageFile.read`. `mean` and `std` apply last.

    Returns:
        The volume with its geometry, which describes the selected region and slices.

    Raises:
        InvalidArgumentError: There is no DICOM image, or the images do not form one volume.
        UnsupportedError: The images are mosaics.
        Error: A slice cannot be read or decoded. The message names its file.
    """
    options = ItemOptions(rescale=rescale, window=window)
    options.validate()
    arrangement, inputs, warnings = arrange_series(paths, threads, limits, storage_options)
    emit_warnings(warnings, stacklevel=2)
    if slices is not None:
        arrangement = _select_slices(arrangement, slices)
    table = arrangement.frames
    volume = Volume(table, backend, threads, limits)
    shape = _get_result_shape(arrangement, volume, region)
    slice_spacing, positions, affine, geometry_warnings = _compute_geometry(table, arrangement.slice_count, region)
    items = volume.make_items(range(len(table)), region, options)
    tensor, warnings = _decode_volume(
        volume, items, shape, volume.file._get_decoder(device), out, stream, dtype, mean, std
    )
    emit_warnings([*geometry_warnings, *warnings], stacklevel=2)

    slopes, intercepts = (
        values.reshape(shape[: 2 if arrangement.volume_count > 1 else 1]) for values in volume.get_linear_rescale()
    )
    row_spacing, column_spacing = table.get_values("PixelSpacing")[0].tolist()
    cosines = table.get_values("ImageOrientationPatient")[0]
    return Series(
        tensor,
        (slice_spacing, row_spacing, column_spacing),
        slopes,
        intercepts,
        positions,
        [inputs.sources[table.instances[index].index] for index in table.instance_indices.tolist()],
        None if np.isnan(cosines).any() else tuple(cosines.tolist()),
        affine,
        _Header(table.get_instance(0)),
    )
