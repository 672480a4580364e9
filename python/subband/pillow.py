"""A Pillow plug-in for JPEG 2000, HTJ2K and JPEG XR. `register` replaces Pillow's own JPEG 2000 codec with it."""

import os
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, Jpeg2KImagePlugin

from ._decode import decode
from ._encoder import Options, encode
from ._errors import Error
from ._info import Info, compute_reduced_size, info
from ._plugins import make_rate_options

_INCHES_PER_METER = 1 / 0.0254
_MODE_DESCRIPTIONS: dict[str, dict[str, Any]] = {
    "L": {},
    "I;16": {},
    "I;16B": {},
    "LA": {"alpha": "straight"},
    "RGB": {},
    "RGBA": {"alpha": "straight"},
    "YCbCr": {"color": "ycbcr"},
    "CMYK": {"color": "cmyk"},
}
# Pillow's JPEG 2000 save options, mapped to the equivalent options of `subband.encode`.
_OPTION_NAMES = {
    "offset": "origin",
    "tile_size": "tile",
    "codeblock_size": "block",
    "mct": "color_transform",
    "plt": "plt",
}
# A call with any of these options is delegated to Pillow's own writer.
_PILLOW_ONLY_OPTIONS = ("tile_offset", "precinct_size", "signed", "comment")
_, _accept_jpeg2000 = Image.OPEN["JPEG2000"]
_save_with_pillow = Image.SAVE["JPEG2000"]


def register() -> None:
    """Make `Image.open` and `Image.save` use subband for the formats JPEG2000, HTJ2K and JPEGXR."""
    Image.register_decoder("subband", _Decoder)
    Image.register_open("JPEG2000", Jpeg2000File, _accept_jpeg2000)
    Image.register_open("JPEGXR", JpegXrFile, lambda prefix: prefix.startswith((b"II\xbc", b"WMPHOTO\0")))
    Image.register_save("JPEG2000", _save_classic)
    Image.register_save("HTJ2K", _save_ht)
    Image.register_extensions("HTJ2K", [".jph", ".jhc"])
    Image.register_mime("HTJ2K", "image/jph")
    Image.register_mime("JPEGXR", "image/jxr")


class _ImageFileBase(ImageFile.ImageFile):
    def _read_header(self) -> None:
        assert self.fp is not None
        self.fp.seek(0)
        try:
            header = self._header = info(self.fp)
        except Error as error:
            raise OSError(str(error)) from error
        if header.channels > 4 or header.dtype.kind == "f":
            raise OSError(f"Pillow has no mode for {header.channels} channels of {header.dtype}: use subband.decode")
        self._size = header.width, header.height
        self._mode = ("L", "LA", "RGB", "CMYK" if header.color == "cmyk" else "RGBA")[header.channels - 1]
        if self._mode == "L" and header.channel_info[0].bits > 8:
            self._mode = "I;16"
        if self._mode == "RGBA" and header.channel_info[3].alpha == "premultiplied":
            self._mode = "RGBa"
        if header.icc:
            self.info["icc_profile"] = header.icc
        self.palette = None  # The decoder applies the palette.
        self._set_tile(0, None)

    def _set_tile(self, reduce: int, layers: int | None) -> None:
        self.tile = [ImageFile._Tile("subband", (0, 0, *self.size), 0, (self._header, reduce, layers))]


class Jpeg2000File(_ImageFileBase, Jpeg2KImagePlugin.Jpeg2KImageFile):
    """A JPEG 2000 or HTJ2K image. As in Pillow's class, set `reduce` and `layers` before it is loaded."""

    def _open(self) -> None:
        super()._open()
        self._read_header()

    def load(self) -> Any:
        if self.tile:
            reduce = self.reduce if isinstance(self.reduce, int) else 0
            x, y = self._header.origin
            width, height = self._header.width, self._header.height
            self._size = compute_reduced_size(x, width, reduce), compute_reduced_size(y, height, reduce)
            self._set_tile(reduce, self.layers or None)
        return ImageFile.ImageFile.load(self)


class JpegXrFile(_ImageFileBase):
    """A JPEG XR image with integer samples."""

    format = "JPEGXR"
    format_description = "JPEG XR (ITU-T T.832)"

    def _open(self) -> None:
        self._read_header()


class _Decoder(ImageFile.PyDecoder):
    _pulls_fd = True

    def decode(self, buffer: Any) -> tuple[int, int]:
        assert self.fd is not None
        header, reduce, layers = self.args
        try:
            image = decode(self.fd, reduce=reduce, layers=layers, partial=ImageFile.LOAD_TRUNCATED_IMAGES)
        except Error as error:
            raise OSError(str(error)) from error
        self.set_as_raw(_scale_to_bit_depth(image, header, 16 if self.mode == "I;16" else 8).data)  # type: ignore[arg-type]
        return -1, 0


def _scale_to_bit_depth(image: NDArray[Any], header: Info, bits: int) -> NDArray[Any]:
    """Convert samples to Pillow's convention: unsigned, and shifted to a depth of `bits`."""
    if all(channel.bits == bits and not channel.signed for channel in header.channel_info):
        return image
    image = np.atleast_3d(image)
    scaled = np.empty(image.shape, f"<u{bits // 8}")
    for index, channel in enumerate(header.channel_info):
        plane: NDArray[np.int64] = image[..., index].astype(np.int32 if channel.bits < 30 else np.int64)
        plane += channel.signed << channel.bits - 1
        excess_bits = channel.bits - bits
        rounded = (
            plane << -excess_bits
            if excess_bits <= 0
            else np.minimum(plane + (1 << excess_bits - 1) >> excess_bits, 2**bits - 1)
        )
        scaled[..., index] = rounded
    return scaled


def _write_image(image: Image.Image, file: IO[bytes], is_raw_codestream: bool, options: dict[str, Any]) -> None:
    if image.mode not in _MODE_DESCRIPTIONS:
        raise OSError(f"cannot write mode {image.mode} as JPEG 2000")
    description = {"format": "j2k" if is_raw_codestream else None, **_MODE_DESCRIPTIONS[image.mode]}
    if image.mode != "YCbCr":
        description["icc"] = image.encoderinfo.get("icc_profile")
    if dpi := image.encoderinfo.get("dpi"):
        description["capture_resolution"] = [dots_per_inch * _INCHES_PER_METER for dots_per_inch in dpi]
    file.write(encode(np.asarray(image), **description | options))


def _save_ht(image: Image.Image, file: IO[bytes], name: str | bytes) -> None:
    options = {key: value for key, value in image.encoderinfo.items() if key in Options.__optional_keys__}
    _write_image(
        image, file, os.fsdecode(name).lower().endswith(".jhc") or image.encoderinfo.get("no_jp2", False), options
    )


def _save_classic(image: Image.Image, file: IO[bytes], name: str | bytes) -> None:
    save_options = image.encoderinfo
    ratios = save_options.get("quality_layers") or [1]
    if (
        any(map(save_options.get, _PILLOW_ONLY_OPTIONS))
        or (save_options.get("quality_mode", "rates"), save_options.get("cinema_mode", "no")) != ("rates", "no")
        or (save_options.get("irreversible") and ratios[-1] <= 1)
    ):
        return _save_with_pillow(image, file, name)
    options = {
        name_in_subband: save_options[name_in_pillow]
        for name_in_pillow, name_in_subband in _OPTION_NAMES.items()
        if save_options.get(name_in_pillow) is not None
    }
    options |= make_rate_options(ratios, len(image.getbands()) * (16 if image.mode.startswith("I;16") else 8))
    options |= {"coder": "classic", "progression": save_options.get("progression", "LRCP").lower()}
    if "color_transform" in options:
        options["color_transform"] = bool(options["color_transform"]) and len(image.getbands()) > 2
    if resolutions := save_options.get("num_resolutions"):
        options["levels"] = resolutions - 1
    _write_image(image, file, os.fsdecode(name).endswith(".j2k") or save_options.get("no_jp2", False), options)
