"""Where a detected column is followed otherwise than a listed field.

A condition on it is allowed, so what only tests or measures it is readable. A document keeps its masked keys for as
long as it stays a document. Once it is taken apart or turned into other text, all that comes of it is masked.
"""

import glob
import re
from collections.abc import Sequence
from dataclasses import replace

from protocols.contract import ANY_DEPTH, ColumnJudge, FieldMasks, MaskedPath
from protocols.sql import ir
from protocols.sql.detection.tables import Copies, Copy, JudgedTable, KnownTables
from protocols.sql.edits import path_of
from protocols.sql.findings import Findings
from protocols.sql.schema import Attribute, Relation
from protocols.sql.scope import Shape
from protocols.sql.side_channels import name_of
from protocols.sql.values import Value, computed, descend, stored

_COMPARISONS = re.compile(r"[<>]=?|<>|!?~~?\*?|@>|<@|\?[|&]?|&&|\^@|@[@?]|like|regexp|between|is")
_MEASURES = re.compile(
    r"and|or|not|(char_|character_|octet_|bit_|array_)?length|cardinality|pg_typeof|pg_column_size|starts_with"
    r"|regexp_like|num_(non)?nulls|jsonb?_(array_length|typeof|object_keys|exists\w*|path_(exists|match)|contains\w*)"
    r"|json_(length|type|keys|valid|depth|overlaps|search)"
)
# Each argument of these is a document, or a part of one, in the result.
_KEEPING = re.compile(
    r"to_jsonb?|(row|array)_to_json|jsonb?(_agg|_build_array|_array|_arrayagg|_strip_nulls|_array_elements)?"
    r"|json_compact|any_value|first_value|last_value"
)
_AS_TEXT = re.compile(r"jsonb?_(pretty|detailed|unquote|array_elements_text)")
_OBJECT = re.compile(r"jsonb?_build_object|json_object")
_BY_KEYS = re.compile(r"jsonb?_extract_path(_text)?")
_BY_PATH = re.compile(r"jsonb_path_query(_first)?|json_query")
_PAIRS = re.compile(r"jsonb?_each(_text)?")
_RECORDS = re.compile(r"jsonb?_to_record(set)?")
# The columns of the servers' statistics that hold values of other tables.
_SAMPLED_VALUES = re.compile(r"most_common_(vals|elems)|histogram(_bounds)?|stavalues\d|(min|max)_value")
_TAKING_APART = re.compile(r"json\w*|->>?|#>>?|a subscript")


class DetectedRules:
    """The `Detecting` of one pass over one statement."""

    def __init__(
        self,
        fields: FieldMasks,
        judge: ColumnJudge,
        known: KnownTables,
        own: Copies,
        variables: frozenset[str],
        settings: frozenset[str],
    ) -> None:
        self.findings = Findings(FieldMasks(fakes=fields.fakes), self)
        self.tables: dict[str, JudgedTable] = {}
        self.catalogues: set[str] = set()
        self.copies: dict[Copy, None] = {}
        self.unresolved = False
        self.variables, self.escaped = variables, set[str]()
        # The kinds that the session has put into its settings, as PostgreSQL's `set_config` does.
        self.settings = settings
        self._fields, self._judge, self._known, self._own = fields, judge, known, own

    def column(self, relation: Relation, column: Attribute) -> Value:
        if relation.samples_data and _SAMPLED_VALUES.fullmatch(column.name):
            return Value(self._judge.kinds, derived=bool(self._judge.kinds))
        if self.settings and relation.kind == "catalogue" and column.name in ("setting", "application_name"):
            return Value(self.settings, derived=True)
        if relation.kind == "catalogue" or relation.samples_data:
            self.catalogues.add(relation.object)
            return Value(scalar=column.scalar)
        if relation.object not in self.tables:
            self.tables[relation.object] = self._known.table(relation, self._judge)
        paths = self.tables[relation.object].found.get(column.name, frozenset())
        if kind := self._copied(relation.object, column.name):
            paths = paths if any(not path for path, _ in paths) else frozenset([((), kind)])
        family = ((relation.schema, relation.name), *relation.parents, *relation.children, *relation.kin)
        if paths and stored(self._fields, family, column).kinds:
            return Value(scalar=column.scalar)
        self.findings.masked_columns.update([column.name.lower()] if paths else ())
        if kinds := frozenset(kind for path, kind in paths if not path):
            return Value(kinds, scalar=column.scalar)
        is_json = column.form == "json"
        return Value(paths=paths | self._judge.keys if is_json else paths, scalar=column.scalar, is_json=is_json)

    def unknown_columns(self, relation: Relation) -> Shape:
        self.unresolved |= relation.kind != "temporary"
        names = {*self._known.copies.kinds.get(relation.object, ()), *self._own.kinds.get(relation.object, ())}
        columns = tuple((name, self.by_name(relation.object, name)) for name in sorted(names))
        return Shape(columns, Value(origins=frozenset([(relation.object, "")])))

    def by_name(self, table: str, column: str) -> Value:
        found = self._judge.columns(table.rpartition(".")[2], {column: "text"}, {}).get(column, ())
        copied = self._copied(table, column)
        kinds = frozenset([copied] if copied else (kind for _, kind in found))
        return Value(kinds, origins=frozenset([(table, column)]))

    def _copied(self, table: str, column: str) -> str | None:
        kinds = self._known.copies.kinds.get(table, {}) | self._own.kinds.get(table, {})
        # MySQL names a column that has no alias by its expression.
        kind = kinds.get(column) or (None if column.isidentifier() else kinds.get(""))
        return kind if kind in self._judge.kinds or any(kind == each for _, each in self._judge.keys) else None

    def store(self, relation: Relation, column: str, value: Value) -> None:
        """A column that has values of its own stays what it is, since one write could otherwise mask it for all."""
        table = self.tables.get(relation.object)
        if value.kinds and value.origins and (table is None or table.sizes.get(column) == 0):
            self.copies[relation.object, column, min(value.kinds)] = None

    def pick(self, whole: Value, keys: Sequence[str], as_text: bool) -> Value:
        deep = frozenset(path for path in whole.paths if path[0][0] == ANY_DEPTH)
        part = descend(replace(whole, paths=whole.paths - deep), keys, as_text=False)
        if whole.kinds:
            return replace(part, is_json=not as_text and whole.is_json)
        kinds = part.kinds or frozenset(filter(None, [self._kind_of(whole, keys)]))
        # A text that is picked out may be anything, so it keeps only the masked keys that the sample had in it.
        paths = frozenset[MaskedPath]() if kinds else part.paths | deep - self._judge.keys
        self.findings.involved |= kinds
        is_json = not as_text and (whole.is_json or bool(whole.paths))
        return replace(
            part, kinds=kinds, paths=paths, fixed=False, is_json=is_json, unpacked=True, keys=(*whole.keys, *keys)
        )

    def _kind_of(self, whole: Value, keys: Sequence[str]) -> str | None:
        if any(table in self.catalogues for table, _ in whole.origins):
            return None
        table, column = min(whole.origins, default=("", ""))
        owners = [table.rpartition(".")[2], column, *whole.keys]
        for key in keys:
            if not key.lstrip("-").isdigit():
                if kind := self._judge.key(owners, key):
                    return kind
                owners.append(key)
        return None

    def call(self, call: ir.Call, arguments: Sequence[Value], result: Value) -> Value:
        name = name_of(call.callee)
        if call.role == "presence" or _MEASURES.fullmatch(name) or (_COMPARISONS.fullmatch(name) and arguments[1:]):
            self.findings.read(result)
            return Value(scalar=True)
        if name == "set_config":
            self.settings |= result.all_kinds
        if name == "current_setting" and self.settings:
            return replace(result, kinds=result.kinds | self.settings, derived=True)
        if not arguments:
            return result
        first = arguments[0]
        for edit in call.edits or ():
            if edit.value is not None and (self._kind_of(first, edit.keys or edit.within or ()) or first.kinds):
                self.findings.hidden.update(arguments[edit.value].inputs)
        if call.role == "text" and first.kinds:
            return replace(result, exact=first.exact or not first.derived)
        if call.callee is None and first.whole:
            # A list of column definitions stands around its function.
            return replace(result, whole=first.whole)
        if name == "array_agg":
            return replace(result, fields=first.fields)
        if keys := _keys_in(name, call.texts):
            return self.pick(first, keys, as_text=name.endswith("_text"))
        if (paths := _kept(call, name, arguments)) is not None:
            is_json = result.is_json or name == "json_object" or any(each.is_json for each in arguments)
            is_json = is_json and not (call.role == "text" or _AS_TEXT.fullmatch(name))
            return replace(result, kinds=frozenset(), derived=False, paths=paths, is_json=is_json, keys=first.keys)
        if not _TAKING_APART.fullmatch(name) or any(each.fullmatch(name) for each in (_KEEPING, _OBJECT, _AS_TEXT)):
            return result
        return self._taken_apart(call, name, arguments, result)

    def _taken_apart(self, call: ir.Call, name: str, arguments: Sequence[Value], result: Value) -> Value:
        if name.endswith("agg") or not result.origins or any(table in self.catalogues for table, _ in result.origins):
            return result
        documents = [each for each in arguments if each.is_json or name.startswith("json")]
        words = (word for text in call.texts for word in re.findall(r"\w+", text or ""))
        named = (self._kind_of(arguments[0], [word]) for word in words)
        kinds = result.kinds.union(filter(None, named), (kind for _, kind in self._judge.keys if documents))
        return replace(result, kinds=kinds, derived=bool(kinds), whole=arguments[0])

    def output(self, function: ir.Function, name: str, value: Value, column: Value) -> Value:
        if value.paths and len(function.columns or ()) <= 1:
            return replace(value, scalar=column.scalar)
        if value.whole is None or value.whole.kinds:
            return column
        if _PAIRS.fullmatch(function.name) and name == "key":
            return Value(origins=value.origins, scalar=True)
        return self.pick(value.whole, [name], as_text=True) if _RECORDS.fullmatch(function.name) else column


def _keys_in(name: str, texts: Sequence[str | None]) -> Sequence[str] | None:
    """The keys of the one place that a call picks out of its first argument."""
    if _BY_KEYS.fullmatch(name) and None not in texts[1:]:
        return [text or "" for text in texts[1:]]
    if _BY_PATH.fullmatch(name) and len(texts) == 2 and (path := texts[1] or "").startswith("$"):
        return path_of(path.replace("[*]", ""))
    return None


def _kept(call: ir.Call, name: str, arguments: Sequence[Value]) -> frozenset[MaskedPath] | None:
    """The masked keys of a call's result, if it is a document in which all that is personal is under such a key."""
    if _OBJECT.fullmatch(name) and call.texts and None not in call.texts[::2] and len(arguments) % 2 == 0:
        return _under([text or "" for text in call.texts[::2]], arguments[1::2])
    if _KEEPING.fullmatch(name) and len(arguments) == 1 and (fields := arguments[0].fields) and "json" in name:
        return _under([key for key, _ in fields], [value for _, value in fields])
    paths = frozenset(path for each in arguments for path in each.paths)
    if not paths or any(each.kinds for each in arguments):
        return None
    if call.role in ("text", "coalesce") or _AS_TEXT.fullmatch(name) or name in ("json", "jsonb"):
        return paths
    are_documents = all(each.is_json for each in arguments if each.paths)
    if call.edits is not None:
        # An edit that puts one document inside another leaves its keys at a depth that is not known.
        moved = (((ANY_DEPTH, path[-1]), kind) for each in arguments[1:] for path, kind in each.paths)
        return paths.union(moved) if are_documents else None
    return paths if are_documents and _KEEPING.fullmatch(name) else None


def _under(keys: Sequence[str], values: Sequence[Value]) -> frozenset[MaskedPath]:
    paths = set[MaskedPath]()
    for key, value in zip(keys, values, strict=True):
        own = glob.escape(key.lower())
        inner = _under(*zip(*value.fields, strict=True)) if value.fields else value.paths if value.is_json else None
        paths.update(((own,), kind) for kind in (computed([value]).kinds if inner is None else ()))
        paths.update(((own,), kind) for kind in (() if value.fields else value.kinds))
        paths.update((path if path[0] == ANY_DEPTH else (own, *path), kind) for path, kind in inner or ())
    return frozenset(paths)
