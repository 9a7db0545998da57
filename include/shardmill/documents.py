"""What all documents share, whether they are settings in `spec` or stored files in `format`."""

import hashlib
import re
import secrets
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Self

import google_crc32c
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from shardmill.errors import FormatError

CHECKSUM = "checksum"
"""The last key of a sealed document: the CRC32C, in hexadecimal, of all the bytes before it."""
_SEAL = re.compile(rb',"checksum":"([0-9a-f]{8})"\}')
_SEAL_SIZE = len(',"checksum":"00000000"}')


class DamagedError(FormatError):
    """A stored document is cut short or altered, so it is not what was written."""


class Document(BaseModel):
    """A stored document. Unknown keys are ignored, so a later release can add some."""

    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="strings")

    @classmethod
    def parse(cls, data: bytes, uri: str, context: Any = None) -> Self:
        if is_altered(data):
            raise DamagedError(f"{uri} is damaged: it does not have its checksum.")
        try:
            return cls.model_validate_json(data, context=context)
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] == "json_invalid":
                raise DamagedError(f"{uri} is damaged: it is cut short, or is not JSON.") from None
            where = ".".join(map(str, first["loc"]))
            cause = first["msg"].removeprefix("Value error, ")
            raise FormatError(f"{uri} cannot be used: {where}{': ' if where else ''}{cause}") from None

    def dump(self) -> bytes:
        return self.model_dump_json().encode()

    def sealed(self) -> bytes:
        """Dump it with a checksum inside, for a document whose checksum no other document records."""
        body = self.dump()[:-1]
        return b'%s,"%s":"%08x"}' % (body, CHECKSUM.encode(), google_crc32c.value(body))

    def digest(self) -> str:
        return digest(self.dump())

    def but(self, **changes: Any) -> Self:
        """Make a copy with some fields changed. The new values are not validated."""
        return self.model_copy(update=changes)


class Setting(Document):
    """A part of a spec. People type these, so an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True)

    def with_defaults(self, **values: Any) -> Self:
        """Make a copy with other values for some settings, which does not count as setting them."""
        copy = self.model_copy()
        vars(copy).update(values)
        return copy


def unless(default: Any) -> Any:
    """Declare a field that is left out of the stored document while it has its default."""
    return Field(default=default, exclude_if=lambda value: value == default)


def is_sealed(data: bytes) -> bool:
    """Tell whether a stored document ends with a checksum."""
    return bool(_SEAL.fullmatch(data[-_SEAL_SIZE:]))


def is_altered(data: bytes) -> bool:
    """Tell whether a stored document has a checksum that its bytes do not match."""
    seal = _SEAL.fullmatch(data[-_SEAL_SIZE:])
    return seal is not None and int(seal[1], 16) != google_crc32c.value(data[:-_SEAL_SIZE])


def digest(*parts: bytes | str | int) -> str:
    """Make a name for some content, from 96 bits of its SHA-256."""
    joined = b"\0".join(part if isinstance(part, bytes) else str(part).encode() for part in parts)
    return hashlib.sha256(joined).hexdigest()[:24]


def fresh_name(owner: str) -> str:
    """Make a name that was never used, so that no build can reuse a file that gc is about to delete.

    It starts with the id of a source or of a lease, which is how gc knows who may still need it.
    """
    return f"{owner}-{secrets.token_hex(6)}"


def _inside_dataset(path: str) -> str:
    if "\\" in path or ":" in path or not {"", ".", ".."}.isdisjoint(path.split("/")):
        raise ValueError(f"the path {path!r} leaves the dataset")
    return path


class File(Document):
    """A file that shardmill wrote. Its path is relative to the dataset, and holds its checksum."""

    path: Annotated[str, AfterValidator(_inside_dataset)]
    bytes: int
    crc32c: int


def checked_pieces(file: File, pieces: Iterable[bytes], fault: str) -> Iterator[bytes]:
    """Pass a file's pieces on. After the last, raise `fault` unless they had its size and checksum."""
    size = crc32c = 0
    for piece in pieces:
        size, crc32c = size + len(piece), google_crc32c.extend(crc32c, piece)
        yield piece
    if (size, crc32c) != (file.bytes, file.crc32c):
        raise FormatError(fault)
