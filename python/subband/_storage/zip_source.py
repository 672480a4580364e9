"""A member or a directory of a zip archive. Stored members are read by range, and deflated ones are inflated once."""

import os
import struct
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from subband._errors import Error, InvalidDataError, IoError, LimitExceededError, UnsupportedError

from .cache import LruCache
from .range_file import open_range_source
from .range_source import Range, RangeSource

# The signature, and the lengths of the name and of the extra field.
_LOCAL_HEADER = struct.Struct("<4s22xHH")
# Reads within this prefix of a deflated member, such as those of its headers, inflate only the prefix.
_PREFIX_BYTES = 32 << 10
_INFLATE_CHUNK_BYTES = 32 << 20
_MAX_IN_MEMORY_BYTES = 16 << 20
_MAX_INFLATED_BYTES = 16 << 30
_MAX_TEMPORARY_FILES = 128


class _Entry(NamedTuple):
    header_offset: int
    size: int
    compressed_size: int
    method: int
    crc: int
    is_encrypted: bool


class _TemporaryFile:
    """An unnamed file, which stays open until its last reader has finished."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        with tempfile.TemporaryFile() as file:
            file.writelines(chunks)
            file.flush()
            self.size, self._descriptor = file.tell(), os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)

    def read(self, offset: int, count: int) -> bytes:
        starts = range(offset, offset + count, _INFLATE_CHUNK_BYTES)
        return b"".join(
            os.pread(self._descriptor, min(_INFLATE_CHUNK_BYTES, offset + count - start), start) for start in starts
        )


_directories: LruCache[dict[str, _Entry]] = LruCache(1 << 20, lambda entries: len(entries) + 1000)
_inflated_bytes: LruCache[bytes] = LruCache(256 << 20, len)
_inflated_files: LruCache[_TemporaryFile] = LruCache(
    _MAX_INFLATED_BYTES, lambda file: max(file.size, _MAX_INFLATED_BYTES // _MAX_TEMPORARY_FILES)
)


def _read_directory(archive: RangeSource) -> dict[str, _Entry]:
    file, read = open_range_source(archive)
    try:
        members = zipfile.ZipFile(file).infolist()
    except Exception as error:
        raise read.error or InvalidDataError(f"{archive.name} is not a valid zip file: {error}") from None
    return {
        # Some Windows programs write backslashes.
        member.filename.replace("\\", "/").removeprefix("./").lstrip("/"): _Entry(
            member.header_offset,
            member.file_size,
            member.compress_size,
            member.compress_type,
            member.CRC,
            bool(member.flag_bits & 1),
        )
        for member in members
        if not member.filename.endswith(("/", "\\"))
    }


class ZipSource(RangeSource):
    def __init__(self, archive: RangeSource, member_name: str, entry: _Entry | None = None) -> None:
        self._archive, self._member_name, self._entry = archive, member_name.strip("/"), entry
        self._data_offset: int | None = None
        self.name, self.is_remote = f"zip://{self._member_name}::{archive.name}", archive.is_remote

    def __reduce__(self) -> tuple[Any, ...]:
        return ZipSource, (self._archive, self._member_name, self._entry)

    def get_size(self) -> int:
        return self._get_entry().size

    def get_content_key(self) -> Hashable:
        return self._archive.get_content_key(), self._member_name

    def read_ranges(self, ranges: Sequence[Range]) -> list[bytes | Error]:
        entry = self._get_entry()
        if entry.method == zipfile.ZIP_STORED:
            return self._archive.read_ranges(self._to_archive_ranges(ranges))
        key = self.get_content_key()
        if entry.size > 2 * _PREFIX_BYTES and all(offset + count <= _PREFIX_BYTES for offset, count in ranges):
            data = _inflated_bytes.get_or_create((key, "prefix"), self._inflate_prefix)
            if len(data) == _PREFIX_BYTES:
                return [data[offset : offset + count] for offset, count in ranges]
        if entry.size <= _MAX_IN_MEMORY_BYTES:
            data = _inflated_bytes.get_or_create(key, lambda: b"".join(self._inflate()))
            return [data[offset : offset + count] for offset, count in ranges]
        file = _inflated_files.get_or_create(key, self._inflate_to_file)
        return [file.read(offset, count) for offset, count in ranges]

    def is_cached(self, offset: int, count: int) -> bool:
        is_stored = self._get_entry().method == zipfile.ZIP_STORED
        return not is_stored or self._archive.is_cached(*self._to_archive_ranges([(offset, count)])[0])

    def prefetch(self, ranges: Sequence[Range]) -> None:
        if self._get_entry().method == zipfile.ZIP_STORED:
            self._archive.prefetch(self._to_archive_ranges(ranges))

    def is_directory(self) -> bool:
        if self._entry or self._member_name in (entries := self._get_entries()):
            return False
        return not self._member_name or any(name.startswith(f"{self._member_name}/") for name in entries)

    def list_files(self, recursive: bool) -> list[tuple[str, RangeSource]]:
        prefix = self._member_name and f"{self._member_name}/"
        return [
            (name[len(prefix) :], ZipSource(self._archive, name, entry))
            for name, entry in sorted(self._get_entries().items())
            if name.startswith(prefix) and (recursive or "/" not in name[len(prefix) :])
        ]

    def get_child(self, relative_name: str) -> RangeSource:
        return ZipSource(self._archive, f"{self._member_name}/{relative_name}")

    def get_parent(self) -> RangeSource:
        return ZipSource(self._archive, self._member_name.rpartition("/")[0])

    def _get_entries(self) -> dict[str, _Entry]:
        return _directories.get_or_create(self._archive.get_content_key(), lambda: _read_directory(self._archive))

    def _get_entry(self) -> _Entry:
        entry = self._entry = self._entry or self._get_entries().get(self._member_name)
        if entry is None:
            cause = "it is a directory" if self.is_directory() else "the zip file has no such member"
            raise IoError(f"cannot read {self.name}: {cause}")
        if entry.is_encrypted:
            raise UnsupportedError(f"{self.name} is encrypted")
        if entry.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnsupportedError(
                f"{self.name} has the compression method {entry.method}; only stored (0) and deflate (8) are supported"
            )
        return entry

    def _get_data_offset(self) -> int:
        if self._data_offset is None:
            entry, archive_size = self._get_entry(), self._archive.get_size()
            if not 0 <= entry.header_offset <= archive_size - _LOCAL_HEADER.size:
                raise InvalidDataError(f"the local header of {self.name} lies outside the zip file")
            # The same request reads the member's own headers. The name and the extra field take about 1 KiB at most.
            self._archive.prefetch([(entry.header_offset, 1024 + min(entry.compressed_size, _PREFIX_BYTES))])
            signature, *lengths = _LOCAL_HEADER.unpack(self._archive(entry.header_offset, _LOCAL_HEADER.size))
            offset = entry.header_offset + _LOCAL_HEADER.size + sum(lengths)
            has_wrong_size = entry.method == zipfile.ZIP_STORED and entry.size != entry.compressed_size
            if signature != b"PK\3\4" or offset + entry.compressed_size > archive_size or has_wrong_size:
                raise InvalidDataError(f"the local header of {self.name} at byte {entry.header_offset} is corrupt")
            self._data_offset = offset
        return self._data_offset

    def _to_archive_ranges(self, ranges: Sequence[Range]) -> list[Range]:
        start, size = self._get_data_offset(), self.get_size()
        return [(start + offset, max(min(count, size - offset), 0)) for offset, count in ranges]

    def _inflate_prefix(self) -> bytes:
        # Incompressible data grows by a few bytes.
        compressed = self._archive(self._get_data_offset(), min(self._get_entry().compressed_size, _PREFIX_BYTES + 256))
        try:
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(compressed, _PREFIX_BYTES)
        except zlib.error as error:
            raise InvalidDataError(f"cannot inflate {self.name}: {error}") from None

    def _inflate(self) -> Iterator[bytes]:
        """Yield the member in bounded chunks, and then verify its size and CRC-32."""
        entry, start = self._get_entry(), self._get_data_offset()
        inflater, size, crc = zlib.decompressobj(-zlib.MAX_WBITS), 0, 0
        for offset in range(0, entry.compressed_size, _INFLATE_CHUNK_BYTES):
            compressed = self._archive(start + offset, min(_INFLATE_CHUNK_BYTES, entry.compressed_size - offset))
            try:
                while size <= entry.size and (chunk := inflater.decompress(compressed, _INFLATE_CHUNK_BYTES)):
                    compressed, size, crc = inflater.unconsumed_tail, size + len(chunk), zlib.crc32(chunk, crc)
                    yield chunk
            except zlib.error as error:
                raise InvalidDataError(f"cannot inflate {self.name}: {error}") from None
        if (size, crc) != (entry.size, entry.crc):
            raise InvalidDataError(f"{self.name} is corrupt: its size or CRC-32 differs from the zip file's directory")

    def _inflate_to_file(self) -> _TemporaryFile:
        if (size := self.get_size()) > _MAX_INFLATED_BYTES:
            raise LimitExceededError(
                f"{self.name} inflates to {size} bytes, but the limit is {_MAX_INFLATED_BYTES}: extract it, or "
                "store it without compression"
            )
        try:
            return _TemporaryFile(self._inflate())
        except Error:
            raise
        except OSError as error:
            raise IoError(f"cannot inflate {self.name} into {tempfile.gettempdir()}: {error.strerror}") from error
