"""URLs and zip members as sources that are read by byte ranges."""
