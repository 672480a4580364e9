"""JPEG test streams from libjpeg-turbo through Pillow, and from a minimal encoder for what Pillow cannot write."""

import io
import struct

import numpy as np
from PIL import Image


def encode_jpeg(image, **options):
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", **options)
    return file.getvalue()


def decode_with_pillow(stream, reduce=0, mode=None):
    image = Image.open(io.BytesIO(stream))
    if mode:
        image.draft(mode, None)
    if reduce:
        # `draft` cannot request a reduction that leaves less than one full pixel, so configure the decoder directly.
        image._size = tuple(-(-side >> reduce) for side in image.size)
        image.tile = [image.tile[0]._replace(extents=(0, 0, *image.size))]
        image.decoderconfig = (1 << reduce, 0)
    return np.asarray(image)


def make_segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + bytes(body)


def split_tables(stream):
    """Returns the abbreviated stream and the tables-only stream, as TIFF stores them."""
    offset, tables, rest = 2, b"", b""
    while stream[offset + 1] != 0xDA:
        segment = stream[offset : offset + 2 + int.from_bytes(stream[offset + 2 : offset + 4], "big")]
        tables, rest = (tables + segment, rest) if segment[1] in (0xDB, 0xC4) else (tables, rest + segment)
        offset += len(segment)
    return b"\xff\xd8" + rest + stream[offset:], b"\xff\xd8" + tables + b"\xff\xd9"


def make_random_jpeg(width, height, factors, seed=0, max_magnitude=12, max_step=12, counts=(0, 1, 9, 63)):
    """Returns a JPEG of random DCT coefficients with any sampling `factors`, and one scan per component."""
    random = np.random.default_rng(seed)
    max_x_factor, max_y_factor = np.max(factors, axis=0)
    frame = struct.pack(">BHHB", 8, height, width, len(factors))
    frame += b"".join(bytes([c + 1, x << 4 | y, 0]) for c, (x, y) in enumerate(factors))
    # Each Huffman code is its symbol as a 4-bit integer: the size category of the next value, with a zero run length.
    codes = bytes([0, 0, 0, 12, *[0] * 12, *range(12)])
    stream = (
        b"\xff\xd8"
        + make_segment(0xDB, [0, *random.integers(1, max_step + 1, 64).tolist()])
        + make_segment(0xC0, frame)
    )
    stream += make_segment(0xC4, b"\x00" + codes) + make_segment(0xC4, b"\x10" + codes)

    def encode_value(value):
        size = abs(value).bit_length()
        return f"{size:04b}" + (f"{value if value > 0 else value + 2**size - 1:0{size}b}" if size else "")

    for c, (x, y) in enumerate(factors):
        bits, previous_dc = "", 0
        for _ in range(-(-width * x // (8 * max_x_factor)) * -(-height * y // (8 * max_y_factor))):
            dc, count = int(random.integers(-8 * max_magnitude, 8 * max_magnitude)), int(random.choice(counts))
            dc = max(min(dc, 1023), -1023)
            ac = (random.integers(1, max_magnitude + 1, count) * random.choice([-1, 1], count)).tolist()
            bits += "".join(map(encode_value, [dc - previous_dc, *ac, *[0] * (count < 63)]))
            previous_dc = dc
        bits += "1" * (-len(bits) % 8)
        stream += make_segment(0xDA, [1, c + 1, 0, 0, 63, 0])
        stream += int(bits, 2).to_bytes(len(bits) // 8, "big").replace(b"\xff", b"\xff\x00")
    return stream + b"\xff\xd9"


def upsample_plane(plane, step_x, step_y, height, width):
    """Upsamples a component to the image size exactly as libjpeg-turbo does."""
    plane = plane.astype(int)

    def upsample_rows(values):
        padded = np.pad(values, [(1, 1), (0, 0)], "edge")
        return np.stack([3 * values + padded[:-2], 3 * values + padded[2:]], 1).reshape(-1, values.shape[1])

    if (step_x, step_y) == (1, 2):
        result = (upsample_rows(plane) + 1 + np.arange(2 * len(plane))[:, None] % 2) >> 2
    elif (step_x, step_y) == (2, 1) and plane.shape[1] > 2:
        result = (upsample_rows(plane.T).T + 1 + np.arange(2 * plane.shape[1]) % 2) >> 2
    elif (step_x, step_y) == (2, 2) and plane.shape[1] > 2:
        result = (upsample_rows(upsample_rows(plane).T).T + 8 - np.arange(2 * plane.shape[1]) % 2) >> 4
    else:
        result = plane.repeat(step_y, 0).repeat(step_x, 1)
    return result[:height, :width]


SAMPLING_FACTORS = [[(x, y), (1, 1), (1, 1)] for x in (1, 2, 3, 4) for y in (1, 2, 3, 4)]
SAMPLING_FACTORS += [[(1, 1)], [(2, 2)], [(2, 2), (2, 1), (1, 2)], [(1, 1), (2, 2), (2, 2)], [(4, 2), (2, 2), (2, 1)]]


def make_assorted_jpegs(seed):
    """Returns streams with various sampling factors, scan structures and sizes, from 1 x 1 pixels up."""
    random = np.random.default_rng(seed)
    sides = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 47, 70, 139]
    streams = [make_random_jpeg(*random.choice(sides, 2).tolist(), factors, seed) for factors in SAMPLING_FACTORS]
    for options in [{"subsampling": 0}, {"subsampling": 1}, {"subsampling": 2}, {"keep_rgb": True}, None]:
        for scans in [{}, {"progressive": True}, {"restart_marker_blocks": 3}]:
            noise = random.integers(0, 256, (*random.choice(sides, 2), 3), np.uint8)
            quality = int(random.integers(1, 101))
            streams.append(
                encode_jpeg(noise if options else noise[..., 0], quality=quality, **(options or {}), **scans)
            )
    return streams
