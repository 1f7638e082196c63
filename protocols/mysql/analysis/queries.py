"""MySQL's queries in the IR."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Literal

from protocols.mysql.analysis import normalise, tree
from protocols.mysql.analysis.cursor import TokenCursor
from protocols.mysql.analysis.expressions import QUERIES, ExpressionTranslator, Notes, bare, is_position, literal
from protocols.mysql.analysis.tokens import LITERALS, NotUnderstood, Token
from protocols.mysql.analysis.tree import TreeNode
from protocols.sql import ir

_MAX_TOKENS = 200_000


def words(text: str) -> list[Token]:
    return [Token("word" if each.isalpha() else "sign", each, -1, each) for each in text.split()]


def query(tokens: Sequence[Token], notes: Notes, inserted: str | None = None) -> ir.Query:
    if len(tokens) > _MAX_TOKENS:
        raise NotUnderstood(f"a query in it has more than {_MAX_TOKENS:,} words and signs")
    spelt = normalise.Normaliser(TokenCursor(tokens, notes.dialect)).run()
    notes.into |= spelt.into
    notes.tangled |= any(one == "WITH" and two != "ROLLUP" for one, two in pairwise(spelt.pieces[1:]))
    notes.tangled |= "RECURSIVE" in spelt.pieces
    translator = _Translator(tokens, notes, spelt.locks)
    translator.expressions.inserted = inserted
    result = translator.query(tree.parse(spelt.pieces))
    if translator.expressions.seen != spelt.places:
        raise NotUnderstood("a part of it was not accounted for")
    return result


def clauses(tokens: Sequence[Token], notes: Notes) -> tuple[ir.Select, ir.Query]:
    """Translates the tokens that would follow the word SELECT."""
    whole = query([*words("SELECT"), *tokens], notes)
    if not isinstance(whole.body, ir.Select) or whole.body.group or whole.body.having:
        raise NotUnderstood("it has a clause that does not belong there")
    return whole.body, whole


def expression(cursor: TokenCursor, notes: Notes, inserted: str | None = None) -> ir.Expression:
    tokens = cursor.rest()
    if len(tokens) == 1 and tokens[0].kind in (*LITERALS, "parameter"):
        return literal(tokens[0], notes)
    if len(tokens) == 1 and tokens[0].key == "NULL":
        return ir.Constant(null=True)
    if len(tokens) == 2 and tokens[0].key in ("-", "_BINARY") and tokens[1].kind in LITERALS:
        return replace(ir.Constant(tokens[1].start), string=tokens[1].kind == "string")
    match query([*words("SELECT ("), *tokens, *words(")")], notes, inserted):
        case ir.Query(ir.Select((item,), (), None, (), None), (), _, (), ()):
            return item.value
    raise NotUnderstood("its brackets do not match")


class _Translator:
    def __init__(self, tokens: Sequence[Token], notes: Notes, locks: bool) -> None:
        self._notes = notes
        self._locks = locks
        self.expressions = ExpressionTranslator(tokens, notes, self.query)

    def query(self, node: TreeNode) -> ir.Query:
        expressions = self.expressions
        if node.kind not in QUERIES or (node.kind == "Subquery" and (node["alias"] or node["joins"])):
            raise NotUnderstood("it cannot be read as a query")
        outer, expressions.windows = expressions.windows, []
        order = tuple(self._key(each["this"]) for each in node["order"].each("expressions")) if node["order"] else ()
        limits = expressions.each(node[part]["expression"] for part in ("limit", "offset") if node[part])
        common = tuple(self._common(each) for each in node["with_"].each("expressions")) if node["with_"] else ()
        recursive = bool(common and node["with_"]["recursive"])
        if node.kind == "Select":
            result = ir.Query(self._select(node), common, recursive, order, limits)
        elif node.kind == "Subquery":
            inner = self.query(bare(node["this"]))
            if common and inner.common:
                raise NotUnderstood("one WITH directly follows another")
            # An ORDER BY after the brackets may still name the columns of the tables inside them.
            inner = replace(inner, order=inner.order + order, limits=inner.limits + limits)
            inner = replace(inner, bracketed=True) if order else inner
            result = replace(inner, common=common, recursive=recursive) if common else inner
        else:
            operation: Literal["UNION ALL", "UNION", "INTERSECT", "EXCEPT"] = "EXCEPT"
            if node.kind != "Except":
                operation = "INTERSECT" if node.kind == "Intersect" else "UNION" if node["distinct"] else "UNION ALL"
            body = ir.Combination(self.query(node["this"]), self.query(node["expression"]), operation)
            result = ir.Query(body, common, recursive, order, limits)
        expressions.windows = outer
        return result

    def _common(self, node: TreeNode) -> ir.Common:
        alias = self._alias(node["alias"], ranged=False)
        self._notes.common.append(alias.name or "")
        return ir.Common(alias, self.query(node["this"]))

    def _alias(self, node: TreeNode | None, *, ranged: bool = True) -> ir.Alias:
        if not node:
            return ir.Alias()
        (name,) = self.expressions.table(node["this"]) or ("",)
        self._notes.ranges.update([name] if ranged else [])
        self._notes.aliases.add(name)
        return ir.Alias(name, tuple(self.expressions.column(each) for each in node.each("columns")))

    def _key(self, node: TreeNode) -> ir.Expression | int:
        key = self.expressions.read(node)
        if not is_position(key):
            return key
        text = self.expressions.token(node).text if node.kind == "Literal" else ""
        # No item has the number 0, so it stands for any of them.
        return int(text) if text.isdigit() and len(text) < 9 else 0

    def _select(self, node: TreeNode) -> ir.Select:
        expressions = self.expressions
        items = tuple(self._item(each) for each in node.each("expressions"))
        sources = self._sources(node["from_"]["this"], node.each("joins")) if node["from_"] else ()
        where, having = (expressions.read(node[part]["this"]) if node[part] else None for part in ("where", "having"))
        group = tuple(self._key(each) for each in node["group"].each("expressions")) if node["group"] else ()
        named = [(expressions.name(each["this"]).lower(), expressions.window(each)) for each in node.each("windows")]
        windows = (*named, *expressions.windows)
        locks = () if self._locks else None
        return ir.Select(items, sources, where, group, having, bool(node["distinct"]), windows, locks)

    def _item(self, node: TreeNode) -> ir.Item:
        if node.kind == "Star":
            return ir.STAR
        if node.kind == "Alias":
            value, name = self.expressions.read(node["this"]), self.expressions.column(node["alias"])
        else:
            value = self.expressions.read(node)
            name = value.name[-1] if isinstance(value, ir.Reference) and not value.star else ""
        return ir.Item(value, name, nests=node.contains("Select"))

    def _sources(self, first: TreeNode, joins: Sequence[TreeNode]) -> tuple[ir.Source, ...]:
        """A comma binds less tightly than JOIN."""
        sources, open_ended = [self._source(first)], False
        for join in joins:
            left, right = sources[-1], self._source(join["this"])
            shared = (each["this"] if each.kind == "Column" else each for each in join.each("using"))
            using = tuple(self.expressions.column(name) for name in shared)
            natural, on = bool(join["method"]), self.expressions.read(join["on"]) if join["on"] else None
            if not (join["kind"] or join["side"] or natural or using or on):
                sources.append(right)
                open_ended = False
                continue
            if open_ended and (using or natural):
                raise NotUnderstood("servers differ on what USING or NATURAL joins after a JOIN with no condition")
            if natural and (self._notes.common or _has_derived(left) or _has_derived(right)):
                raise NotUnderstood("NATURAL JOIN goes by names that the server makes up for a subquery; use USING")
            laterals = (
                isinstance(each, ir.Functions) or (isinstance(each, ir.Derived) and each.lateral)
                for each in (*leaves(left), *leaves(right))
            )
            if join["side"] == "RIGHT" and any(laterals):
                raise NotUnderstood("RIGHT JOIN changes which tables LATERAL can see; use LEFT JOIN")
            open_ended = open_ended or not (on or using or natural)
            if join["side"] == "RIGHT" and (using or natural):
                left, right = right, left
            sources[-1] = ir.Join(left, right, on, using, natural, left_order=True)
        return tuple(sources)

    def _source(self, node: TreeNode) -> ir.Source:
        if node["joins"]:
            alone = TreeNode(node.kind, {name: part for name, part in node.parts.items() if name != "joins"})
            first, *others = self._sources(alone, node["joins"])
            for other in others:
                first = ir.Join(first, other)
            return first
        if node.kind == "Table":
            name, alias = self.expressions.table(node["db"], node["this"]), self._alias(node["alias"])
            self._notes.ranges.add(alias.name or name[-1])
            self._notes.tables.update(name if len(name) == 1 else ())
            return ir.Table(name, alias)
        if node.kind == "Lateral" and (function := self.expressions.json_table(node["this"])):
            return ir.Functions((function,), self._alias(node["alias"]))
        if node.kind == "Lateral":
            return ir.Derived(self.query(node["this"]), self._alias(node["alias"]), lateral=True)
        if node.kind != "Subquery":
            raise NotUnderstood("the bastion cannot follow one of the things that it selects from")
        if not node["alias"] and len(node.parts) == 1:
            return self._source(node["this"])
        inner = TreeNode(node.kind, {name: part for name, part in node.parts.items() if name != "alias"})
        return ir.Derived(self.query(inner), self._alias(node["alias"]))


def leaves(source: ir.Source) -> list[ir.Source]:
    return [*leaves(source.left), *leaves(source.right)] if isinstance(source, ir.Join) else [source]


def _has_derived(source: ir.Source) -> bool:
    return not all(isinstance(each, ir.Table) for each in leaves(source))
