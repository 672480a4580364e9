"""The exceptions, under the module name by which many clients of openslide-python catch them."""

from ._abstract import OpenSlideError, OpenSlideUnsupportedFormatError, OpenSlideVersionError

__all__ = ["OpenSlideError", "OpenSlideUnsupportedFormatError", "OpenSlideVersionError"]
