"""Readers for MONAI. `import subband` does not import this package."""

from ._image_reader import ImageReader
from ._wsi_reader import WSIReader

__all__ = ["ImageReader", "WSIReader"]
