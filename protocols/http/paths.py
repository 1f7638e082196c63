"""One spelling for each path, so that what is checked is what the target is asked for."""

import re
import string
from urllib.parse import unquote

from protocols.contract import Code, Refused

_UNRESERVED = frozenset(string.ascii_letters + string.digits + "-._~")
_ESCAPE = re.compile(r"%([0-9A-Fa-f]{2})")
# Some servers take these for a step up, after decoding the path once or twice or dropping its parameters.
_HIDDEN_STEP = re.compile(r"(?:^|[/\\])\.\.?[ .]*(?:$|[/\\;])|[\\\x00-\x1f\x7f]")


def split(target: str) -> tuple[str, str]:
    path, _, query = target.partition("?")
    if not path.startswith("/") or "#" in target or re.search(r"%(?![0-9A-Fa-f]{2})", path):
        raise Refused(Code.MALFORMED, "the request must name a path, in which each % starts an escape")
    parts: list[str] = []
    for part in _ESCAPE.sub(_canonical, path).split("/"):
        if part == "..":
            del parts[-1:]
        elif part not in ("", "."):
            parts.append(part)
    folder = parts and re.search(r"/(\.|%2[eE]){0,2}$", path)
    path = "/" + "/".join(parts) + "/" * bool(folder)
    if _HIDDEN_STEP.search(unquote(path)) or _HIDDEN_STEP.search(unquote(unquote(path))):
        raise Refused(Code.MALFORMED, "the path has a backslash, a control character or a disguised `..`")
    return path, query


def _canonical(escape: re.Match[str]) -> str:
    character = chr(int(escape[1], 16))
    return character if character in _UNRESERVED else escape[0].upper()


def named(path: str) -> str:
    """A path as a policy writes it: decoded, except for a slash that is part of a name."""
    return "/".join(unquote(part).replace("/", "%2F") for part in path.split("/"))


def aliases(path: str) -> tuple[str, ...]:
    """The other paths that some servers take for this one. A rule on any of them applies."""
    decoded = re.sub("/+", "/", unquote(unquote(path)))
    bare = re.sub("/+", "/", re.sub(r";[^/]*", "", decoded))
    forms = {form for text in (decoded, bare) for form in (text, text.lower())}
    slashed = {form.rstrip("/") + end for form in forms for end in ("", "/")}
    return tuple(sorted(slashed - {"", named(path)}))
