"""Where the compressed stream of a TIFF tile ends. The decoders ignore or reject further bytes without saying so."""

import numpy as np

from subband._transcode.recoder import NotConvertibleError

_LZW, _LZMA, _ZSTANDARD = 5, 34925, (34926, 50000)

_LZW_CLEAR = 256
# The width of each code after a ClearCode (TIFF 6.0, section 13). libtiff lets the table overrun by 1024 entries.
_LZW_WIDTHS = np.repeat([9, 10, 11, 12], [254, 512, 1024, 3074])
# For each of the 8 bit offsets at which those codes can start: each code's last bit, the byte that holds that bit, and
# the mask and value that match ClearCode or EndOfInformation (257) in the 4 bytes that end with that byte.
_LZW_LAST_BITS = np.cumsum(_LZW_WIDTHS) + np.arange(-1, 7)[:, None]
_LZW_LAST_BYTES = _LZW_LAST_BITS >> 3
_LZW_MASKS, _LZW_CONTROL_CODES = (
    (value << (~_LZW_LAST_BITS & 7)).astype(">u4").view(np.uint32) for value in ((1 << _LZW_WIDTHS) - 2, _LZW_CLEAR)
)
# Bounds the time for a stream that consists of ClearCodes.
_MIN_BYTES_PER_CLEAR_CODE = 64


def _find_lzw_end(data: bytes, tile_bytes: int) -> int:
    if data[:1] == b"\0":
        raise NotConvertibleError("its tiles have old-style LZW, with the least significant bit first")
    padded = b"".join((bytes(3), data, bytes(int(_LZW_LAST_BYTES.max()) + 4)))
    # Element i holds the 4 bytes that end with byte i of `data`.
    windows = np.ndarray(len(padded) - 3, np.uint32, padded, strides=(1,)).copy()
    bit_offset = 0
    for _ in range(16 + tile_bytes // _MIN_BYTES_PER_CLEAR_CODE):
        start, phase = divmod(bit_offset, 8)
        masked_codes = windows[start:].take(_LZW_LAST_BYTES[phase]) & _LZW_MASKS[phase]
        is_control_code = masked_codes == _LZW_CONTROL_CODES[phase]
        if not is_control_code[index := is_control_code.argmax()]:  # Some writers omit EndOfInformation.
            return len(data)
        last_bit = 8 * start + int(_LZW_LAST_BITS[phase, index])
        if padded[3 + (last_bit >> 3)] >> (~last_bit & 7) & 1:
            return (last_bit >> 3) + 1
        bit_offset = last_bit + 1
    raise NotConvertibleError(f"an LZW tile of {tile_bytes} bytes has too many ClearCodes")


def _find_zstandard_end(data: bytes) -> int:
    """Return the offset after the first Zstandard frame (RFC 8878 3.1.1)."""
    descriptor = int.from_bytes(data[4:5], "little")
    is_single_segment = descriptor >> 5 & 1
    offset = 6 - is_single_segment + (0, 1, 2, 4)[descriptor & 3] + (is_single_segment, 2, 4, 8)[descriptor >> 6]
    while offset < len(data):
        header = int.from_bytes(data[offset : offset + 3], "little")
        is_run_length = header >> 1 & 3 == 1
        offset += 3 + (1 if is_run_length else header >> 3)
        if header & 1:
            return offset + (descriptor & 4)  # The flag's value equals the size of the checksum.
    return len(data)


def split_trailer(data: bytes, compression: int, tile_bytes: int) -> tuple[bytes, bytes]:
    """Return the LZW, LZMA or Zstandard stream and the bytes after it. Other compressions have an empty trailer."""
    end = len(data)
    if compression == _LZW:
        end = _find_lzw_end(data, tile_bytes)
    elif compression in _ZSTANDARD:
        end = _find_zstandard_end(data)
    elif compression == _LZMA and (footer_offset := data.rfind(b"YZ")) >= 0:
        end = footer_offset + 2
    return data[:end], data[end:]
