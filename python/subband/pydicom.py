"""A pydicom 3 plug-in for JPEG 2000, HTJ2K and JPEG. `register` adds it under the name "subband"."""

import contextlib
from typing import Any

import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder, get_encoder
from pydicom.pixels.common import CoderBase
from pydicom.pixels.decoders.base import DecodeRunner
from pydicom.pixels.encoders.base import EncodeRunner

from ._containers.color import get_dicom_color, resolve_color
from ._decode import decode
from ._encoder import encode
from ._errors import InvalidArgumentError, InvalidDataError
from ._plugins import make_rate_options

_CLASSIC_SYNTAXES = (uid.JPEG2000Lossless, uid.JPEG2000)
_LOSSY_SYNTAXES = (uid.JPEG2000, uid.HTJ2K)
_MCT_PHOTOMETRICS = ("YBR_RCT", "YBR_ICT")

ENCODER_DEPENDENCIES = dict.fromkeys(
    (*_CLASSIC_SYNTAXES, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), ("subband",)
)
DECODER_DEPENDENCIES = ENCODER_DEPENDENCIES | dict.fromkeys(
    (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1), ("subband",)
)


def register(replace: bool = False) -> None:
    """Add the plug-in to pydicom's decoders and encoders for JPEG 2000 and HTJ2K, and to its JPEG decoders.

    pydicom tries plug-ins in the order of registration, so this one is tried last unless it is requested by name.

    Args:
        replace: Remove the other plug-ins from those decoders and encoders.
    """

    def add_plugin(coder: CoderBase, function_name: str) -> None:
        for label in coder.available_plugins:
            if replace or label == "subband":
                coder.remove_plugin(label)
        coder.add_plugin("subband", (__name__, function_name))

    for syntax in DECODER_DEPENDENCIES:
        add_plugin(get_decoder(syntax), "decode_frame")
    for syntax in ENCODER_DEPENDENCIES:
        with contextlib.suppress(NotImplementedError):  # pydicom 3.0 has no encoders for HTJ2K.
            add_plugin(get_encoder(syntax), "encode_frame")


def is_available(syntax: str) -> bool:
    """Return whether the plug-in supports the transfer syntax `syntax`. pydicom calls this."""
    return syntax in DECODER_DEPENDENCIES


def decode_frame(source: bytes, runner: DecodeRunner) -> bytearray:
    """Decode one frame for pydicom, which then corrects the sign and converts YBR_FULL to RGB.

    Returns:
        Interleaved little-endian samples.

    Raises:
        InvalidDataError: The codestream does not match the dataset's shape or BitsAllocated.
        Error: As for `subband.decode`.
    """
    declared = get_dicom_color(runner.photometric_interpretation)
    color = resolve_color(source, declared).color
    stays_ycbcr = declared == color == "ycbcr"
    image = np.atleast_3d(decode(source, color="stored" if stays_ycbcr else color))
    if image.shape != (shape := (runner.rows, runner.columns, runner.samples_per_pixel)):
        raise InvalidDataError(f"the codestream has the shape {image.shape}, but the dataset declares {shape}")
    if color in ("rgb", "ycbcr") and not stays_ycbcr:
        runner.set_option("photometric_interpretation", "RGB")
    if runner.bits_allocated == 1:
        runner.set_option("bits_allocated", 8)
    runner.set_option("planar_configuration", 0)  # The codecs ignore the dataset's value (PS3.5 8.2.1, 8.2.4).
    words = image.astype(f"<{image.dtype.kind}{runner.pixel_dtype.itemsize}", copy=False)
    if words.itemsize < image.itemsize and not np.array_equal(words, image):
        raise InvalidDataError(f"the {image.dtype} samples do not fit in BitsAllocated={runner.bits_allocated}")
    return bytearray(words.data)


def encode_frame(source: bytes, runner: EncodeRunner) -> bytes:
    """Encode one frame for pydicom. A lossy transfer syntax requires `j2k_cr`, or `quality` as in `subband.encode`.

    Returns:
        A raw codestream.

    Raises:
        InvalidArgumentError: PlanarConfiguration is not 0, or the rate options do not match the transfer syntax.
    """
    syntax, bits, samples_per_pixel = runner.transfer_syntax, runner.bits_stored, runner.samples_per_pixel
    if samples_per_pixel > 1 and runner.planar_configuration != 0:
        raise InvalidArgumentError(f"PlanarConfiguration must be 0 for JPEG 2000, not {runner.planar_configuration}")
    ratios, quality = runner.get_option("j2k_cr"), runner.get_option("quality")
    if runner.get_option("j2k_psnr"):
        raise InvalidArgumentError("j2k_psnr is not supported: pass j2k_cr or quality")
    if (syntax in _LOSSY_SYNTAXES) != bool(ratios or quality):
        raise InvalidArgumentError(
            f"{syntax.name} {'requires' if syntax in _LOSSY_SYNTAXES else 'does not accept'} j2k_cr or quality"
        )
    options: dict[str, Any] = make_rate_options(ratios, bits * samples_per_pixel) if ratios else {}
    bytes_per_sample = len(source) // (runner.rows * runner.columns * samples_per_pixel)
    image = np.frombuffer(source, f"<{'ui'[runner.pixel_representation]}{bytes_per_sample}").reshape(
        runner.rows, -1, samples_per_pixel
    )
    unused_bits = 8 * bytes_per_sample - bits
    stream = encode(
        image << unused_bits >> unused_bits if unused_bits else image,
        coder="classic" if syntax in _CLASSIC_SYNTAXES else "ht",
        format="j2k",
        quality=quality,
        bits=bits,
        preset="dicom" if syntax == uid.HTJ2KLosslessRPCL else None,
        color_transform=runner.photometric_interpretation in _MCT_PHOTOMETRICS,
        **options,
    )
    return bytes(stream)
