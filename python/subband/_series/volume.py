"""Opens a series as one tiled image, whose frames are the items of a decode batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from subband._arrays import Array
from subband._containers.dicom.instances import Instance, NotAnImage
from subband._containers.dicom.stacks import make_stack
from subband._decoder import Backend
from subband._errors import Error, InvalidArgumentError, InvalidDataError, add_source_name
from subband._options import ItemOptions
from subband._storage.resolve import StorageOptions
from subband._tiled_file import TiledImageFile

from .arrangement import Arrangement, Conflict, arrange_frames, find_auxiliary_frames
from .discovery import FoundSeries, check_concatenations
from .frame_table import FrameTable, make_frame_table, remove_duplicates
from .inputs import Inputs, is_single_source, list_inputs, open_inputs, scan_inputs


def _scan_images(
    inputs: Inputs, threads: int | None, limits: Mapping[str, int] | None
) -> tuple[list[Instance], list[str]]:
    """Return the images among `inputs`, and warnings. Raise the first error."""
    _, results, warnings = scan_inputs(inputs, threads, limits, finds_frames=True)
    instances = []
    for index, result in enumerate(results):
        if isinstance(result, Instance):
            instances.append(result)
            if result.warnings:
                warnings += [f"{inputs.get_name(index)}: {warning}" for warning in result.warnings]
        elif isinstance(result, Error):
            raise type(result)(f"{inputs.get_name(index)}: {result}")
        elif result is NotAnImage.NOT_DICOM and inputs.relative_names is None:
            raise InvalidDataError(f"{inputs.get_name(index)}: the file is not DICOM")
    return instances, warnings


def _select_found_frames(table: FrameTable, frames: list[list[int]]) -> FrameTable:
    selections = [set(frames[instance.index]) for instance in table.instances]
    pairs = zip(table.instance_indices.tolist(), table.frame_indices.tolist(), strict=True)
    return table.select(np.array([frame in selections[index] for index, frame in pairs]))


def arrange_series(
    paths: Any, threads: int | None, limits: Mapping[str, int] | None, storage_options: StorageOptions
) -> tuple[Arrangement, Inputs, list[str]]:
    """Scan and order the first argument of `read_series`. Also return its files, and warnings."""
    found = paths if isinstance(paths, FoundSeries) else None
    if found and found.error:
        raise type(found.error)(*found.error.args)
    if is_single_source(paths):
        inputs = list_inputs(paths, storage_options, is_recursive=False)
    else:
        inputs = open_inputs(found.sources if found else paths, storage_options)
    instances, warnings = _scan_images(inputs, threads, limits)
    if not instances and inputs.relative_names is not None:
        inputs = list_inputs(paths, storage_options, is_recursive=True)
        instances, warnings = _scan_images(inputs, threads, limits)
    if not instances:
        raise InvalidArgumentError(f"paths contains no DICOM image among its {len(inputs.sources)} files")

    if not found:
        instances = remove_duplicates(instances)
    # A list of files may select parts of a concatenation on purpose.
    if inputs.relative_names is not None:
        check_concatenations(instances)
    table = make_frame_table(instances, inputs.get_name)
    if found and found.frames:
        table = _select_found_frames(table, found.frames)
        if not len(table):
            raise InvalidDataError(f"{inputs.get_name(0)}: the file has changed since find_series read it")
    elif (is_auxiliary := find_auxiliary_frames(table)).any() and not is_auxiliary.all():
        table = table.select(~is_auxiliary)
    if isinstance(arrangement := arrange_frames(table), Conflict):
        raise arrangement.error
    return arrangement, inputs, warnings


class Volume:
    """The frames of a `FrameTable`, ready to decode. It retains neither the table nor the scan."""

    def __init__(
        self, table: FrameTable, backend: Backend, threads: int | None, limits: Mapping[str, int] | None
    ) -> None:
        used_indices, instance_indices = np.unique(table.instance_indices, return_inverse=True)
        instances = [table.instances[index] for index in used_indices.tolist()]
        frame_counts = np.array([instance.frame_count for instance in instances])
        tile_map, sources = make_stack(instances)
        assert tile_map.value_transforms is not None
        self.file = TiledImageFile(tile_map._replace(cache_bytes=0), sources, backend, threads, limits)
        self._transforms = tile_map.value_transforms
        self._frames: list[int] = (
            (np.cumsum(frame_counts) - frame_counts)[instance_indices] + table.frame_indices
        ).tolist()
        self._file_indices = np.array([instance.index for instance in instances])[instance_indices]
        self._get_file_name = table.get_file_name

    def get_linear_rescale(self) -> tuple[Array, Array]:
        slopes, intercepts = self._transforms.get_linear_rescale()
        return slopes[self._frames], intercepts[self._frames]

    def make_items(self, indices: Sequence[int], region: Sequence[int] | None, options: ItemOptions) -> list[Any]:
        """Return the batch item of each row of the table in `indices`."""
        items: list[Any] = []
        try:
            # After an error, `items` has those that preceded it.
            items.extend(self.file._iterate_frame_items([self._frames[index] for index in indices], region, options))
        except Error as error:
            raise type(error)(self.add_file_name(indices[len(items)], str(error))) from None
        return items

    def add_file_name(self, index: int, message: str) -> str:
        """Return the message of an `ItemError` or a warning, such that it names the file of row `index`."""
        return add_source_name(self._get_file_name(int(self._file_indices[index])), message)
