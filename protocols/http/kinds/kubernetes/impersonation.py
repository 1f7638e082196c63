"""The headers that tell the API server who the user is."""

from protocols.contract import Code, Refused
from protocols.http.model import Headers


def headers(prefix: str, user: str, groups: tuple[str, ...]) -> Headers:
    """A group that cannot be named is left out, which can only take rights away."""
    if not _usable(prefix + user):
        raise Refused(Code.IMPERSONATION, f"{(prefix + user)[:100]!r} cannot be a user's name in Kubernetes")
    names = [("impersonate-user", prefix + user)]
    names += [("impersonate-group", prefix + group) for group in groups if _usable(prefix + group)]
    # The server reads a header's bytes as UTF-8.
    return [(key, name.encode().decode("latin-1")) for key, name in names]


def _usable(name: str) -> bool:
    """`system:` names are the cluster's own. Space at the ends of a header is dropped, which would make another name.

    After a comma, a proxy that joins and splits headers would see a second name.
    """
    reserved = any(part.strip().lower().startswith("system:") for part in name.split(","))
    return bool(name) and name.isprintable() and name == name.strip() and not reserved
