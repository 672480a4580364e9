"""The implementation of `subband.torch`."""
