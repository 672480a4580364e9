"""`python -m subband._command`: reads containers and URLs for the `info` and `decode` subcommands.

The executable starts it with a socket as descriptor 3. A message is a little-endian 64-bit length and that many bytes.
Messages are JSON, except for rows of samples. File names and other byte strings are hexadecimal.

| Request | Replies |
| --- | --- |
| The fields of `Settings`, once | `inputs`: the arguments, with each URL replaced by a name without credentials |
| ["describe", file] | `info`, `details`, `lines` and `warnings`, or `error` |
| ["estimate", file] | `bytes`, `input_bytes` and `frame_count`, or `error` |
| ["decode", file, ...] | For each image, `info` and `geojp2`, then `rows` and the samples of each strip. |
| | After each file, `warnings` and perhaps `error` |

A reply has no `info` for a file of an input directory that is not an image.
"""

import contextlib
import dataclasses
import json
import logging
import os
import socket
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._arrays import Array
from ._command_images import Result, Settings, estimate_result_bytes, plan_results
from ._containers.dicom.instances import NotAnImage, read_instances
from ._containers.listing import is_directory, list_files
from ._containers.sources import open_source, read_signature
from ._errors import DecodeWarning, Error
from ._image_file import ImageFile
from ._open import open
from ._storage.resolve import get_display_name, is_url, resolve_sources
from ._tiled_file import TiledImageFile

Message: TypeAlias = dict[str, Any] | Array

_SOCKET_DESCRIPTOR = 3
_LENGTH_BYTES = 8
_CODEC_FORMATS = ("j2k", "jp2", "jph", "jxr", "jpeg", "raw")

_thread_state = threading.local()


def _record_warning(message: Warning | str, category: type[Warning], *_: Any) -> None:
    if issubclass(category, DecodeWarning):
        _thread_state.warnings[str(message)] = None


def _encode_json_value(value: Any) -> Any:
    if isinstance(value, bytes | uuid.UUID):
        return value.hex() if isinstance(value, bytes) else value.hex
    return value.name if isinstance(value, np.dtype) else value.item()


def _format_error(error: Exception) -> str:
    message = (
        "out of memory" if isinstance(error, MemoryError) else str(error) if isinstance(error, Error) else repr(error)
    )
    return message.encode(errors="backslashreplace").decode()


def _get_container_name(file: ImageFile, source: Any) -> str | None:
    if not isinstance(file, TiledImageFile):
        return None
    signature = read_signature(open_source(source))
    if _core.is_dicom(signature) or is_directory(open_source(source)):
        return "dicom"
    return "tiff" if _core.is_tiff(signature) else "czi" if signature.startswith(b"ZISRAW") else file.vendor


def _collect_details(file: ImageFile, source: Any) -> dict[str, Any]:
    """Return the fields that `Info` lacks."""
    details: dict[str, Any] = {
        "format": file.info.format,
        "container": _get_container_name(file, source),
        "frames": file.frames,
    }
    if details["container"] is None:
        return details
    pyramid = zip(file._level_sizes, file.downsamples, strict=True)
    details |= {
        "pyramid": [{"width": width, "height": height, "downsample": factor} for (height, width), factor in pyramid],
        "vendor": file.vendor,
        "mpp": file.mpp,
        "objective_power": file.objective_power,
        "associated_images": list(file.associated_images),
        "crs": None,
        "transform": None,
    }
    try:
        details |= {"crs": file.crs, "transform": file.transform}
    except Error as error:
        warnings.warn(f"the georeferencing is omitted: {error}", DecodeWarning, stacklevel=1)
    return details


def _format_detail_lines(details: dict[str, Any]) -> list[tuple[str, str]]:
    formatters: dict[str, tuple[str, Callable[[Any], str]]] = {
        "container": ("container", str),
        "vendor": ("vendor", str),
        "mpp": ("pixel size", lambda mpp: f"{mpp[0]:g} x {mpp[1]:g} micrometers"),
        "objective_power": ("objective", "{:g}x".format),
        "associated_images": ("associated", ", ".join),
        "crs": ("crs", str),
        "transform": ("transform", lambda values: ", ".join(f"{value:.12g}" for value in values)),
    }
    lines = [(name, format_value(details[key])) for key, (name, format_value) in formatters.items() if details.get(key)]
    if details["frames"] > 1:
        lines.append(("frames", str(details["frames"])))
    if details["format"] not in _CODEC_FORMATS:
        lines.append(("compression", details["format"]))
    if len(pyramid := details.get("pyramid", [])) > 1:
        template = "{width} x {height}, downsample {downsample:g}"
        lines += [(f"level {index}", template.format_map(level)) for index, level in enumerate(pyramid)]
    return lines


def _count_input_bytes(source: Any) -> int:
    """Return the size of a file and of its sidecar files, or of the files of a directory."""
    opened = open_source(source)
    sources = [file.source for _, file in list_files(opened)] if is_directory(opened) else [opened.source]
    if isinstance(source, str) and source.lower().endswith((".mrxs", ".vms")):
        data_directory = source[: -len(".mrxs")] if source.lower().endswith(".mrxs") else os.path.dirname(source)
        sources += [file.source for _, file in list_files(open_source(data_directory))]
    byte_count = 0
    for file in sources:
        with contextlib.suppress(OSError):
            byte_count += os.path.getsize(file) if isinstance(file, str) else file.get_size()
    return byte_count


class _Server:
    """Answers the requests of one command."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._arguments: dict[str, Any] = {}
        self.input_names: list[str] = []
        arguments = [os.fsdecode(bytes.fromhex(name)) for name in settings.inputs]
        for index, (argument, source) in enumerate(zip(arguments, resolve_sources(arguments), strict=True)):
            name = get_display_name(argument) or argument
            if is_url(argument) and name in self._arguments:
                name += f" (argument {index + 1})"
            self._arguments[name] = source
            self.input_names.append(os.fsencode(name).hex())

    def answer_request(self, verb: str, *encoded_names: str) -> Iterator[Message]:
        names = [os.fsdecode(bytes.fromhex(name)) for name in encoded_names]
        if len(names) == 1:
            yield from self._process_file(verb, names[0])
            return
        # The executable limits the total size of the results of a request.
        with ThreadPoolExecutor(self._settings.threads or os.cpu_count()) as pool:
            for messages in pool.map(lambda name: list(self._process_file(verb, name)), names):
                yield from messages

    def _process_file(self, verb: str, name: str) -> Iterator[Message]:
        _thread_state.warnings = {}
        source, settings = self._arguments.get(name, name), self._settings
        reply: dict[str, Any] = {}
        try:
            with open(source, backend=settings.backend, threads=settings.threads, limits=settings.limits) as file:
                if verb == "describe":
                    reply = self._describe_file(file, source)
                elif verb == "estimate":
                    reply = self._estimate_results(file, source)
                else:
                    for result in plan_results(file, settings):
                        yield from self._generate_result_messages(result)
        except Exception as error:
            if isinstance(error, Error) and name not in self._arguments and self._is_dicom_without_image(name):
                _thread_state.warnings["left out: the DICOM file is not an image"] = None
            else:
                reply = {"error": _format_error(error)}
        texts = [text.encode(errors="backslashreplace").decode() for text in _thread_state.warnings]
        yield reply | {"warnings": texts}

    @staticmethod
    def _is_dicom_without_image(path: str) -> bool:
        with contextlib.suppress(Error):
            return read_instances([open_source(path)])[0] is NotAnImage.NO_PIXEL_DATA
        return False

    @staticmethod
    def _describe_file(file: ImageFile, source: Any) -> dict[str, Any]:
        details = _collect_details(file, source)
        return {"info": dataclasses.asdict(file.info), "details": details, "lines": _format_detail_lines(details)}

    def _estimate_results(self, file: ImageFile, source: Any) -> dict[str, Any]:
        byte_count, image_count = estimate_result_bytes(file, self._settings)
        return {"bytes": byte_count, "input_bytes": _count_input_bytes(source), "frame_count": image_count}

    @staticmethod
    def _generate_result_messages(result: Result) -> Iterator[Message]:
        yield {"info": dataclasses.asdict(result.info), "geojp2": result.geojp2}
        for rows in result.read_strips():
            yield {"rows": len(rows)}
            yield rows


def main() -> None:
    # Standard error is reserved for the command's one line per failure or warning.
    warnings.simplefilter("always")
    warnings.showwarning = _record_warning  # type: ignore[assignment]
    logging.disable()
    connection = socket.socket(fileno=_SOCKET_DESCRIPTOR)
    requests = connection.makefile("rb")

    def receive_message() -> Any:
        length = int.from_bytes(requests.read(_LENGTH_BYTES), "little")
        return json.loads(requests.read(length)) if length else None

    def send_message(message: Message) -> None:
        if isinstance(message, dict):
            data = json.dumps(message, default=_encode_json_value).encode()
            connection.sendall(len(data).to_bytes(_LENGTH_BYTES, "little") + data)
        else:
            connection.sendall(message.nbytes.to_bytes(_LENGTH_BYTES, "little"))
            connection.sendall(np.ascontiguousarray(message).view(np.uint8).data)

    with contextlib.suppress(ConnectionError):
        server = _Server(Settings(**receive_message()))
        send_message({"inputs": server.input_names})
        while request := receive_message():
            for reply in server.answer_request(*request):
                send_message(reply)


if __name__ == "__main__":
    main()
