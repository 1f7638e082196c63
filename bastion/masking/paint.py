"""Puts stars over values, and leaves the escapes and line breaks inside them as they are."""

from wcwidth import wcwidth

from bastion.masking import escapes
from bastion.masking.detectors.contract import Span

_STARS = bytes(byte if byte < 0x20 else ord("*") for byte in range(256))


def paint(data: bytes, offset: int, values: list[Span], *, terminal: bool) -> bytes:
    """Masks `data`, which is at `offset` in its stream. Values are sorted; they may overlap or overhang."""
    if not values:
        return data
    plain = not escapes.has_tokens(data)
    pieces = []
    done = 0
    for start, end in values:
        start -= offset
        end -= offset
        if end <= done:
            continue
        if start > done:
            pieces.append(data[done:start])
            done = start
        if not (value := data[done:end]):
            break
        pieces.append(value.translate(_STARS) if plain and value.isascii() else _stars(value, terminal))
        done = end
    pieces.append(data[done:])
    return b"".join(pieces)


def _stars(value: bytes, terminal: bool) -> bytes:
    # Below U+1100 no character is wide.
    if (whole := value.decode(errors="surrogateescape")).isprintable() and not (terminal and max(whole) >= "\u1100"):
        return b"*" * len(whole)
    parts = escapes.TOKEN.split(value)
    parts[::2] = [
        "".join(_star(character, terminal) for character in text.decode(errors="surrogateescape")).encode()
        for text in parts[::2]
    ]
    return b"".join(parts)


def _star(character: str, terminal: bool) -> str:
    if character < " ":
        return character
    return "**" if terminal and wcwidth(character) == 2 else "*"
