"""What one session knows of its database's catalogue, and the check that this is still true."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from protocols.contract import FieldMasks, RoughType
from protocols.contract.tables import Table, TableColumn, TableUse
from protocols.postgres.analysis import lookups, routines
from protocols.postgres.analysis.definitions import written_type
from protocols.postgres.analysis.functions import SAFE, Candidate, judge
from protocols.postgres.analysis.lookups import Fact
from protocols.postgres.analysis.parsing import parse
from protocols.postgres.analysis.queries import QueryTranslator
from protocols.postgres.analysis.routines import Naming
from protocols.postgres.analysis.search_path import BodyCatalogue, path_of
from protocols.postgres.analysis.value_types import value_type
from protocols.sql import ir
from protocols.sql.catalogue import Ask, LazyCatalogue, TextRows
from protocols.sql.lineage import Lineage, follow
from protocols.sql.programs import Program
from protocols.sql.schema import OWN_ROUTINES, Attribute, Catalogue, Relation, Routine

_MAX_FACTS = 20_000
# A statement must be checked this often before a quicker check is worth preparing.
_FULL_CHECKS = 3
_IMPLICIT = ("ctid", "xmin", "xmax", "cmin", "cmax", "tableoid")
_SAMPLES_DATA = re.compile(r"pg_stats(_ext(_exprs)?)?|pg_statistic(_ext_data)?")
# These contain data or credentials, so reading them needs a grant like any table.
_GUARDED = re.compile(r"pg_(largeobject|authid|shadow|user_mapping|(hba|ident)_file_\w+|file_settings)")
_QUOTING = (("pg_stat_activity", "query"), ("pg_stat_statements", "query"))
# By pg_type's typcategory.
_TYPES: Mapping[str, RoughType] = {"S": "text", "N": "number", "D": "time", "B": "boolean"}
_CHANGED = "{} was changed by another session after this transaction began; end the transaction and try again"


@dataclass
class CatalogueCache:
    """A cache of facts that were true together. They are dropped together, since each may refer to others."""

    stamps: dict[Fact, str] = field(default_factory=dict)
    details: dict[Fact, Any] = field(default_factory=dict)
    relations: dict[str, Relation] = field(default_factory=dict)
    tables: dict[str, TableUse] = field(default_factory=dict)
    # For each view, the oids of the relations that its definition names.
    links: dict[Relation, dict[ir.Name, str]] = field(default_factory=dict)
    # For each view, the oids of everything else that it uses, apart from what is built in.
    calls: dict[Relation, list[str]] = field(default_factory=dict)
    # Each routine by its oid, and what decides the meaning of the names in it.
    programs: dict[str, Program] = field(default_factory=dict)
    namings: dict[Program, Naming] = field(default_factory=dict)
    dependents: dict[ir.Cascade, list[str]] = field(default_factory=dict)

    @property
    def full(self) -> bool:
        return len(self.stamps) > _MAX_FACTS

    async def learn(self, ask: Ask, wanted: set[Fact], cascades: Iterable[ir.Cascade]) -> bool:
        """Looks facts up. Returns False if a cached fact has changed, which makes the whole cache useless."""
        seen: set[Fact] = set()
        while wanted:
            seen |= wanted
            rows, wanted = await ask(lookups.facts(wanted, details=True)), set()
            for kind, key, stamp, detail in rows:
                fact = kind or "", key or ""
                if self.stamps.setdefault(fact, stamp or "") != (stamp or ""):
                    return False
                found = self.details[fact] = json.loads(detail or "null")
                if kind in ("name", "placed"):
                    oids = self.stamps[fact].split(" ")[:1]
                elif kind == "relation" and found:
                    oids = [*found["parents"], *(link[0] for link in found["links"])]
                else:
                    oids = []
                wanted |= {("relation", oid) for oid in oids if oid} - seen
        for cascade in cascades:
            rows = await ask(lookups.dependents(cascade.verb, cascade.name, schema=cascade.schema))
            self.dependents[cascade] = [f"{_schema(schema or '')}.{name}" for schema, name in rows]
        return True


@dataclass(eq=False)
class StatementCatalogue(LazyCatalogue):
    """The catalogue for one pass over one statement. With no cache, names are taken as they stand."""

    safe = SAFE
    quote = '"'
    max_passes = 12
    _ask: Ask
    _cache: CatalogueCache | None
    _vouched: Sequence[str]
    # It discards all that is cached, and returns an empty cache.
    _start_over: Callable[[], CatalogueCache]
    _user_types: bool = True
    _routines: dict[tuple[ir.Callee, Relation | None, tuple[str, ...] | None], Routine] = field(default_factory=dict)
    basis: dict[Fact, str] = field(default_factory=dict)
    wanted: set[Fact] = field(default_factory=set)
    cascades: set[ir.Cascade] = field(default_factory=set)
    views: set[str] = field(default_factory=set)
    named_tables: set[str] = field(default_factory=set)
    tables: set[TableUse] = field(default_factory=set)
    # The ids of extensions' types that are text in both wire formats, as `citext` is.
    text_types: set[int] = field(default_factory=set)
    missing: bool = False
    # One of its relations hides another of the same name, further along the search path.
    hides: bool = False
    # Whether it has met anything but the server's own relations, functions and types.
    met_user_objects: bool = False
    # It has followed a routine, and one whose names go by the session's search path at the moment when it runs.
    calls_routines: bool = False
    goes_by_path: bool = False
    # Why the names in one of those routines cannot be resolved.
    doubt: str | None = None
    # The oids of the tables below its own, and of their other parents.
    _family: set[str] = field(default_factory=set)
    _sets_settings: bool = False
    _checks: int = 0
    # The quick check's stamp, from just before the last full look-up that found nothing changed.
    _since: str | None = None
    # That stamp, if the latest check gave it too.
    stamp: str | None = None

    @cached_property
    def _check(self) -> str:
        return lookups.facts(self.basis, details=False)

    @cached_property
    def quick_check(self) -> lookups.QuickCheck:
        return lookups.quick_check(self.basis, self._family)

    async def follow(self, script: ir.Script, fields: FieldMasks) -> Lineage:
        return await self.run(partial(self._follow, script, fields))

    def _follow(self, script: ir.Script, fields: FieldMasks) -> Lineage:
        lineage = follow(script, self, fields)
        if (lineage.doubt or self.calls_routines) and self._cache and self.is_complete() and not self.met_user_objects:
            # Operators and casts for the database's own types cannot apply where no such type is in play.
            without = StatementCatalogue(self._ask, self._cache, self._vouched, self._start_over, _user_types=False)
            lineage = follow(script, without, fields)
        if self.goes_by_path and self._sets_settings:
            lineage = lineage.doubted("set_config could change what the names in a routine mean; call it separately")
        return lineage.doubted(self.doubt) if self.doubt else lineage

    def is_complete(self) -> bool:
        return not (self.wanted or self.cascades)

    async def look_up(self) -> "StatementCatalogue":
        assert self._cache
        consistent = await self._cache.learn(self._ask, self.wanted, self.cascades)
        cache = self._cache if consistent else self._start_over()
        return StatementCatalogue(self._ask, cache, self._vouched, self._start_over)

    def give_up(self, lineage: Lineage) -> Lineage:
        why = "the catalogue keeps changing"
        return replace(lineage.doubted(why), doubt=why)

    async def unchanged(self) -> bool:
        since, self.stamp, self._checks = None, None, self._checks + 1
        if self._checks > _FULL_CHECKS and (rows := await self._ask(self.quick_check)):
            since = rows[0][0]
        unchanged = (since is not None and since == self._since) or await self.unchanged_in_full()
        if unchanged and since:
            self.stamp = self._since = since
        return unchanged

    async def unchanged_in_full(self) -> bool:
        """Is like `unchanged`, but looks every fact up."""
        return not self.basis or _stamps(await self._ask(self._check)) == self.basis

    def _fact(self, fact: Fact) -> str | None:
        stamp = self._cache.stamps.get(fact) if self._cache else None
        if stamp is None:
            self.wanted.add(fact)
        else:
            self.basis[fact] = stamp
        return stamp

    def relation(self, name: ir.Name, view: Relation | None) -> Relation:
        cache = self._cache
        if cache is None:
            system = name[-1].startswith("pg_") or name[0] in ("pg_catalog", "information_schema")
            return Relation(name[-2] if len(name) > 1 else "", name[-1], kind="catalogue" if system else "table")
        oid = cache.links.get(view, {}).get(name) if view else None
        if not oid:
            fact = "name", lookups.identifier(name)
            oid = (self._fact(fact) or "").split(" ")[0]
            self.hides = self.hides or (len(name) == 1 and bool(cache.details.get(fact)))
        if not oid:
            self.missing = True
            doubt = f"the view {view.object} names {name[-1]}, which cannot be found" if view else None
            return replace(self.created(name), doubt=doubt)
        relation = self._relation(cache, oid, name)
        if view is None and (relation.kind == "view" or oid in cache.tables):
            named = self.views if relation.kind == "view" else self.named_tables
            named.add(lookups.identifier((relation.schema, relation.name)))
        self.met_user_objects = self.met_user_objects or relation.kind != "catalogue"
        return relation

    def created(self, name: ir.Name) -> Relation:
        if len(name) > 1 or self._cache is None:
            return Relation(_schema(name[-2]) if len(name) > 1 else "", name[-1])
        stamp = self._fact(("name", lookups.identifier(name))) or ""
        return Relation(_schema(stamp.partition(" ")[2]), name[-1])

    def _relation(self, cache: CatalogueCache, oid: str, name: ir.Name) -> Relation:
        stamp = self._fact(("relation", oid))
        detail = cache.details.get(("relation", oid))
        if not detail:
            return Relation("", name[-1], doubt=_CHANGED.format(name[-1]))
        self._family.update(detail["family"])
        self.text_types.update(map(int, detail["text_types"]))
        parents = [self._relation(cache, parent, name) for parent in detail["parents"]]
        if oid not in cache.relations:
            relation = _built(detail, parents)
            if stamp == lookups.STALE:
                relation = replace(relation, doubt=_CHANGED.format(relation.object))
            cache.relations[oid] = relation
            if detail["kind"] in "rpfvm" and not (detail["system"] or relation.schema == "pg_temp"):
                cache.tables[oid] = _use(oid, detail, relation)
            cache.calls[relation] = detail["calls"]
            links = cache.links[relation] = {}
            for link, schema, table, visible in detail["links"]:
                spellings = [(schema, table), (_schema(schema), table), *([(table,)] if visible else [])]
                links.update(dict.fromkeys(spellings, link))
        if oid in cache.tables:
            self.tables.add(cache.tables[oid])
        return cache.relations[oid]

    def on_path(self, name: ir.Name, path: Sequence[str]) -> Relation:
        """Is like `relation`, for a search path on which the server may pass over any schema."""
        cache, schemas = self._cache, name[-2:-1] or dict.fromkeys(("pg_temp", *path))
        assert cache
        found = [oid for schema in schemas if (oid := self._fact(("placed", lookups.identifier((schema, name[-1])))))]
        if len(found) != 1:
            where = "in more than one schema of" if found else "not on"
            return Relation("", name[-1], doubt=f"{name[-1]} is {where} its search path")
        relation = self._relation(cache, found[0], name)
        self.met_user_objects = self.met_user_objects or relation.kind != "catalogue"
        return relation

    def session_path(self) -> tuple[tuple[str, ...], str]:
        """The session's search path as it is written, and its role."""
        written, role = json.loads(self._fact(lookups.PATH) or '["", ""]')
        return path_of(written), role

    def schemas_with_type(self, name: str) -> set[str]:
        """Leaves out other sessions' temporary schemas."""
        if self._cache is None or self._fact(("type", name)) is None:
            return set()
        candidates = (Candidate(*row) for row in self._cache.details["type", name])
        return {_schema(each.schema) for each in candidates if each.visible or _schema(each.schema) != "pg_temp"}

    def inside(self, program: Program) -> Catalogue:
        self.calls_routines = True
        return BodyCatalogue(self).inside(program)

    def naming(self, program: Program) -> Naming:
        assert self._cache
        return self._cache.namings[program]

    def routine(self, callee: ir.Callee, view: Relation | None) -> Routine:
        self._sets_settings = self._sets_settings or callee.name[-1] == "set_config"
        return self.routine_on(callee, view, None)

    def routine_on(self, callee: ir.Callee, view: Relation | None, path: tuple[str, ...] | None) -> Routine:
        """With no `path`, the name goes by the session's."""
        fact = "function" if callee.kind in ("notation", "procedure") else callee.kind, callee.name[-1]
        if self._cache is None or (stamp := self._fact(fact)) is None:
            return Routine()
        if stamp == lookups.STALE:
            return Routine(_CHANGED.format(callee.name[-1]))
        if (callee, view, path) not in self._routines:
            candidates = self._candidates(self._cache, fact, callee, view, path)
            types = [each for each in candidates if fact[0] == "function" and each.function is None]
            candidates = [each for each in candidates if each not in types]
            routine = self._judged(self._cache, callee, candidates)
            # What the server's own function gives is masked as its arguments are, like a cast to its own type.
            is_built_in = any(each.builtin for each in candidates)
            if candidates and any(not (each.builtin and is_built_in) for each in types):
                routine = replace(routine, may_be_cast=OWN_ROUTINES not in self._vouched)
            self._routines[callee, view, path] = routine
        return self._routines[callee, view, path]

    def _candidates(
        self, cache: CatalogueCache, fact: Fact, callee: ir.Callee, view: Relation | None, path: Sequence[str] | None
    ) -> list[Candidate]:
        candidates = [Candidate(*row) for row in cache.details[fact]]
        if view and callee.kind != "type":
            used = cache.calls.get(view, ())
            candidates = [each for each in candidates if each.builtin or each.oid in used]
        elif len(callee.name) > 1:
            candidates = [each for each in candidates if _schema(each.schema) == _schema(callee.name[-2])]
        elif view is None and path is None:
            candidates = [each for each in candidates if each.visible]
        elif view is None and path is not None:
            # Temporary types are found on any path.
            temporary = {each.schema for each in candidates if each.visible and _schema(each.schema) == "pg_temp"}
            candidates = [each for each in candidates if each.schema in path or each.schema in temporary]
        if callee.kind != "operator" and any(not each.builtin and not each.private for each in candidates):
            self.met_user_objects = True
        if not self._user_types and any(each.builtin for each in candidates):
            candidates = [each for each in candidates if callee.kind == "function" or not each.private]
        return candidates

    def _judged(self, cache: CatalogueCache, callee: ir.Callee, candidates: Sequence[Candidate]) -> Routine:
        """The database's own routines are read, unless they are harmless as they stand."""
        callee = replace(callee, kind="function") if callee.kind == "procedure" else callee
        whole = judge(callee, candidates, self._vouched)
        own = [c for c in candidates if c.function_builtin is False and judge(callee, [c], self._vouched).doubt]
        if not own:
            return whole
        oids = dict.fromkeys(each.function_oid or "" for each in own)
        for oid in oids:
            if self._fact(("body", oid)) and oid not in cache.programs:
                program, naming = routines.read(cache.details["body", oid])
                cache.programs[oid], cache.namings[program] = program, naming
        if not oids.keys() <= cache.programs.keys():
            return whole
        others = [each for each in candidates if each not in own]
        return replace(
            whole,
            doubt=judge(callee, others, self._vouched).doubt if others else None,
            programs=tuple(cache.programs[oid] for oid in oids),
            has_others=bool(others) or callee.kind == "type",
        )

    def dependents(self, cascade: ir.Cascade) -> Sequence[str]:
        if self._cache is None:
            return ()
        if cascade not in self._cache.dependents:
            self.cascades.add(cascade)
        return self._cache.dependents.get(cascade, ())


def _stamps(rows: TextRows) -> dict[Fact, str]:
    return {(kind or "", key or ""): stamp or "" for kind, key, stamp, _ in rows}


def _schema(name: str) -> str:
    return "pg_temp" if name.startswith("pg_temp_") else name


def _use(oid: str, detail: Mapping[str, Any], relation: Relation) -> TableUse:
    columns = tuple(TableColumn(number, name, kind, is_json) for name, is_json, *_, number, kind in detail["columns"])
    table = Table(relation.schema, relation.name, columns, detail["kind"] in "vm", oid)
    return TableUse(table, frozenset(detail["family"]) - {oid}, frozenset((*relation.children, *relation.kin)))


def _built(detail: Mapping[str, Any], parents: Sequence[Relation]) -> Relation:
    schema, name = _schema(detail["schema"]), detail["name"]
    statistics = detail["extension"] == "pg_stat_statements"
    system = detail["system"] or statistics
    columns = tuple(
        Attribute(
            column,
            "json" if is_json else "text" if category == "S" else "other",
            scalar,
            _generated(source),
            primary=primary,
            quotes=system and (name, column) in _QUOTING,
            type="json" if is_json else _TYPES.get(category, "other"),
            type_name=type_name,
            value_type=value_type(*under),
            declared=written_type(
                type_name.removeprefix("_"), "".join(re.findall(r"\([-\d,]+\)", spelt)), is_array=spelt.endswith("[]")
            ),
        )
        for column, is_json, scalar, source, category, primary, *_, spelt, under, _, type_name in detail["columns"]
    )
    relation = Relation(
        schema,
        name,
        columns,
        () if detail["kind"] == "v" else _IMPLICIT,
        "temporary" if schema == "pg_temp" else "table",
        parents=tuple(dict.fromkeys(n for each in parents for n in ((each.schema, each.name), *each.parents))),
        children=tuple((_schema(space), child) for space, child in detail["children"]),
        kin=tuple((_schema(space), other) for space, other in detail["kin"]),
        samples_data=detail["kind"] == "t" or bool(system and _SAMPLES_DATA.fullmatch(name)),
        doubt=next((each.doubt for each in parents if each.doubt), None),
        write_doubt=f"{schema}.{name} has rules, which may do anything" if detail["rules"] else None,
    )
    if system:
        relation = replace(relation, write_doubt=f"it writes to {relation.object}, which is the server's own")
        guarded = relation.samples_data or _GUARDED.fullmatch(name)
        return relation if guarded else replace(relation, kind="catalogue")
    if detail["kind"] in "vm":
        definition = _query(detail["definition"] or "")
        return replace(relation, kind="view" if detail["kind"] == "v" else "snapshot", definition=definition)
    return relation


def _query(sql: str) -> ir.Query:
    statements = parse(sql)
    if len(statements) == 1 and not statements[0].error:
        return QueryTranslator().query(statements[0].tree)
    return ir.Query(ir.Values(((ir.Doubt("the definition of a view or a generated column cannot be read"),),)))


def _generated(source: str | None) -> ir.Expression | None:
    return ir.Subquery(_query(f"SELECT {source}"), "value") if source else None
