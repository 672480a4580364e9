"""Parses the untrusted XML of slide files."""

import base64
import binascii
from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from subband._errors import InvalidDataError

# Property names are element paths, so these two limits keep their total size linear in that of the document.
_MAX_DEPTH = 64
MAX_PROPERTY_NAME_LENGTH = 1024


def _reject_entity(name: str, *declaration: object) -> NoReturn:
    raise InvalidDataError(f"the slide's XML declares the entity {name!r}, and entities are not expanded")


def parse_xml(document: str | bytes) -> Element:
    """Return the root element. Names lose their namespaces.

    Raises:
        InvalidDataError: `document` is malformed, declares an entity, or is nested too deeply.
    """
    builder, parser, depth = TreeBuilder(), expat.ParserCreate(), 0

    def start_element(name: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > _MAX_DEPTH:
            raise InvalidDataError(f"the slide's XML is nested more than {_MAX_DEPTH} elements deep")
        builder.start(name.rpartition(":")[2], attributes)

    def end_element(name: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(name.rpartition(":")[2])

    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, _reject_entity
    parser.buffer_text = True
    try:
        parser.Parse(document.strip(b"\0 \t\r\n") if isinstance(document, bytes) else document.strip("\0 \t\r\n"), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InvalidDataError(f"the slide's XML is malformed: {error}") from error
    return builder.close()


def parse_optional_xml(document: str | bytes) -> Element:
    """Parse metadata that the pixels do not depend on. If it is invalid, return an empty element."""
    try:
        return parse_xml(document)
    except InvalidDataError:
        return Element("")


def decode_base64(text: str) -> bytes:
    """Return no bytes if `text` is invalid."""
    try:
        return base64.b64decode(text + "==")
    except (binascii.Error, ValueError):
        return b""


def decode_base64_text(text: str) -> str:
    return decode_base64(text).partition(b"\0")[0].decode(errors="replace")
