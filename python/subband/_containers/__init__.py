"""Demultiplexes TIFF, DICOM and CZI files into a `TileMap`, from which the extension module decodes regions."""
