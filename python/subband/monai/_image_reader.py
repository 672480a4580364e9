"""`ImageReader`: DICOM series and plain images for MONAI's `LoadImage`."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from monai.data import image_reader
from monai.utils import MetaKeys, SpaceKeys, ensure_tuple

import subband
from subband import _core
from subband._arrays import Array
from subband._containers.listing import is_directory, is_zip
from subband._containers.sources import open_source, read_signature
from subband._errors import InvalidArgumentError
from subband._items import RescaleOption
from subband._series.geometry import make_affine
from subband._series.reader import Series
from subband._storage.resolve import get_display_name

_PLAIN_SUFFIXES = (".j2c", ".j2k", ".jhc", ".jp2", ".jpeg", ".jpg", ".jph", ".jxr")
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


class ImageReader(image_reader.ImageReader):  # type: ignore[misc]
    """Reads a DICOM file, directory, zip file or DICOMDIR, or a JPEG 2000, JPEG or JPEG XR image.

    As with MONAI's `ITKReader`, the axes are (column, row, slice), and the affine maps them to RAS coordinates. Color
    channels and repeated volumes are the last axis. A plain image has no slice axis.

    Args:
        rescale: Whether DICOM samples become modality values.
        series_uid: Selects the largest volume with this Series Instance UID from a directory tree.
        affine_lps_to_ras: False keeps DICOM's LPS coordinates.
        allow_uneven_spacing: Use the mean step between unevenly spaced slices. By default they are an error, since no
            affine describes them.
        options: Further keyword arguments of `subband.read_series`, such as `window` or `threads`.
    """

    def __init__(
        self,
        rescale: RescaleOption = True,
        series_uid: str | None = None,
        affine_lps_to_ras: bool = True,
        allow_uneven_spacing: bool = False,
        **options: Any,
    ) -> None:
        super().__init__()
        self._series_uid, self._converts_to_ras = series_uid, affine_lps_to_ras
        self._allows_uneven_spacing, self._options = allow_uneven_spacing, {"rescale": rescale, **options}

    def verify_suffix(self, filename: Sequence[str | os.PathLike[str]] | str | os.PathLike[str]) -> bool:
        """Return whether this reader takes all of `filename`. DICOM is recognized by its contents."""
        return all(
            self._is_dicom(path) or str(path).lower().endswith(_PLAIN_SUFFIXES) for path in ensure_tuple(filename)
        )

    def read(self, data: Sequence[str | os.PathLike[str]] | str | os.PathLike[str], **options: Any) -> list[Any]:
        """Return a handle for `get_data`, which decodes. Several paths become channels.

        `LoadImage` tries its other readers if this method raises. That suits other formats, but would turn a series
        that `read_series` rejects into a misleading volume.
        """
        if not self.verify_suffix(data):
            raise InvalidArgumentError("data is not DICOM, JPEG 2000, JPEG or JPEG XR")
        return [(path, self._options | options) for path in ensure_tuple(data)]

    def get_data(self, img: list[Any]) -> tuple[Array, dict[str, Any]]:
        """Return the samples and the metadata of the result of `read`."""
        arrays, metadata = [], dict[str, Any]()
        for path, options in img:
            array, affine, has_channels = self._load_image(path, options)
            affine = _LPS_TO_RAS @ affine if self._converts_to_ras and self._is_dicom(path) else affine
            spatial_shape = np.array(array.shape[:-1] if has_channels else array.shape)
            arrays.append(array)
            image_metadata = {
                "spacing": np.linalg.norm(affine[:3, : len(spatial_shape)], axis=0),
                MetaKeys.AFFINE: affine,
                MetaKeys.ORIGINAL_AFFINE: affine.copy(),
                MetaKeys.SPACE: SpaceKeys.RAS if self._converts_to_ras else SpaceKeys.LPS,
                MetaKeys.SPATIAL_SHAPE: spatial_shape,
                MetaKeys.ORIGINAL_CHANNEL_DIM: -1 if has_channels else float("nan"),
            }
            image_reader._copy_compatible_dict(image_metadata, metadata)
        return image_reader._stack_images(arrays, metadata), metadata

    def _is_dicom(self, path: Any) -> bool:
        opened = open_source(path, self._options.get("storage_options"))
        return is_directory(opened) or _core.is_dicom(read_signature(opened)) or is_zip(opened)

    def _load_image(self, path: Any, options: dict[str, Any]) -> tuple[Array, Array, bool]:
        """Return the samples in MONAI's axis order, the affine, and whether the last axis has channels."""
        if not self._is_dicom(path):
            image = subband.decode(open_source(path, options.get("storage_options")).source)
            return image.swapaxes(0, 1), np.eye(4), image.ndim == 3
        series = subband.read_series(self._find_series(path, options), **options)
        volume, leading_rank = series.volume, series.rescale_slope.ndim
        # The axes are (volume, slice, row, column, channel).
        volume = volume.reshape(
            -1, *volume.shape[leading_rank - 1 : leading_rank + 2], *volume.shape[leading_rank + 2 :] or (1,)
        )
        array = volume.transpose(3, 2, 1, 0, 4).reshape(*volume.shape[3:0:-1], -1)
        has_channels = array.shape[3] > 1
        return array if has_channels else array[..., 0], self._get_affine(series, path), has_channels

    def _find_series(self, path: Any, options: dict[str, Any]) -> Any:
        if self._series_uid is None:
            return path
        found = subband.find_series(path, storage_options=options.get("storage_options"))
        for series in found:
            if series.uid == self._series_uid:
                return series
        raise InvalidArgumentError(f"{get_display_name(path)} has no series with series_uid={self._series_uid!r}")

    def _get_affine(self, series: Series, path: Any) -> Array:
        if series.affine is not None:
            return series.affine
        slice_spacing, row_spacing, column_spacing = np.nan_to_num(series.spacing, nan=1)
        positions = series.positions
        if series.orientation is None or np.isnan(positions).any():
            return np.diag([column_spacing, row_spacing, slice_spacing, 1])
        if not self._allows_uneven_spacing and np.isfinite(series.spacing[1:]).all():
            raise InvalidArgumentError(
                f"{get_display_name(path)}: no affine describes the positions of the slices: "
                "pass allow_uneven_spacing=True to use their mean step"
            )
        cosines = np.array(series.orientation)
        step = (
            (positions[-1] - positions[0]) / (len(positions) - 1)
            if len(positions) > 1
            else np.cross(cosines[:3], cosines[3:])
        )
        return make_affine(cosines, np.array([row_spacing, column_spacing]), step, positions[0])
