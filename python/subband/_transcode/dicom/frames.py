"""The frames of a DICOM Pixel Data element. Bytes that no frame accounts for make the file not convertible."""

import itertools
import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import uid

from subband import _core
from subband._containers import color as color_rules
from subband._containers.dicom import syntaxes
from subband._containers.libraries import import_optional_package
from subband._errors import InvalidDataError, TruncatedError
from subband._items import Color, Item
from subband._transcode.frames import (
    SourceFrame,
    check_frame_limits,
    decode_jpeg_samples,
    read_stream_header,
    translate_decoder_errors,
    translate_unsupported_error,
)
from subband._transcode.recoder import NotConvertibleError, OutputOptions, Recoder, TranscodeSettings, read_range

from .elements import DataSet
from .source import JPEG_SYNTAXES, NATIVE_SYNTAXES, PixelData, make_scanner_source

# OpenJPEG, and so pydicom, does not reliably decode deeper samples.
_MAX_BITS_STORED = 24
_MAX_PACKBITS_RATIO = 64
_JPEG_SOI = b"\xff\xd8"
_RLE_HEADER = struct.Struct("<16I")


class DicomFrameReader:
    def __init__(
        self, header: DataSet, pixel_data: PixelData, syntax: str, options: OutputOptions, recoder: Recoder
    ) -> None:
        self._header, self._pixel_data, self._syntax, self._recoder = header, pixel_data, syntax, recoder
        self.notes: list[str] = []
        self.photometric = header.get_text("PhotometricInterpretation")
        self.shape = self._get_size("Rows"), self._get_size("Columns"), self._get_size("SamplesPerPixel")
        self.frame_count = self._get_frame_count()
        self._bits_allocated, self._bits_stored = self._get_size("BitsAllocated"), self._get_size("BitsStored")
        self.is_signed = header.get_integer("PixelRepresentation") == 1
        self._reject_unsupported_samples()
        self.dtype = np.dtype(f"<{'ui'[self.is_signed]}{-(-self._bits_allocated // 8)}")
        self.frame_bytes = math.prod(self.shape) * self.dtype.itemsize
        check_frame_limits(self.shape, self.dtype.itemsize, recoder)
        self._settings = self._make_settings(options)
        self.quality = self._settings.quality
        self.color: Color | None = None
        """The color space of the new codestreams. It is set when the first frame is read."""
        self.is_irreversible = False
        """Whether the first frame is JPEG 2000 with the 9/7 wavelet."""
        self._sample_extractor = _core.SampleExtractor(self._bits_stored)

    def _get_size(self, keyword: str) -> int:
        if not (value := self._header.get_integer(keyword)):
            raise InvalidDataError(f"the DICOM attribute {keyword} is {'absent' if value is None else 0}")
        return value

    def _get_frame_count(self) -> int:
        text = self._header.get_text("NumberOfFrames") or "1"
        if not text.removeprefix("+").isdecimal():
            raise NotConvertibleError(f"its Number of Frames is {text[:20]!r}")
        return int(text) or 1

    def _reject_unsupported_samples(self) -> None:
        if self._bits_stored > _MAX_BITS_STORED:
            raise NotConvertibleError(
                f"its Bits Stored is {self._bits_stored}; JPEG 2000 readers take up to {_MAX_BITS_STORED} bits"
            )
        if self._bits_allocated not in (1, 8, 16, 32) or self._bits_stored > self._bits_allocated:
            raise NotConvertibleError(
                f"its Bits Allocated is {self._bits_allocated} and Bits Stored {self._bits_stored}"
            )
        has_sample_words = self._syntax in (*NATIVE_SYNTAXES, uid.RLELossless)
        if has_sample_words and (high_bit := self._header.get_integer("HighBit") or 0) >= self._bits_stored:
            raise NotConvertibleError(f"its samples do not start at the lowest bit: High Bit is {high_bit}")
        if self._bits_allocated == 1 and self.is_signed:
            raise NotConvertibleError("its samples are single bits with a sign")

    def _make_settings(self, options: OutputOptions) -> TranscodeSettings:
        header, quality, padding_range = self._header, options.quality, None
        is_label = header.get_text("SegmentationType") in ("BINARY", "LABELMAP") or self._bits_stored == 1
        if quality and (is_label or self.photometric == "PALETTE COLOR"):
            self.notes.append("kept exact: its samples are labels, or indices of a palette")
            quality = None
        if quality and (padding := header.get_integer("PixelPaddingValue", self.is_signed)) is not None:
            limit = header.get_integer("PixelPaddingRangeLimit", self.is_signed)
            padding_range = (padding, padding) if limit is None else (min(padding, limit), max(padding, limit))
        return TranscodeSettings(
            quality,
            options.coder,
            range_bits=options.bits if quality else None,
            bits=self._bits_stored,
            container_dtype=self.dtype,
            padding_range=padding_range,
        )

    def read_frames(self) -> Iterator[SourceFrame]:
        is_encapsulated = self._pixel_data.items is not None
        if self._syntax in NATIVE_SYNTAXES and is_encapsulated:
            offset = self._pixel_data.offset
            raise InvalidDataError(
                f"the DICOM pixel data at byte {offset} is encapsulated, but the transfer syntax is uncompressed"
            )
        if self._syntax not in NATIVE_SYNTAXES and not is_encapsulated:
            raise NotConvertibleError(
                f"its Pixel Data is not encapsulated, as the transfer syntax {self._syntax} requires"
            )
        names = (f"frame {index + 1}" for index in range(self.frame_count))
        if not is_encapsulated:
            for name, words in zip(names, self._read_native_frames(), strict=True):
                yield self._make_decoded_frame(name, words, self._get_declared_color())
            return
        for name, fragments in zip(names, self._group_fragments(), strict=True):
            stream = b"".join(read_range(self._pixel_data.file, *fragment) for fragment in fragments)
            with translate_decoder_errors(name):
                frame = self._make_encapsulated_frame(name, stream)
            yield frame

    def _get_declared_color(self) -> Color:
        if self.shape[2] != 3:
            return "stored"
        return "rgb" if self.photometric == "RGB" else "ycbcr" if self.photometric.startswith("YBR_FULL") else "stored"

    def _set_color(self, color: Color) -> None:
        if self.color not in (None, color):
            raise NotConvertibleError(f"its frames are in different color spaces: {self.color} and {color}")
        self.color = color

    def _read_native_frames(self) -> Iterator[NDArray[Any]]:
        file, offset, size, _ = self._pixel_data
        rows, columns, sample_count = self.shape
        # Some writers keep YBR_FULL_422 after they have upsampled the chroma.
        is_subsampled = self.photometric.endswith("_422") and size < self.frame_count * self.frame_bytes
        if is_subsampled and (self.photometric, sample_count, columns % 2) != ("YBR_FULL_422", 3, 0):
            raise NotConvertibleError(f"its samples are {self.photometric!r} with {columns} columns")
        frame_bits = rows * columns * (2 if is_subsampled else sample_count) * self._bits_allocated
        self._reject_surplus_bits(self.frame_count * frame_bits, frame_bits)
        for index in range(self.frame_count):
            start, skipped_bits = divmod(index * frame_bits, 8)
            data = read_range(file, offset + start, -(-(skipped_bits + frame_bits) // 8))
            if self._bits_allocated == 1:
                words = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")[skipped_bits:][:frame_bits]
            else:
                words = np.frombuffer(data, self.dtype)
            if is_subsampled:
                yield words.reshape(-1, 4)[:, [0, 2, 3, 1, 2, 3]].reshape(self.shape)
            elif sample_count > 1 and self._header.get_integer("PlanarConfiguration"):
                yield words.reshape(sample_count, rows, columns).transpose(1, 2, 0)
            else:
                yield words.reshape(self.shape)

    def _reject_surplus_bits(self, used_bits: int, frame_bits: int) -> None:
        """Only zero padding that is shorter than a frame may follow the frames."""
        file, offset, size, _ = self._pixel_data
        expected_size = -(-used_bits // 8)
        if size < expected_size:
            raise InvalidDataError(f"the DICOM pixel data has {size} bytes, not {expected_size}")
        start, bit_index = divmod(used_bits, 8)
        if size - expected_size < max(frame_bits // 8, 2):
            surplus = read_range(file, offset + start, size - start)
            if not int.from_bytes(surplus, "little") >> bit_index:
                return
        raise NotConvertibleError(
            f"its Pixel Data has {size} bytes with data beyond the {used_bits / 8:.12g} "
            "that Rows, Columns and Number of Frames describe"
        )

    def _group_fragments(self) -> list[list[tuple[int, int]]]:
        """Group by signature, which unlike the offset table also reveals surplus frames."""
        file, offset, _, items = self._pixel_data
        if not items or not (fragments := [item for item in items[1:] if item[1]]):
            raise TruncatedError(f"the DICOM pixel data at byte {offset} has no fragment")
        if len(fragments) > self.frame_count and self._syntax != uid.RLELossless:
            counts = _core.group_dicom_fragments(make_scanner_source(file), fragments, self.frame_count)
            frames = [
                fragments[begin:end] for begin, end in itertools.pairwise(itertools.accumulate(counts, initial=0))
            ]
        else:
            frames = [[fragment] for fragment in fragments]
        if len(frames) > self.frame_count:
            raise NotConvertibleError(f"its Pixel Data holds {len(frames)} frames, but it declares {self.frame_count}")
        if len(frames) < self.frame_count:
            raise InvalidDataError(
                f"the DICOM pixel data at byte {offset} holds {len(frames)} frames, not {self.frame_count}"
            )
        self._reject_reordered_frames([frame[0][0] - items[1][0] for frame in frames], items[0])
        return frames

    def _reject_reordered_frames(self, frame_offsets: list[int], basic_table: tuple[int, int]) -> None:
        tables = (
            (read_range(self._pixel_data.file, *basic_table), 4),
            (self._header.get_bytes("ExtendedOffsetTable"), 8),
        )
        for table, entry_bytes in tables:
            offsets = np.frombuffer(table, f"<u{entry_bytes}", len(table) // entry_bytes).tolist()
            is_usable = len(offsets) == len(frame_offsets) and any(offsets) and set(offsets) <= set(frame_offsets)
            if is_usable and offsets != frame_offsets:
                raise NotConvertibleError("its offset table lists the frames in another order than they are stored")

    def _make_encapsulated_frame(self, name: str, stream: bytes) -> SourceFrame:
        if self._syntax == uid.RLELossless:
            return self._make_decoded_frame(name, self._decode_rle(stream), self._get_declared_color())
        header = read_stream_header(name, stream, is_jpeg=stream.startswith(_JPEG_SOI))
        if header.shape != self.shape:
            raise NotConvertibleError(f"{name} has the shape {header.shape}, but its attributes describe {self.shape}")
        if (header.process == "jpeg2000") == (self._syntax in JPEG_SYNTAXES):
            raise NotConvertibleError(f"{name} is not coded as its transfer syntax {self._syntax} requires")
        color, conflict = color_rules.resolve_color(stream, color_rules.get_dicom_color(self.photometric))
        if conflict and conflict not in self.notes:
            self.notes.append(conflict)
        if not header.is_decodable:
            words = decode_jpeg_samples(name, stream, header, self._recoder, "dicom")
            if header.precision > 8 * self.dtype.itemsize:
                raise NotConvertibleError(
                    f"{name} has {header.precision} bits, but Bits Allocated is {self._bits_allocated}"
                )
            return self._make_decoded_frame(name, words.astype(self.dtype), color, header)
        # JPEG's YCbCr goes through RGB, since readers of JPEG 2000 would upsample it differently.
        is_jpeg2000 = self._syntax in syntaxes.JPEG_2000
        output_color = "rgb" if color == "ycbcr" and not is_jpeg2000 else color
        if self.color is None:
            self.is_irreversible = header.is_irreversible
        self._set_color(output_color)
        settings = self._settings._replace(keeps_components=is_jpeg2000, is_rgb=output_color == "rgb")
        item = Item(stream, color=color if output_color == "rgb" else "stored")
        return SourceFrame(name, item, settings, self.frame_bytes + len(stream), header.comments)

    def _decode_rle(self, stream: bytes) -> NDArray[Any]:
        """PS3.5 G: one PackBits segment for each byte of each sample, from the most significant."""
        imagecodecs = import_optional_package("imagecodecs", "dicom")
        rows, columns, sample_count = self.shape
        segment_count, *offsets = _RLE_HEADER.unpack_from(stream.ljust(_RLE_HEADER.size))
        bounds = [*offsets[:segment_count], len(stream)]
        expected_count = sample_count * self.dtype.itemsize
        if segment_count != expected_count or bounds != sorted(bounds) or bounds[0] < _RLE_HEADER.size:
            raise InvalidDataError(f"the RLE header does not describe {expected_count} segments in {len(stream)} bytes")
        if stream[_RLE_HEADER.size : bounds[0]].strip(b"\0"):
            raise NotConvertibleError("an RLE frame has data before its first segment")
        planes, pixel_count = [], rows * columns
        for start, end in itertools.pairwise(bounds):
            # The excess capacity shows whether the segment has surplus data.
            capacity = min(4 * pixel_count, _MAX_PACKBITS_RATIO * (end - start))
            plane = np.frombuffer(imagecodecs.packbits_decode(stream[start:end], out=capacity), np.uint8)
            if self._bits_allocated == 1 and plane.size < pixel_count:
                plane = np.unpackbits(plane, bitorder="little")
            if plane.size < pixel_count:
                raise TruncatedError(f"the RLE segment at byte {start} has {plane.size} of {pixel_count} samples")
            if plane[pixel_count:].any():
                raise NotConvertibleError("an RLE segment has data beyond Rows x Columns")
            planes.append(plane[:pixel_count])
        return np.stack(planes, axis=-1).view(self.dtype.newbyteorder(">")).astype(self.dtype).reshape(self.shape)

    def _make_decoded_frame(
        self, name: str, words: NDArray[Any], color: Color, header: _core.StreamHeader | None = None
    ) -> SourceFrame:
        """`header` is that of the JPEG or JPEG-LS stream that `words` were decoded from."""
        self._set_color(color)
        with translate_unsupported_error(name):
            data = self._sample_extractor.extract_samples(words, header)
        samples = words if data is None else np.frombuffer(data, words.dtype).reshape(words.shape)
        settings = self._settings._replace(is_rgb=color == "rgb")
        return SourceFrame(name, samples, settings, self.frame_bytes, header.comments if header else ())
