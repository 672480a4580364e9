"""File-to-file transcoding of DICOM files, TIFF files and standalone images."""
