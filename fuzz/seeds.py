"""Generates the seed corpus: small synthetic images from third-party encoders, in one subdirectory per format.

    python fuzz/seeds.py DIRECTORY [--large]

--large adds the tiles and frames that subband-mutate needs to reach all code paths of the CUDA backend.
"""

import contextlib
import io
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import tifffile
from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/python"))

from containers import make_dataset, write_dicom
from datasets import make_image_dataset
from jpeg_writer import make_random_coding, write_jpeg
from jpegs import encode_jpeg, make_assorted_jpegs, make_segment
from reference_codecs import PROGRESSION_ORDERS, ReferenceCodecError, jxrlib_encode, openjpeg_encode
from samples import (
    CMYK,
    GRAY,
    LAB,
    SRGB,
    SYCC,
    encode_classic,
    encode_ht,
    encode_jxr,
    make_alpha_box,
    make_box,
    make_image,
    make_jp2,
)

RGB = make_image(18, 21)
PROFILE = bytes(16) + b"RGB " + bytes(16) + b"acsp" + bytes(92)
RANDOM = np.random.default_rng(1)


def write_to_bytes(write: Callable[..., object], *arguments: object, **options: object) -> bytes:
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def generate_j2k_seeds() -> Iterator[bytes]:
    for style in range(64):
        image = make_image(*RANDOM.integers(8, 40, 2), RANDOM.choice([1, 3]), seed=style, bits=RANDOM.integers(2, 9))
        options = [
            "-M",
            style,
            "-n",
            1 + style % 3,
            "-p",
            PROGRESSION_ORDERS[style % 5],
            "-b",
            RANDOM.choice(["8,8", "64,64"]),
        ]
        extras = ["-I", "-SOP", "-EPH", "-PLT", "-TLM", "-r 9,3,1", "-t 24,24", "-d 3,5", "-TP R", "-ROI c=0,U=9"]
        options += " ".join(RANDOM.choice(extras, 3, replace=False)).split()
        # OpenJPEG's encoder exhausts its output buffer if small tiles have many headers.
        with contextlib.suppress(ReferenceCodecError):
            yield openjpeg_encode(list(np.moveaxis(np.atleast_3d(image), 2, 0)), 8, *options)
    for dtype in ("u1", "u2", "i2", "u4"):
        for height, width, channels in [(18, 21, 3), (4, 300, 1), (70, 9, 1)]:
            yield encode_ht(make_image(height, width, channels, dtype))
            if dtype != "u4":
                yield encode_ht(make_image(height, width, channels, dtype), reversible=False, level=0.01)
    palette = make_box(b"pclr", bytes([0, 2, 3, 7, 11, 0x83, 1, 15, 255, 15, 2, 1, 0, 7]))
    palette += make_box(b"cmap", bytes([0, 0, 1, 2, 0, 0, 1, 1, 0, 0, 1, 0]))
    labeled = make_box(
        b"asoc",
        make_box(b"lbl ", b"gml.data") + make_box(b"asoc", make_box(b"lbl ", b"root") + make_box(b"xml ", b"<b/>")),
    )
    yield make_jp2(make_image(9, 9, 1, bits=2), SRGB, palette)
    yield make_jp2(make_image(9, 9, 2), GRAY, make_alpha_box(1), labeled + make_box(b"uuid", bytes(20)))
    yield make_jp2(
        make_image(9, 9, 4),
        PROFILE,
        make_alpha_box(3, True) + make_box(b"res ", make_box(b"resc", bytes(range(1, 11)))),
    )
    yield make_jp2(make_image(9, 9, 4), CMYK, make_box(b"bpcc", bytes([7] * 4)))
    yield make_jp2(RGB, LAB, parameters=struct.pack(">6I4s", 100, 0, 170, 128, 200, 96, b"\0D50"))
    yield make_jp2(RGB, SYCC)
    stream = encode_ht(make_image(9, 9, 1, "i2"))
    yield stream.replace(b"\xff\x52", make_segment(0x76, [255, 255, 0x8F, 3]) + b"\xff\x52", 1)


def generate_jxr_seeds() -> Iterator[bytes]:
    for seed in range(40):
        image = make_image(*RANDOM.integers(33, 60, 2), RANDOM.choice([1, 3, 3]), seed=seed, bits=RANDOM.integers(3, 9))
        options = ["-q", RANDOM.choice([1, 30, 110]), "-l", seed % 3, "-U", *RANDOM.integers(1, 3, 2)]
        options += ["-s", RANDOM.choice([0, 0, 0, 1, 2, 3]), "-F", RANDOM.choice([0, 0, 2])]
        yield jxrlib_encode(image, *options, "-d", seed % 4 if image.ndim == 3 else 0, *["-f"] * RANDOM.integers(2))
    for dtype in ("u1", "u2", "f2", "f4"):
        for channels in (1, 3, 4):
            yield encode_jxr(make_image(17, 9, channels).astype(dtype), level=0.9)


def generate_jpeg_seeds() -> Iterator[bytes]:
    for seed in range(2):
        yield from make_assorted_jpegs(seed)
    random = np.random.default_rng(0)
    for is_lossless in [False, True] * 20:
        yield write_jpeg(make_random_coding(random, is_lossless, 24), random)
    # These have enough data units and bytes for several lanes.
    yield encode_jpeg(make_image(150, 200), quality=35)
    yield encode_jpeg(make_image(150, 200), quality=35, restart_marker_blocks=30)
    yield bytes(imagecodecs.jpeg8_encode(make_image(100, 120, 1, bits=4), lossless=True, bitspersample=4))
    yield bytes(imagecodecs.jpeg8_encode(make_image(channels=4), colorspace="CMYK", outcolorspace="YCCK"))
    exif = Image.Exif()
    exif[0x112] = 6
    yield encode_jpeg(RGB, icc_profile=PROFILE, exif=exif, xmp=b"<x/>", dpi=(72, 96), comment="a")
    # Any bit string is a valid arithmetic code.
    yield encode_jpeg(RGB).replace(b"\xff\xc0", b"\xff\xc9")
    yield encode_jpeg(RGB, progressive=True).replace(b"\xff\xc2", b"\xff\xca")


def generate_reader_seeds() -> Iterator[bytes]:
    for mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
        image = Image.fromarray(RGB).convert(mode)
        yield write_to_bytes(image.save, "png", icc_profile=PROFILE, dpi=(72, 96), compress_level=0)
        yield write_to_bytes(image.save, "tiff", icc_profile=PROFILE, dpi=(72, 96), compression="packbits")
    yield write_to_bytes(Image.fromarray(RGB).quantize(4).save, "png", transparency=bytes([0, 99]))
    yield write_to_bytes(Image.fromarray(RGB).save, "tiff", compression="jpeg")
    yield write_to_bytes(Image.fromarray(RGB).convert("1").save, "tiff", compression="group4")
    for dtype in ("u1", "i1", "u2", ">i2", "u4", "i8", "?"):
        image = RGB[:7, :9].astype(dtype)
        yield write_to_bytes(np.save, image)
        yield write_to_bytes(np.save, np.asfortranarray(image))
        yield write_to_bytes(tifffile.imwrite, image[..., 0], rowsperstrip=3, byteorder=">", compression="lzw")
        yield write_to_bytes(
            tifffile.imwrite, image.T, tile=(16, 16), planarconfig="separate", compression="zlib", bigtiff=True
        )
    yield bytes(imagecodecs.png_encode(RGB.astype("u2")))
    for kind in range(1, 7):
        yield (
            b"P%d\n# a\n4 3\n%s" % (kind, b"" if kind in (1, 4) else b"1000\n") + (b"\1\2" if kind > 3 else b"1 ") * 36
        )
    yield b"P7\nWIDTH 4\nHEIGHT 3\nDEPTH 2\nMAXVAL 255\nTUPLTYPE GRAYSCALE_ALPHA\nENDHDR\n" + bytes(24)


def generate_dicom_seeds() -> Iterator[bytes]:
    image = RGB[:4, :4, 0]
    position = make_dataset(PlanePositionSequence=[make_dataset(ImagePositionPatient=[1, 2.5, -3])])
    position.is_undefined_length_sequence_item = True
    groups = pydicom.DataElement("PerFrameFunctionalGroupsSequence", "SQ", [position] * 2, is_undefined_length=True)
    table = make_dataset(LUTDescriptor=[2, 0, 16])
    attributes = {"SharedFunctionalGroupsSequence": [position], "ModalityLUTSequence": [table], "Modality": "CT"}
    for syntax in pydicom.uid.UncompressedTransferSyntaxes:
        dataset = make_image_dataset(np.stack([image] * 2), "MONOCHROME2", **attributes)
        dataset.add(groups)
        dataset.file_meta.TransferSyntaxUID = syntax
        file = write_to_bytes(pydicom.dcmwrite, dataset, enforce_file_format=True)
        yield from (file, file[132:])
    # Elements after the pixel data, and a private sequence of undefined length.
    trailer = [pydicom.DataElement(0x7FE11001, "SQ", [position], is_undefined_length=True)]
    trailer += [pydicom.DataElement(0x7FE11002, "UN", bytes(6)), pydicom.DataElement(0xFFFCFFFC, "OB", bytes(4))]
    # An offset table is trusted from 16 frames on.
    for frame_count in (1, 3, 17):
        for fragments, offset_table in (1, "basic"), (2, "basic"), (1, "extended"), (1, None), (3, None):
            frames = [b"\xff\xd8\xff" + bytes(35) + b"\xff\xd9"] * frame_count
            yield write_to_bytes(
                write_dicom,
                frames,
                image,
                fragments=fragments,
                table=offset_table,
                elements=trailer * (fragments % 2),
                SOPInstanceUID="1.2",
            )


def generate_large_seeds(height: int, width: int) -> Iterator[bytes]:
    image = make_image(height, width, bits=5) * 8 + 4
    smooth = make_image(height, width, bits=4)
    deep = make_image(height, width, 1, "u2", bits=10)
    yield from (
        encode_ht(smooth),
        encode_ht(deep),
        encode_ht(image, reversible=False, level=0.05),
        encode_ht(smooth, tile=(200, 120)),
    )
    yield from (encode_classic(smooth), encode_classic(deep), encode_classic(image, reversible=False, level=35))
    yield from (
        encode_jxr(smooth),
        encode_jxr(deep, level=0.8),
        jxrlib_encode(image, "-q", 60, "-d", 1, "-l", 2, "-U", 4, 4),
    )
    yield from (encode_jpeg(image), encode_jpeg(image, subsampling=0, progressive=True))


def main(directory: str, *flags: str) -> None:
    small = {
        "j2k": generate_j2k_seeds(),
        "jxr": generate_jxr_seeds(),
        "jpeg": generate_jpeg_seeds(),
        "dicom": generate_dicom_seeds(),
        "images": generate_reader_seeds(),
    }
    seed_groups = {kind: [file for file in files if len(file) <= 6000] for kind, files in small.items()}
    if "--large" in flags:
        seed_groups |= {"tiles": list(generate_large_seeds(256, 256)), "frames": list(generate_large_seeds(1100, 1500))}
    for kind, files in seed_groups.items():
        Path(directory, kind).mkdir(parents=True, exist_ok=True)
        for index, file in enumerate(files):
            Path(directory, kind, f"external-{index}").write_bytes(file)


if __name__ == "__main__":
    main(*sys.argv[1:])
