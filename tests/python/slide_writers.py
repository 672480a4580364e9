"""Writes a small slide in each vendor's format, from the structure that OpenSlide documents."""

import base64
import io
import itertools
import re
import struct

import numpy as np
import tifffile
from PIL import Image, ImageCms
from pydicom.uid import JPEGBaseline8Bit

from containers import (
    compute_box_mean,
    make_dataset,
    pad_to_tiles,
    split_into_tiles,
    write_dicom_slide,
)
from samples import make_image

TILE_SIZE = 64
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
LABEL, MACRO = make_image(24, 32, seed=1), make_image(16, 48, seed=2)
# 0.25 micrometers in x and 0.5 in y.
RESOLUTION = {"resolution": (40000, 20000), "resolutionunit": "centimeter"}


def encode_jpeg(image, **options):
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "JPEG", **{"quality": 90, "subsampling": 0} | options)
    return stream.getvalue()


def write_level(writer, image, empty_tiles=(), **options):
    """Write a page of JPEG tiles. Those whose index is in `empty_tiles` have no data."""
    tiles = [
        b"" if i in empty_tiles else encode_jpeg(tile) for i, tile in enumerate(split_into_tiles(image, TILE_SIZE))
    ]
    layout = {"shape": image.shape, "dtype": np.uint8, "tile": (TILE_SIZE, TILE_SIZE), "subsampling": (1, 1)}
    writer.write(iter(tiles), **layout, compression="jpeg", photometric="ycbcr", metadata=None, **options)


def write_aperio(directory, image):
    header = "Aperio Image Library v12\r\n"
    with tifffile.TiffWriter(path := directory / "slide.svs") as writer:
        fields = "|AppMag = 40|MPP = 0.2527|Filename = a=b|ICC Profile = AT2"
        write_level(writer, image, description=f"{header}JPEG/RGB Q=90{fields}", iccprofile=PROFILE)
        writer.write(image[::8, ::8], description=f"{header}thumbnail{fields}", metadata=None)
        write_level(writer, compute_box_mean(image, 4), description=header)
        writer.write(LABEL, description=f"{header}label 32x24", compression="lzw", subfiletype=1, metadata=None)
        writer.write(MACRO, description=f"{header}macro 48x16", compression="jpeg", subfiletype=9, metadata=None)
    return path


def write_generic(directory, image):
    with tifffile.TiffWriter(path := directory / "slide.tiff") as writer:
        write_level(writer, image, empty_tiles=[0, 7], description="scan ", **RESOLUTION)
        for factor in (2, 4):
            options = {"tile": (32, 32), "compression": "zlib", "subfiletype": 1, "metadata": None}
            writer.write(compute_box_mean(image, factor), **options)
    return path


def make_philips_attribute(name, *values):
    """Return an attribute with one text, or with an array of (object type, attributes)."""
    if isinstance(values[0], str):
        return f'<Attribute Name="{name}">{values[0]}</Attribute>'
    objects = "".join(f'<DataObject ObjectType="{kind}">{content}</DataObject>' for kind, content in values)
    return f'<Attribute Name="{name}"><Array>{objects}</Array></Attribute>'


def write_philips(directory, image):
    attribute, factors = make_philips_attribute, (1, 2, 4)
    spacings = [attribute("DICOM_PIXEL_SPACING", f'"{0.0005 * f}" "{0.00025 * f}"') for f in factors]
    levels = [("PixelDataRepresentation", spacing) for spacing in spacings]
    scan = attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacings[0]
    scan += attribute("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", *levels)
    label = attribute("PIM_DP_IMAGE_TYPE", "LABELIMAGE")
    label += attribute("PIM_DP_IMAGE_DATA", base64.b64encode(encode_jpeg(LABEL)).decode())
    content = attribute("PIM_DP_UFS_BARCODE", base64.b64encode(b"case 17").decode())
    content += attribute("PIM_DP_SCANNED_IMAGES", ("DPScannedImage", scan), ("DPScannedImage", label))
    xml = f'<?xml version="1.0" encoding="UTF-8" ?><DataObject ObjectType="DPUfsImport">{content}</DataObject>'
    with tifffile.TiffWriter(path := directory / "slide.tiff") as writer:
        for index, factor in enumerate(factors):
            options = {"description": f"level={index} mag={40 / factor}", "subfiletype": 1} if index else {}
            level = pad_to_tiles(compute_box_mean(image, factor), TILE_SIZE)
            write_level(
                writer, level, [] if index else [8], software="Philips DP v1.0", **options or {"description": xml}
            )
        writer.write(MACRO, description="Macro", compression="jpeg", subfiletype=1, metadata=None)
    return path


def write_leica(directory, image, offsets=((101, 50),)):
    """Write a macro image, and `image` as a scan at each of the pixel `offsets`."""
    scans = [(compute_box_mean(image, 2), (0, 0), (200_000, 150_000))]
    scans += [(image, np.multiply(offset, 250), np.multiply(image.shape[1::-1], 250)) for offset in offsets]
    pages, elements = [], ""
    for pixels, offset, extent in scans:
        dimensions = ""
        for index, level in enumerate((pixels, compute_box_mean(pixels, 4))):
            dimensions += (
                f'<dimension sizeX="{level.shape[1]}" sizeY="{level.shape[0]}" r="{index}" ifd="{len(pages)}"/>'
            )
            pages.append(level)
        elements += (
            f'<image><device model="SCN400" version="1.5"/><pixels>{dimensions}</pixels>'
            f'<view sizeX="{extent[0]}" sizeY="{extent[1]}" offsetX="{offset[0]}" offsetY="{offset[1]}"/>'
            "<scanSettings><objectiveSettings><objective>40</objective></objectiveSettings><illuminationSettings>"
            "<illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings></image>"
        )
    xml = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="200000" sizeY="150000"><barcode>Y2FzZSAxNw==</barcode>{elements}</collection></scn>'
    )
    with tifffile.TiffWriter(path := directory / "slide.scn", bigtiff=True) as writer:
        for index, page in enumerate(pages):
            write_level(writer, page, description=None if index else xml, **RESOLUTION)
    return path


def write_ndpi_pages(path, pages, gap=0):
    """Write (stream, (width, height), extra tags) as NDPI pages, after `gap` bytes of a sparse file.

    A tag's value is bytes, a float, or a list of integers. A directory is followed by the high words of its values.
    """
    with open(path, "wb") as file:
        file.write(b"II*\0")
        link_offset, _ = file.tell(), file.seek(12 + gap)
        for stream, (width, height), extra_tags in pages:
            tags = {256: [width], 257: [height], 258: [8, 8, 8], 259: [7], 262: [6], 273: [file.tell()], 277: [3]}
            tags |= {271: b"Hamamatsu\0", 278: [height], 279: [len(stream)], 296: [3], 65420: [1], 65424: [0]}
            file.write(stream)
            entries, high_words = b"", b""
            for code, value in sorted((tags | {282: (40000, 1), 283: (20000, 1)} | extra_tags).items()):
                if isinstance(value, bytes | float):
                    kind, data = (2, value) if isinstance(value, bytes) else (11, struct.pack("<f", value))
                else:
                    kind = 5 if isinstance(value, tuple) else 9 if 65422 <= code <= 65424 else 4
                    data = np.array(value).astype("<u4").tobytes()
                field = value[0] if kind == 4 and len(value) == 1 else int.from_bytes(data, "little")
                if len(data) > 4 or kind == 2:
                    field, _ = file.tell(), file.write(data)
                entries += struct.pack("<HHII", code, kind, len(data) // {2: 1, 5: 8}.get(kind, 4), field % 2**32)
                high_words += struct.pack("<I", field >> 32)
            directory_offset = file.tell()
            file.write(struct.pack("<H", len(entries) // 12) + entries + bytes(8) + high_words)
            end, _ = file.tell(), file.seek(link_offset)
            file.write(struct.pack("<Q", directory_offset))
            link_offset, _ = directory_offset + 2 + len(entries), file.seek(end)
    return path


def make_ndpi_page(image, lens, interval=4, z=0, has_index=True, **options):
    """Return an argument of `write_ndpi_pages`. `interval` is the restart interval in MCUs, or 0."""
    stream, tags = encode_jpeg(image, restart_marker_blocks=interval, **options), {65421: float(lens), 65424: [z]}
    if interval and has_index:
        header = stream.index(b"\xff\xda")
        start = header + 2 + int.from_bytes(stream[header + 2 : header + 4], "big")
        tags[65426] = [start, *(start + match.end() for match in re.finditer(b"\xff[\xd0-\xd7]", stream[start:]))]
    tags |= {65422: [-5], 65423: [7], 65427: b"case 17\0", 65449: b"Product=C13220\r\nNDP.S/N=12\r\n\0"}
    return stream, image.shape[1::-1], tags


def write_ndpi(directory, image, gap=0, **options):
    image = pad_to_tiles(image, TILE_SIZE)
    pages = [make_ndpi_page(image, 40, **options), make_ndpi_page(compute_box_mean(image, 4), 10, interval=0)]
    return write_ndpi_pages(directory / "slide.ndpi", [*pages, make_ndpi_page(MACRO, -1, interval=0)], gap)


def write_dicom_level(path, image, factor, flavor="VOLUME", **options):
    measures = make_dataset(PixelSpacing=[0.0005 * factor, 0.00025 * factor])
    attributes = {
        "ImageType": ["ORIGINAL", "PRIMARY", flavor, "NONE"],
        "PhotometricInterpretation": "YBR_FULL_422",
        "SharedFunctionalGroupsSequence": [make_dataset(PixelMeasuresSequence=[measures])],
        "OpticalPathSequence": [make_dataset(OpticalPathIdentifier="1", ObjectiveLensPower=40, ICCProfile=PROFILE)],
        "BarcodeValue": "case 17",
        "ImagedVolumeWidth": 0.1,
        "PatientName": "Doe^Jane",
        "PatientID": "",
    }
    return write_dicom_slide(path, [image], encode=encode_jpeg, syntax=JPEGBaseline8Bit, **attributes | options)


def write_dicom_pyramid(directory, image):
    tile_count = len(split_into_tiles(image, TILE_SIZE))
    write_dicom_level(directory / "a.dcm", compute_box_mean(image, 4), 4)
    write_dicom_level(directory / "b.dcm", image, 1, tile_indices=[i for i in range(tile_count) if i != 7][::-1])
    write_dicom_level(directory / "c.dcm", LABEL[:24, :24], 30, "LABEL", tile_size=24)
    return directory


def write_zeiss(directory, image):
    """Write two uncompressed scenes and a label. libCZI's writer adds dimensions that OpenSlide rejects."""
    data = bytearray(32 + 512)

    def add_segment(name, body):
        position, size = len(data), len(body) + -len(body) % 32
        data.extend(struct.pack("<16sqq", name, size, len(body)) + body.ljust(size, b"\0"))
        return position

    entries = b""
    for scene, (pixels, x, y) in enumerate([(image[:100, :120], -40, 10), (image[90:, 150:], 110, 100)]):
        entry = struct.pack("<2siqii6xi", b"DV", 3, len(data), 0, 0, 5)
        extents = {b"X": (x, pixels.shape[1]), b"Y": (y, pixels.shape[0]), b"C": (0, 1), b"M": (0, 1), b"S": (scene, 1)}
        entry += b"".join(struct.pack("<4siifi", axis, start, size, 0, size) for axis, (start, size) in extents.items())
        header = (struct.pack("<iiq", 0, 0, pixels.size) + entry).ljust(256, b"\0")
        add_segment(b"ZISRAWSUBBLOCK", header + pixels[..., ::-1].tobytes())
        entries += entry
    directory_position = add_segment(b"ZISRAWDIRECTORY", struct.pack("<i124x", 2) + entries)
    xml = (
        f"<ImageDocument><Metadata><Information><Image><SizeX>{image.shape[1]}</SizeX><SizeY>{image.shape[0]}</SizeY>"
        '<SizeS>2</SizeS><ObjectiveSettings><ObjectiveRef Id="Objective:1"/></ObjectiveSettings></Image><Instrument>'
        '<Objectives><Objective Id="Objective:1"><NominalMagnification>20</NominalMagnification></Objective>'
        '</Objectives></Instrument></Information><Scaling><Items><Distance Id="X"><Value>2.5e-7</Value></Distance>'
        '<Distance Id="Y"><Value>5e-7</Value></Distance></Items></Scaling></Metadata></ImageDocument>'
    ).encode()
    metadata_position = add_segment(b"ZISRAWMETADATA", struct.pack("<i252x", len(xml)) + xml)
    label, entry = encode_jpeg(LABEL), struct.pack("<12sqi16x8s80s", b"A1", len(data), 0, b"JPG", b"Label")
    add_segment(b"ZISRAWATTACH", struct.pack("<i12x128s112x", len(label), entry) + label)
    attachments_position = add_segment(b"ZISRAWATTDIR", struct.pack("<i252x", 1) + entry)
    header = b"ZISRAWFILE", 512, 512, 1, b"a" * 16, b"a" * 16, directory_position, metadata_position
    struct.pack_into("<16sqqi12x16s16s4xqq4xq", data, 0, *header, attachments_position)
    (path := directory / "slide.czi").write_bytes(data)
    return path


def write_ventana(directory, image, overlap=0):
    """Write a BIF file, or without `overlap` the plain TIFF export."""
    image = pad_to_tiles(image, TILE_SIZE)
    rows, columns = (length // TILE_SIZE for length in image.shape[:2])
    # Tiles are numbered from 1 at the bottom left, and each row reverses the direction.
    numbers = np.arange(1, rows * columns + 1).reshape(rows, columns)
    numbers[1::2] = numbers[1::2, ::-1].copy()
    joints = "".join(
        f'<TileJointInfo FlagJoined="1" Confidence="100" Direction="{direction}" Tile1="{first}" Tile2="{second}" '
        f'OverlapX="{overlap * (direction == "RIGHT")}" OverlapY="{overlap * (direction == "UP")}"/>'
        for direction, lines in (("RIGHT", numbers), ("UP", numbers.T))
        for line in lines
        for first, second in itertools.pairwise(line)
    )
    stitching = (
        f'<EncodeInfo Ver="2"><SlideStitchInfo><ImageInfo AOIScanned="1" Width="{TILE_SIZE}" Height="{TILE_SIZE}" '
        f'NumRows="{rows}" NumCols="{columns}" Pos-X="0" Pos-Y="0">{joints}</ImageInfo></SlideStitchInfo>'
        '<AoiOrigin><AOI0 OriginX="0" OriginY="0"/></AoiOrigin></EncodeInfo>'
    )

    def make_tags(xml):
        return [(700, "B", len(xml), xml.encode(), True)]

    with tifffile.TiffWriter(path := directory / "slide.bif", bigtiff=True) as writer:
        scan = make_tags('<Metadata><iScan Magnification="40" ScanRes="0.25"/></Metadata>')
        write_level(writer, MACRO, description="Label Image", extratags=scan)
        write_level(writer, image, description="level=0 mag=40", extratags=make_tags(stitching) if overlap else [])
        write_level(writer, compute_box_mean(image, 2), description="level=1 mag=20")
    return path


def write_trestle(directory, image):
    description = "OverlapsXY= 8 8;Objective Power=10;Background Color=FFEEDD"
    with tifffile.TiffWriter(path := directory / "slide.tif") as writer:
        write_level(writer, image, description=description, software="MedScan v3.4", resolution=(0.5, 0.5))
    return path


def write_mirax(directory, image):
    """Write one level, whose second tile is missing."""
    (directory / "slide").mkdir()
    rows, columns = (-(-length // TILE_SIZE) for length in image.shape[:2])
    streams = {index: encode_jpeg(tile) for index, tile in enumerate(split_into_tiles(image, TILE_SIZE)) if index != 1}
    offsets = itertools.accumulate(map(len, streams.values()), initial=0)
    records = [
        (index, offset, len(stream), 0) for (index, stream), offset in zip(streams.items(), offsets, strict=False)
    ]
    # The two roots, the level's record, an empty first page that links to the second, and that page's header.
    words = [45, 45, 49, 0, 57, len(records), 0, *itertools.chain(*records)]
    (directory / "slide/Index.dat").write_bytes(b"01.02" + b"0" * 32 + np.array(words, "<i4").tobytes())
    (directory / "slide/Data0000.dat").write_bytes(b"".join(streams.values()))
    sections = {
        "GENERAL": f"SLIDE_VERSION=1.9 SLIDE_ID={'0' * 32} IMAGENUMBER_X={columns} IMAGENUMBER_Y={rows} "
        "OBJECTIVE_MAGNIFICATION=20",
        "HIERARCHICAL": "HIER_COUNT=1 NONHIER_COUNT=0 INDEXFILE=Index.dat HIER_0_NAME=Slide~zoom~level HIER_0_COUNT=1 "
        "HIER_0_VAL_0_SECTION=LEVEL",
        "DATAFILE": "FILE_COUNT=1 FILE_0=Data0000.dat",
        "LEVEL": "IMAGE_CONCAT_FACTOR=0 OVERLAP_X=0 OVERLAP_Y=0 MICROMETER_PER_PIXEL_X=0.25 MICROMETER_PER_PIXEL_Y=0.5 "
        f"IMAGE_FORMAT=JPEG IMAGE_FILL_COLOR_BGR=14544639 DIGITIZER_WIDTH={TILE_SIZE} DIGITIZER_HEIGHT={TILE_SIZE}",
    }
    text = "".join(f"[{name}] {fields} " for name, fields in sections.items())
    (directory / "slide/Slidedat.ini").write_text(text.replace(" ", "\n").replace("~", " "))
    (path := directory / "slide.mrxs").write_bytes(encode_jpeg(MACRO))
    return path


def write_vms(directory, image):
    image = pad_to_tiles(image, TILE_SIZE)
    (directory / "scan.jpg").write_bytes(encode_jpeg(image, restart_marker_blocks=4))
    (directory / "map.jpg").write_bytes(encode_jpeg(compute_box_mean(image, 8), restart_marker_rows=1))
    (directory / "macro.jpg").write_bytes(encode_jpeg(MACRO))
    fields = (
        "NoLayers=1 NoJpegColumns=1 NoJpegRows=1 ImageFile=scan.jpg MapFile=map.jpg MacroImage=macro.jpg SourceLens=20"
    )
    fields += f" PhysicalWidth={250 * image.shape[1]} PhysicalHeight={500 * image.shape[0]}"
    (path := directory / "slide.vms").write_text("\n".join(["[Virtual Microscope Specimen]", *fields.split()]))
    return path


def write_ome(directory, image):
    metadata = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    with tifffile.TiffWriter(path := directory / "slide.ome.tif", ome=True) as writer:
        options = {"tile": (TILE_SIZE, TILE_SIZE), "compression": "zstd"}
        writer.write(image, subifds=1, metadata=metadata, **options)
        writer.write(compute_box_mean(image, 2), subfiletype=1, **options)
        writer.write(LABEL, metadata={"Name": "label image"})
    return path


def write_qptiff(directory, image):
    def make_options(image_type):
        fields = f"<ImageType>{image_type}</ImageType><Objective>20x</Objective><Barcode>case 17</Barcode>"
        xml = f"<PerkinElmer-QPI-ImageDescription>{fields}</PerkinElmer-QPI-ImageDescription>"
        return {"description": xml, "software": "PerkinElmer-QPI", "metadata": None, **RESOLUTION}

    with tifffile.TiffWriter(path := directory / "slide.qptiff") as writer:
        writer.write(image, tile=(TILE_SIZE, TILE_SIZE), compression="lzw", **make_options("FullResolution"))
        writer.write(image[::8, ::8], **make_options("Thumbnail"))
        writer.write(compute_box_mean(image, 2), compression="lzw", subfiletype=1, **make_options("ReducedResolution"))
        writer.write(MACRO, **make_options("Overview"))
        writer.write(LABEL, **make_options("Label"))
    return path
