"""Rewrites a DICOM file with transcoded frames."""
