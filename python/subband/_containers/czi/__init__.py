"""Reads the subblock index of CZI files with czifile."""
