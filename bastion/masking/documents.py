"""Masking JSON so that it stays JSON. Whatever is not masked stays as it was written, large numbers included."""

import json
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\[\]:]|[^\s,{}\[\]:"]++', re.DOTALL)
HIDDEN = "***"

# A path of keys, which matches the end of a value's own or that of anything above it, and what to do with its text.
Path = tuple[tuple[str, ...], Callable[[str], str]]


def mask_json(text: str, starred: str, mask: Callable[[str], str], paths: Sequence[Path] = ()) -> str:
    """`starred` is the text as a stream would mask it, which knows of keys. `mask` is for one string, unescaped."""
    pieces, done = [], 0
    # For each open object or array: its current key, and what masks everything inside it.
    keys: list[str | None] = []
    covers: list[Callable[[str], str] | None] = []
    tokens = list(_TOKEN.finditer(text))
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        word = token[0]
        is_key = following is not None and following[0] == ":"
        if is_key and keys:
            keys[-1] = _string(word).lower()
        cover = (covers[-1] if covers else None) or (None if is_key else _cover(keys, paths))
        if word in "{[":
            keys.append(None)
            covers.append(cover)
        elif word in "}]":
            del keys[-1:], covers[-1:]
        elif word not in (":", "null"):
            found = starred[token.start() : token.end()] != word
            if cover or found or "\\" in word:
                value = _string(word)
                new = cover(value) if cover else mask(value)
                new = HIDDEN if found and new == value and not cover else new
                if new != value:
                    pieces += [text[done : token.start()], json.dumps(new, ensure_ascii=not new.isprintable())]
                    done = token.end()
    return "".join(pieces) + text[done:]


def _string(word: str) -> str:
    try:
        return str(json.loads(word, strict=False)) if word[0] == '"' else word
    except ValueError:
        return word


def _cover(keys: Sequence[str | None], paths: Sequence[Path]) -> Callable[[str], str] | None:
    named = [key for key in keys if key is not None] if paths and keys and keys[-1] is not None else []
    for path, cover in paths:
        if 0 < len(path) <= len(named) and all(map(fnmatchcase, named[-len(path) :], path)):
            return cover
    return None
