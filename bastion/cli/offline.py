"""`bastion audit verify BUNDLE`, which needs no server. It reads files, so it is not in the tree that ssh reaches."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

import click

from bastion.audit import verify_bundle
from bastion.audit.bundle import MAX_LINE, MalformedBundle, unpack
from bastion.audit.checkpoint import LONGEST_NOTE, Checkpoint, Verifier
from bastion.cli.verdict import verdict
from recordings.sanitise import printable


def _read(path: Path) -> str:
    """Reads a text file as an editor or a mail program may have left it. Raises ValueError."""
    try:
        with path.open("rb") as file:
            data = file.read(LONGEST_NOTE + 1)
        if len(data) > LONGEST_NOTE:
            raise ValueError(f"it is longer than {LONGEST_NOTE >> 10} KiB")
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except OSError as error:
        raise ValueError(f"it cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError("it is not text") from None
    return text.replace("\r\n", "\n").strip()


def _verifier(key: str) -> Verifier:
    try:
        is_line = key.strip().startswith("bastion/") and "+" in key and not os.path.exists(key)
        return Verifier.parse(key.strip() if is_line else _read(Path(key)))
    except ValueError as error:
        raise click.BadParameter(f"{printable(key[:200])}: {error}", param_hint="--key") from None


def _checkpoint(path: Path, verifier: Verifier) -> Checkpoint:
    try:
        text = _read(path) + "\n"
        # A receiver's message, saved as it came, contains the note as a JSON string.
        quoted = re.findall(r'"checkpoint":\s*("(?:[^"\\]|\\.)*+")', text)
        return verifier.open(json.loads(quoted[-1]) if quoted else text)
    except ValueError as error:
        raise click.ClickException(f"the checkpoint {printable(str(path))} cannot be used: {error}") from None


def _scope(report: verify_bundle.BundleReport, older: dict[str, Checkpoint]) -> Iterator[str]:
    yield f"It was exported at {report.created}, when the log had {report.size} events."
    if report.partial:
        filters = ", ".join(f"{name}={value}" for name, value in report.filters.items())
        yield (
            f"This bundle is partial ({filters}): {report.omitted} events are left out, "
            "and only a whole bundle can show that none of them matches."
        )
    for name, checkpoint in older.items():
        yield f"The log extends {name}, of {checkpoint.size} events."
    if not older:
        yield "Whoever holds the log's key could have rewritten it: --checkpoint compares it with an earlier one."


@click.command("verify", context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("bundle", type=click.File("rb"))
@click.option("--key", required=True, help="The line that `audit key` printed, or a file with it.")
@click.option("--checkpoint", "notes", type=Path, multiple=True, help="A file with an earlier checkpoint.")
@click.option("--extract", type=Path, help="If it verifies, write its recordings and policies into this new folder.")
@click.option("--max-line", type=click.IntRange(1, 4096), default=MAX_LINE >> 20, help="The longest line, in MiB.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def verify(
    bundle: BinaryIO, key: str, notes: tuple[Path, ...], extract: Path | None, max_line: int, as_json: bool
) -> None:
    """Check a bundle, with no server."""
    if extract and (os.path.lexists(extract) or not bundle.seekable()):
        raise click.UsageError("--extract needs a folder that does not exist yet, and a bundle that is a file.")
    verifier = _verifier(key)
    older = {f"the checkpoint {path}": _checkpoint(path, verifier) for path in notes}
    try:
        report = verify_bundle.verify(bundle, verifier, older, max_line << 20)
    except OSError as error:
        raise click.ClickException(f"the bundle cannot be read: {error.strerror}") from None
    if as_json:
        click.echo(json.dumps(asdict(report), indent=2))
    else:
        lines = [*verdict(report, "the bundle"), *(() if report.problems else _scope(report, older))]
        click.echo("\n".join(map(printable, lines)))
    if extract and not report.problems:
        try:
            bundle.seek(0)
            click.echo(f"bastion: {unpack(bundle, extract, max_line << 20)} files are in {extract}", err=True)
        except (OSError, MalformedBundle) as error:
            raise click.ClickException(f"the bundle cannot be extracted: {printable(str(error))}") from None
    raise SystemExit(1 if report.problems else 0)
