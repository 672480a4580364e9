"""Reads the tile index of TIFF and SVS files with tifffile."""
