"""`WSIReader`: MONAI's whole-slide reader on subband's decoders."""

from typing import Any

from monai.data.wsi_reader import BaseWSIReader, OpenSlideWSIReader

from subband.openslide import OpenSlide


class WSIReader(OpenSlideWSIReader):  # type: ignore[misc]
    """Reads slides as MONAI's "openslide" backend does, and takes the same arguments.

    Pass the class or an instance as the `reader` of `LoadImage`, `PatchWSIDataset` or `WSISlidingWindowSplitter`.
    """

    backend = "subband"

    def __init__(self, **options: Any) -> None:
        # The constructor of OpenSlideWSIReader only checks that openslide-python is installed.
        BaseWSIReader.__init__(self, **options)

    def verify_suffix(self, filename: Any) -> bool:
        """Return whether all the files are slides. They are recognized by their content."""
        return all(map(OpenSlide.detect_format, filename if isinstance(filename, list | tuple) else [filename]))

    def read(self, data: Any, **options: Any) -> OpenSlide | list[OpenSlide]:
        """Open one slide, or each of a list."""
        filenames = data if isinstance(data, list | tuple) else [data]
        slides = [OpenSlide(filename, **self.kwargs | options) for filename in filenames]
        return slides[0] if len(slides) == 1 else slides
