"""What the names in a routine's body mean, under its own search path and role or under its caller's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from protocols.postgres.analysis.functions import SAFE
from protocols.postgres.analysis.routines import Naming
from protocols.sql import ir
from protocols.sql.programs import Program
from protocols.sql.schema import Catalogue, Relation, Routine, not_harmless

_SCHEMA = re.compile(r'"((?:[^"]|"")*)"|([^\s,]+)')


def path_of(setting: str) -> tuple[str, ...]:
    parts = (quoted.replace('""', '"').encode() or bare.encode().lower() for quoted, bare in _SCHEMA.findall(setting))
    return tuple(part[:63].decode(errors="ignore") for part in parts)


class SessionNames(Catalogue, Protocol):
    """What a statement's catalogue can tell of names under another search path."""

    goes_by_path: bool
    doubt: str | None

    def schemas_with_type(self, name: str) -> set[str]: ...

    def on_path(self, name: ir.Name, path: Sequence[str]) -> Relation: ...

    def routine_on(self, callee: ir.Callee, view: Relation | None, path: tuple[str, ...] | None) -> Routine: ...

    def session_path(self) -> tuple[tuple[str, ...], str]: ...

    def naming(self, program: Program) -> Naming: ...


@dataclass(frozen=True)
class BodyCatalogue(Catalogue):
    """The catalogue for one routine's body. The routines that it calls inherit its path and its role."""

    safe = SAFE
    quote = '"'
    _session: SessionNames
    _naming: Naming = field(default_factory=Naming)

    def inside(self, program: Program) -> Catalogue:
        own, outer = self._session.naming(program), self._naming
        naming = replace(own, path=outer.path if own.path is None else own.path, definer=own.definer or outer.definer)
        written = naming.path is None or "$user" in naming.path
        self._session.goes_by_path |= written and not naming.resolved
        for name in sorted(own.types):
            if self._is_ambiguous(name, own.path, naming.path):
                why = f"it declares a variable by {name}, which more than one schema has; give the schema there"
                self._session.doubt = not_harmless(program.object, why)
        return BodyCatalogue(self._session, naming)

    def for_defaults(self) -> Catalogue:
        """The server prints a default for the session's search path."""
        return BodyCatalogue(self._session, replace(self._naming, resolved=True))

    def _is_ambiguous(self, type_name: str, own: Sequence[str] | None, path: Sequence[str] | None) -> bool:
        """A variable keeps the type that its first call found, under whatever search path that call had."""
        schemas = self._session.schemas_with_type(type_name)
        if len(schemas) > 1 and "pg_catalog" in schemas:
            # The server's own types come first, after temporary ones, unless the path says otherwise.
            written = self._session.session_path()[0] if path is None else path
            return "pg_temp" in schemas or "pg_catalog" in written[1:]
        return len(schemas if own is None or "$user" in own else schemas & {"pg_temp", *own}) > 1

    @property
    def _path(self) -> tuple[str, ...] | None:
        """None if it is the session's."""
        naming = self._naming
        if naming.resolved or (naming.path is None and naming.definer is None):
            return None
        written, role = self._session.session_path()
        schemas = written if naming.path is None else naming.path
        return ("pg_catalog", *(naming.definer or role if each == "$user" else each for each in schemas if each))

    def relation(self, name: ir.Name, view: Relation | None) -> Relation:
        if view or (self._path is None and not (self._naming.definer and len(name) > 1)):
            return self._session.relation(name, view)
        return self._session.on_path(name, self._path or ())

    def routine(self, callee: ir.Callee, view: Relation | None) -> Routine:
        return self._session.routine(callee, view) if view else self._session.routine_on(callee, None, self._path)

    def created(self, name: ir.Name) -> Relation:
        return self._session.created(name)

    def dependents(self, cascade: ir.Cascade) -> Sequence[str]:
        return self._session.dependents(cascade)
