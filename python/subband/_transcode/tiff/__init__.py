"""Rewrites a TIFF file with transcoded tiles."""
