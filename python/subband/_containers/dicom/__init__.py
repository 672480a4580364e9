"""Reads the frame index of DICOM files with pydicom."""
