"""Selecting the rewriter for a container file. pydicom and tifffile are imported only for files that need them."""

from typing import BinaryIO

from subband import _core
from subband._containers.libraries import import_optional_package

from .recoder import OutputOptions, Recoder, Rewriter


def make_container_rewriter(
    source: BinaryIO, output: BinaryIO, options: OutputOptions, recoder: Recoder
) -> Rewriter | None:
    """Return None if `source` is neither DICOM nor TIFF."""
    source.seek(0)
    signature = source.read(_core.SIGNATURE_BYTES)
    source.seek(0)
    if _core.is_dicom(signature):
        import_optional_package("pydicom.pixels", "dicom")
        from .dicom.rewriter import DicomRewriter

        return DicomRewriter(source, output, options, recoder)
    if _core.is_tiff(signature):
        import_optional_package("tifffile", "tiff")
        from .tiff.rewriter import TiffRewriter

        return TiffRewriter(source, output, options, recoder)
    return None


def check_existing_copy(
    source: BinaryIO, output: BinaryIO, compare_samples: bool, options: OutputOptions, recoder: Recoder
) -> float | None:
    """Verify the output of an earlier run against the DICOM or TIFF file `source`, as `Rewriter.verify` does."""
    rewriter = make_container_rewriter(source, output, options, recoder)
    assert rewriter is not None
    return rewriter.verify(output, compare_samples)
