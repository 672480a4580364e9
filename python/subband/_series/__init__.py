"""DICOM series as volumes: `subband.find_series` and `subband.read_series`."""
