"""The bundle format: JSON lines, each a record, ending in a signed manifest. See docs/internals/bundle-format.md."""

import base64
import contextlib
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import orjson

VERSION = 1
MAX_LINE = 16 * 1024 * 1024
# This limits the bytes outside strings, each of which can take thirty times the memory once it is parsed.
MAX_STRUCTURE = 2 * 1024 * 1024
# A bundle must include the policy of these events. A local command's events may name a file that was never in force.
NEED_POLICY = ("policy", "session.start", "action")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)

BundleRecord = dict[str, Any]


class MalformedBundle(ValueError):
    """A fault in a bundle's form. Its message quotes nothing from the bundle."""


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def line(record: str, **fields: object) -> bytes:
    return orjson.dumps({"record": record, **fields}, option=orjson.OPT_APPEND_NEWLINE)


def manifest_text(origin: str, digest: bytes) -> str:
    return f"bastion-bundle/v{VERSION}\n{origin}\n{encode(digest)}\n"


def parse(data: bytes) -> BundleRecord:
    if len(data) > MAX_STRUCTURE:
        outside = len(data)
        for count, string in enumerate(_STRING.finditer(data)):
            outside -= string.end() - string.start() - 1
            if count > MAX_STRUCTURE:
                break
        if outside > MAX_STRUCTURE:
            raise MalformedBundle("it holds too many values")
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        raise MalformedBundle("it is not JSON") from None
    if not isinstance(value, dict):
        raise MalformedBundle("it is not a JSON object")
    return value


def text(record: BundleRecord, key: str) -> str:
    if not isinstance(value := record.get(key), str):
        raise MalformedBundle(f"its `{key}` is missing or is not text")
    return value


def number(record: BundleRecord, key: str) -> int:
    if type(value := record.get(key)) is not int or not 0 <= value < 1 << 63:
        raise MalformedBundle(f"its `{key}` is missing or is not a whole number")
    return value


def binary(record: BundleRecord, key: str, size: int | None = None) -> bytes:
    encoded = text(record, key)
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError:
        raise MalformedBundle(f"its `{key}` is not base64") from None
    if size is not None and len(data) != size:
        raise MalformedBundle(f"its `{key}` is not {size} bytes long")
    return data


class BundleReader:
    """An iterator over a bundle's records, one line in memory at a time. It ignores a BOM and CRLF."""

    def __init__(self, stream: BinaryIO, max_line: int) -> None:
        self._max_line = max_line
        self.number = 0
        self._stream = stream
        self._hash = hashlib.sha256()

    @property
    def digest(self) -> bytes:
        """The hash of the lines before the current one."""
        return self._hash.digest()

    def __iter__(self) -> Iterator[BundleRecord]:
        while data := self._stream.readline(self._max_line + 1):
            self.number += 1
            if len(data) > self._max_line:
                raise MalformedBundle(f"it is longer than {self._max_line >> 20} MiB, which --max-line can raise")
            if self.number == 1:
                if data.startswith((b"\xff\xfe", b"\xfe\xff", b"\x1f\x8b")):
                    raise MalformedBundle("the file is UTF-16 or compressed; give it as it was exported")
                data = data.removeprefix(b"\xef\xbb\xbf")
            whole, data = data.endswith(b"\n"), data.rstrip(b"\r\n")
            try:
                record = parse(data)
            except MalformedBundle:
                if whole or self.number == 1:
                    raise
                raise MalformedBundle("the bundle was cut off in the middle of it") from None
            yield record
            self._hash.update(data)
            self._hash.update(b"\n")


def unpack(stream: BinaryIO, folder: Path, max_line: int) -> int:
    """Writes a verified bundle's files to a new folder, and returns how many. Raises OSError or `MalformedBundle`."""
    folder.mkdir(0o700)
    count, file = 0, None
    with contextlib.ExitStack() as current:
        for record in BundleReader(stream, max_line):
            if record.get("record") == "data" and file:
                file.write(binary(record, "base64"))
                continue
            current.close()
            file = None
            if name := _file_name(record):
                file = current.enter_context((folder / name).open("xb"))
                count += 1
    return count


def _file_name(record: BundleRecord) -> str | None:
    """Whoever signed the bundle chose the names, so none may lead out of the folder or be hidden."""
    match record.get("record"):
        case "policy":
            name = f"policy-{text(record, 'version')}.toml"
        case "file":
            name = text(record, "name")
        case _:
            return None
    return re.sub(r"^[.-]|[^A-Za-z0-9.-]", "_", name)
