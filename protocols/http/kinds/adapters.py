"""The adapter of each kind of HTTP target, as its declaration names it."""

from pkgutil import resolve_name

from protocols.http.session import Kinds
from protocols.registry import declarations

KINDS: Kinds = {name: resolve_name(kind.adapter) for name, kind in declarations().items() if hasattr(kind, "adapter")}
