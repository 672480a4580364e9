"""Writes SVS, DICOM and CZI test files with tifffile, pydicom and libCZI."""

import struct
import uuid

import imagecodecs
import numpy as np
import pydicom
import tifffile
from pydicom.encaps import encapsulate, encapsulate_extended
from pydicom.uid import CTImageStorage, JPEG2000Lossless, VLWholeSlideMicroscopyImageStorage, generate_uid

from samples import encode_classic


def split_into_tiles(image, tile_size):
    """Return square tiles in row-major order. Edge tiles are padded with zeros."""
    image = pad_to_tiles(image, tile_size)
    rows, columns = (range(0, size, tile_size) for size in image.shape[:2])
    return [np.ascontiguousarray(image[y : y + tile_size, x : x + tile_size]) for y in rows for x in columns]


def convert_to_ycbcr(image):
    matrix = np.array([[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]])
    return np.clip(np.rint(image @ matrix.T + [0, 128, 128]), 0, 255).astype(np.uint8)


def split_tables(stream):
    """Split a JPEG stream into its DQT and DHT tables and an abbreviated stream without APPn, as Aperio does."""
    tables, abbreviated_stream, offset = b"\xff\xd8", b"\xff\xd8", 2
    while stream[offset + 1] != 0xDA:
        segment = stream[offset : offset + 2 + int.from_bytes(stream[offset + 2 : offset + 4], "big")]
        offset += len(segment)
        if segment[1] in (0xDB, 0xC4):
            tables += segment
        elif segment[1] < 0xE0:
            abbreviated_stream += segment
    return tables + b"\xff\xd9", abbreviated_stream + stream[offset:]


def encode_aperio_tile(tile, compression):
    if compression == 33003:
        return encode_classic(convert_to_ycbcr(tile), mct=False)
    if compression == 7:
        stream = imagecodecs.jpeg8_encode(tile, 90, colorspace="YCbCr", outcolorspace="YCbCr", subsampling="444")
        return bytes(stream)  # The samples are RGB, which nothing declares once the JFIF segment is removed.
    return encode_classic(tile)


def write_svs(
    path, image, compression=33003, tile_size=64, downsamples=(1,), replace_tile=lambda index, stream: stream
):
    """Write an Aperio slide. `replace_tile(index, stream)` returns each level 0 tile, or b"" for an empty one."""
    with tifffile.TiffWriter(path) as writer:
        for downsample in downsamples:
            level = subsample_image(image, downsample)
            streams, tables = (
                [encode_aperio_tile(tile, compression) for tile in split_into_tiles(level, tile_size)],
                None,
            )
            if compression == 7:
                tables, streams = split_tables(streams[0])[0], [split_tables(stream)[1] for stream in streams]
            if downsample == 1:
                streams = [replace_tile(index, stream) for index, stream in enumerate(streams)]
            write_aperio_level(writer, streams, level.shape, tile_size, compression, tables)
            if downsample == 1 and len(downsamples) > 1:
                writer.write(subsample_image(image, 8), description="Aperio Image Library\nthumbnail", metadata=None)
    return path


def write_aperio_level(writer, streams, shape, tile_size, compression, tables=None):
    geometry = f"{shape[1]}x{shape[0]} ({tile_size}x{tile_size})"
    writer.write(
        iter(streams),
        shape=shape,
        dtype=np.uint8,
        tile=(tile_size, tile_size),
        compression=compression,
        compressionargs={"outcolorspace": "rgb"} if compression == 7 else None,
        photometric="rgb",
        jpegtables=tables,
        description=f"Aperio Image Library v12\r\n{geometry}|AppMag = 20|MPP = 0.5",
        metadata=None,
    )


def subsample_image(image, downsample):
    """Return a pyramid level by point sampling. Its size is rounded down, as in Aperio files."""
    return image[::downsample, ::downsample][: image.shape[0] // downsample, : image.shape[1] // downsample]


def compute_box_mean(image, factor):
    """Return the rounded mean of each block of `factor` x `factor` pixels."""
    height, width = (size // factor for size in image.shape[:2])
    blocks = image[: height * factor, : width * factor].reshape(height, factor, width, factor, *image.shape[2:])
    mean = blocks.mean((1, 3), dtype=np.float64)
    return (mean if image.dtype.kind == "f" else np.floor(mean + 0.5)).astype(image.dtype)


def pad_to_tiles(image, tile_size):
    return np.pad(image, [(0, -size % tile_size) for size in image.shape[:2]] + [(0, 0)] * (image.ndim - 2))


def make_dataset(**attributes):
    dataset = pydicom.Dataset()
    for name, value in attributes.items():
        if value is not None:
            setattr(dataset, name, value)
    return dataset


def write_dicom(
    path, frames, reference_frame, syntax=JPEG2000Lossless, fragments=1, table="basic", elements=(), **attributes
):
    """Write the compressed `frames`, with the shape and dtype of the array `reference_frame`.

    `fragments` is the fragment count of each frame, and `table` is the offset table: "basic", "extended" or None.
    """
    is_color = reference_frame.ndim == 3
    bits = attributes.get("BitsStored", 8 * reference_frame.itemsize)
    defaults = {
        "SOPClassUID": CTImageStorage,
        "SOPInstanceUID": generate_uid(entropy_srcs=[str(path)]),
        "StudyInstanceUID": "1.2.3",
        "SeriesInstanceUID": "1.2.3.4",
        "Rows": reference_frame.shape[0],
        "Columns": reference_frame.shape[1],
        "SamplesPerPixel": 3 if is_color else 1,
        "PhotometricInterpretation": "YBR_RCT" if is_color else "MONOCHROME2",
        "PlanarConfiguration": 0 if is_color else None,
        "BitsAllocated": 8 * reference_frame.itemsize,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(reference_frame.dtype.kind == "i"),
        "NumberOfFrames": len(frames) if len(frames) > 1 else None,
    }
    dataset = make_dataset(**defaults | attributes)
    for element in elements:
        dataset.add(element)
    if table == "extended":
        dataset.PixelData, dataset.ExtendedOffsetTable, dataset.ExtendedOffsetTableLengths = encapsulate_extended(
            frames
        )
    else:
        dataset.PixelData = encapsulate(frames, fragments, has_bot=table == "basic")
    dataset["PixelData"].VR = "OB"
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_dicom_slide(path, planes, tile_size=64, tile_indices=None, encode=encode_classic, **options):
    """Write one level with these focal `planes`. With `tile_indices` it is TILED_SPARSE, with those tiles in order."""
    height, width = planes[0].shape[:2]
    tiles = [tile for plane in planes for tile in split_into_tiles(plane, tile_size)]
    columns, tiles_per_plane = -(-width // tile_size), len(tiles) // len(planes)

    def make_position_group(index):
        position = make_dataset(
            ColumnPositionInTotalImagePixelMatrix=index % columns * tile_size + 1,
            RowPositionInTotalImagePixelMatrix=index % tiles_per_plane // columns * tile_size + 1,
            ZOffsetInSlideCoordinateSystem=index // tiles_per_plane,
        )
        return make_dataset(PlanePositionSlideSequence=[position])

    attributes = {
        "SOPClassUID": VLWholeSlideMicroscopyImageStorage,
        "ImageType": ["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
        "TotalPixelMatrixColumns": width,
        "TotalPixelMatrixRows": height,
        "TotalPixelMatrixFocalPlanes": len(planes),
        "NumberOfFrames": len(tiles if tile_indices is None else tile_indices),
        "DimensionOrganizationType": "TILED_FULL" if tile_indices is None else "TILED_SPARSE",
        "PerFrameFunctionalGroupsSequence": None
        if tile_indices is None
        else [make_position_group(index) for index in tile_indices],
    }
    frames = [encode(tiles[index]) for index in (range(len(tiles)) if tile_indices is None else tile_indices)]
    return write_dicom(path, frames, tiles[0], **attributes | options)


def write_series(directory, volume, slice_spacing=2.5, encode=encode_classic, **options):
    """Write a CT series whose file names and instance numbers are a random permutation of the slice order."""
    instance_numbers = np.random.default_rng(0).permutation(len(volume)).tolist()
    paths = []
    for index, (instance_number, image) in enumerate(zip(instance_numbers, volume, strict=True)):
        attributes = {
            "Modality": "CT",
            "InstanceNumber": instance_number,
            "ImagePositionPatient": [-10, -20, index * slice_spacing - 5],
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "PixelSpacing": [0.5, 0.75],
            "RescaleSlope": 1,
            "RescaleIntercept": -1024,
        }
        paths.append(write_dicom(directory / f"IM{instance_number}", [encode(image)], image, **attributes | options))
    return paths


def make_czi_mask(is_valid):
    """Return the metadata and the attachment of a subblock with this valid-pixel mask."""
    bits = np.packbits(is_valid, axis=1)
    chunk = struct.pack("<IIII", is_valid.shape[1], len(bits), 0, bits.shape[1]) + bits.tobytes()
    metadata = b"<METADATA><AttachmentSchema><DataFormat>CHUNKCONTAINER</DataFormat></AttachmentSchema></METADATA>"
    return metadata, uuid.UUID("cbe3ea67-5bfc-492b-a16a-ece378031448").bytes_le + struct.pack("<I", len(chunk)) + chunk


def write_czi(path, subblocks):
    """Write a CZI file with JPEG XR subblocks, each of which is a tuple (image, (x, y), options).

    The options are `plane` and `scene` as in libCZI, `downsample`, a boolean `mask`, and a `stream` that replaces the
    encoded image. libCZI writes neither JPEG XR nor pyramids, so this function replaces the subblocks that it writes.
    """
    from pylibCZIrw import czi

    with czi.create_czi(str(path), exist_ok=True) as writer:
        for image, location, options in subblocks:
            stored = image[..., ::-1] if image.ndim == 3 else image[..., None]
            writer.write(stored, location, options.get("plane"), scene=options.get("scene", 0))
    data = bytearray(path.read_bytes())
    offset, entries = struct.unpack_from("<q", data, 84)[0] + 160, []
    for _ in subblocks:
        position, dimension_count = struct.unpack_from("<6xq14xi", data, offset)
        entries.append((position, offset, offset + 32 + 20 * dimension_count))
        offset = entries[-1][2]
    for (position, begin, end), (image, _, options) in zip(sorted(entries), subblocks, strict=True):
        downsample = options.get("downsample", 1)
        struct.pack_into("<qiiB", data, begin + 6, len(data), 0, 4, 2 * (downsample > 1))
        for field_offset, size in ((begin + 40, image.shape[1]), (begin + 60, image.shape[0])):
            struct.pack_into("<i", data, field_offset, size * downsample)
        data[position : position + 16] = b"DELETED".ljust(16, b"\0")
        # Zeiss declares the pixel format 24bppBGR for the same codestream.
        stream = bytes(imagecodecs.jpegxr_encode(image, level=1.0)).replace(b"\x76\x8d\xc9\x0d", b"\x76\x8d\xc9\x0c")
        stream = options.get("stream", stream)
        metadata, attachment = make_czi_mask(options["mask"]) if "mask" in options else (b"", b"")
        header = struct.pack("<iiq", len(metadata), len(attachment), len(stream)) + data[begin:end]
        body = header.ljust(256, b"\0") + metadata + stream + attachment
        allocated_size = len(body) + -len(body) % 32
        data += struct.pack("<16sqq", b"ZISRAWSUBBLOCK", allocated_size, len(body)) + body.ljust(allocated_size, b"\0")
    path.write_bytes(data)
    return path
