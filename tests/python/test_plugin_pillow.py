"""The Pillow plug-in, compared with Pillow's own OpenJPEG codec."""

import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageCms, ImageFile
from PIL.Jpeg2KImagePlugin import Jpeg2KImageFile

import subband.pillow
from samples import GRAY, SRGB, SYCC, encode_classic, encode_ht, make_alpha_box, make_image, make_jp2


@pytest.fixture(autouse=True)
def register_plugin(monkeypatch):
    """Register the plug-in, and restore Pillow's codec afterwards, because other tests use it as a reference."""
    for registry in Image.OPEN, Image.SAVE:
        monkeypatch.setitem(registry, "JPEG2000", registry["JPEG2000"])
    subband.pillow.register()


def save_to_bytes(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


FILES = {
    "gray": encode_classic(make_image(channels=1)),
    "4 bits": encode_classic(make_image(channels=1, bits=4), bitspersample=4),
    "12 bits": make_jp2(make_image(channels=1, dtype=np.uint16, bits=12), GRAY, bits=12),
    "signed": encode_classic(make_image(channels=1, dtype=np.int16)),
    "gray and alpha": make_jp2(make_image(channels=2), GRAY, make_alpha_box(1)),
    "rgb": make_jp2(make_image(), SRGB),
    "16-bit rgb": encode_classic(make_image(dtype=np.uint16)),
    "rgba": make_jp2(make_image(channels=4), SRGB, make_alpha_box(3)),
    "ycbcr": make_jp2(make_image(), SYCC),
    "ht": encode_ht(make_image()),
}


@pytest.mark.parametrize("reduce", [0, 1])
@pytest.mark.parametrize("name", FILES)
def test_open_matches_pillow(name, reduce):
    actual, reference = Image.open(io.BytesIO(FILES[name])), Jpeg2KImageFile(io.BytesIO(FILES[name]))
    assert isinstance(actual, subband.pillow.Jpeg2000File)
    assert (actual.format, actual.mode, actual.size, actual.info) == (
        reference.format,
        reference.mode,
        reference.size,
        reference.info,
    )
    if reduce <= subband.info(FILES[name]).levels:
        actual.reduce = reference.reduce = reduce
    # Pillow's YCbCr conversion truncates.
    np.testing.assert_allclose(np.asarray(actual, int), np.asarray(reference, int), atol=name == "ycbcr")
    actual.thumbnail((4, 4), reducing_gap=None if actual.mode == "I;16" else 2)
    assert actual.width == 4


def test_16_bit_maximum_saturates_and_odd_reduced_size_rounds_up():
    image = Image.open(io.BytesIO(encode_ht(np.full((33, 45, 3), 65535, np.uint16))))
    image.reduce = 2
    assert np.array_equal(image, np.full((9, 12, 3), 255))


def test_jpeg_xr_opens():
    image = Image.open(io.BytesIO(imagecodecs.jpegxr_encode(make_image(), level=1.0)))
    assert image.format == "JPEGXR"
    assert np.array_equal(image, make_image())


def test_truncated_file_raises_os_error_unless_allowed(monkeypatch):
    truncated = encode_ht(make_image(64, 64))[:-500]
    with pytest.raises(OSError, match="byte"):
        Image.open(io.BytesIO(truncated)).load()
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.warns(subband.DecodeWarning):
        assert np.abs(np.asarray(Image.open(io.BytesIO(truncated)), int) - make_image(64, 64)).mean() < 10


@pytest.mark.parametrize("suffix", ["jp2", "j2k", "jph", "jhc"])
@pytest.mark.parametrize("mode", ["L", "I;16", "LA", "RGB", "RGBA"])
def test_pillow_codec_reads_saved_files(tmp_path, mode, suffix):
    image = Image.fromarray(make_image(channels=1, dtype=np.uint16) if mode == "I;16" else make_image(channels=4))
    image = image.convert(mode)
    image.save(path := tmp_path / f"a.{suffix}")
    header = subband.info(path)
    assert (header.format, header.coder) == (suffix.replace("jhc", "j2k"), "ht" if "h" in suffix else "classic")
    with Jpeg2KImageFile(path) as reference:
        assert reference.mode == mode
        assert np.array_equal(reference, image)


def test_save_options_are_applied():
    image = Image.fromarray(make_image(200, 200))
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    file = save_to_bytes(
        image, "JPEG2000", quality_layers=[20, 8], tile_size=(128, 128), num_resolutions=3, no_jp2=True, mct=0
    )
    header = subband.info(file)
    assert (header.format, header.layers, header.tiles, header.levels) == ("j2k", 2, 4, 2)
    assert len(file) == pytest.approx(200 * 200 * 3 / 8, rel=0.03)
    assert np.array_equal(subband.decode(save_to_bytes(image, "JPEG2000", quality_layers=[20, 0], quality=5)), image)
    lossy = save_to_bytes(image, "HTJ2K", quality=50, dpi=(300, 150), icc_profile=profile)
    assert not subband.info(lossy).reversible
    assert Image.open(io.BytesIO(lossy)).info == {"dpi": pytest.approx((300, 150), rel=1e-4), "icc_profile": profile}
    assert Image.open(io.BytesIO(save_to_bytes(image, "JPEG2000", comment="kept"))).info["comment"] == b"kept"
    with pytest.raises(OSError, match="mode P"):
        save_to_bytes(image.convert("P"), "HTJ2K")
