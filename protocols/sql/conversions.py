"""What becomes of a value that is put into a routine's variable, parameter or result.

A conversion is a cast, whose failure tells of a masked value as it would in a statement.
"""

from dataclasses import dataclass, replace

from protocols.sql import extents, ir
from protocols.sql.expressions import ExpressionEvaluator
from protocols.sql.extents import Extent
from protocols.sql.frames import GIVEN, NOT_TEXT, Frame
from protocols.sql.programs import HELD, Declared, variable
from protocols.sql.schema import Attribute
from protocols.sql.scope import Scope, Shape, mix
from protocols.sql.values import Value, computed

# The name of the attribute of a stored value to which nothing has been done but to convert it.
_CONVERTED = " converted"
# So many literals fit in MySQL's TEXT, with room to spare.
_MOST_PARTS = 12
_TEXTS = ("text", "long", "bounded")
_OPERATION = "a conversion to the type of a variable, a parameter or a result"


@dataclass(frozen=True)
class TypeConverter:
    """The converter of values to the types that one body declares."""

    _expressions: ExpressionEvaluator
    _frame: Frame

    def resolved(self, declared: Declared) -> Declared:
        """Finds the columns of a named type, if it is that of a table's rows."""
        catalogue = self._expressions.catalogue
        if declared.kind != "named" or catalogue.routine(ir.Callee("type", declared.name), None).outputs:
            return declared
        relation = catalogue.relation(declared.name, None)
        if relation.columns is None:
            return declared
        fields = (
            (each.name, Declared("bounded" if each.form == "text" else "other", like=(relation.name, each.name)))
            for each in relation.columns
        )
        return Declared("row", fields=tuple(fields))

    def passed(self, value: Value, declared: Declared) -> Value:
        """Converts an argument. MySQL fails on a character that the parameter's character set lacks."""
        findings = self._expressions.findings
        if self._expressions.catalogue.safe.coerces and declared.kind in _TEXTS and value.derived:
            given = value.inputs - {GIVEN, NOT_TEXT}
            is_ascii = all(isinstance(each, ir.Constant) and (each.text or "\xff").isascii() for each in given)
            if not (value.extent and is_ascii and value.origins <= findings.listed.keys()):
                findings.failure(value, _OPERATION)
        return self.converted(value, declared)

    def converted(self, value: Value, declared: Declared) -> Value:
        if declared.not_null and not value.has_own_nulls:
            self._expressions.findings.failure(value, "an assignment to a NOT NULL variable")
        declared = self.resolved(declared)
        if declared.kind == "any" or value.null:
            return value
        if declared.kind == "widened":
            if value.shaped and not (value.extent and value.extent.converts):
                self._expressions.findings.failure(value, _OPERATION)
            return value
        if declared.kind == "polymorphic" and (GIVEN in value.inputs or not value.all_kinds):
            return replace(value, fields=None, extent=None, literal=None)
        if declared.kind == "row":
            own = Shape(value.fields or ())
            given = own.values if len(own.columns) == len(declared.fields) else [mix([value])] * len(declared.fields)
            pairs = zip(declared.fields, given, strict=True)
            return Shape(tuple((name, self.converted(each, type_)) for (name, type_), each in pairs)).row()
        if declared.kind == "named":
            self._frame.assigned[HELD] = {None: value}
            self._expressions.value(ir.Call((variable(HELD),), ir.Callee("type", declared.name), "list"), Scope())
            del self._frame.assigned[HELD]
        return self._masked(value, declared) if value.all_kinds else _unmasked(value, declared)

    def _masked(self, value: Value, declared: Declared) -> Value:
        findings, kind, attribute = self._expressions.findings, declared.kind, value.attribute
        origins = {(table.rpartition(".")[2], column) for table, column in value.origins}
        if attribute and (declared.like in origins or kind == attribute.form == "json"):
            return value
        if findings.detecting and not value.derived:
            return value
        is_computed = value.derived and not (attribute and attribute.name == _CONVERTED)
        fits = self._fits(value, declared)
        # MariaDB finds an anchor at each call, so the caller can choose the type by making a temporary table.
        is_chosen = declared.like is not None and self._expressions.catalogue.safe.coerces
        is_telling = is_chosen or self._frame.program.catches or (is_computed and not self._is_fixed(value, declared))
        if not fits and is_telling:
            findings.failure(value, _OPERATION)
        extent = _extent(value, declared, masked=True)
        if kind in ("text", "long"):
            if value.derived or (attribute and attribute.form == "text"):
                return replace(value, fields=None, extent=extent)
            return replace(computed([value]), exact=bool(value.kinds), scalar=True, extent=extent)
        if is_computed and fits and kind != "bounded":
            extent = replace(value.extent, type=extent.type) if value.extent and extent else None
        result = replace(
            computed([value]),
            scalar=kind != "polymorphic",
            attribute=None if is_computed else Attribute(_CONVERTED, "text" if kind == "bounded" else "other"),
            own_nulls=value.has_own_nulls,
            extent=extent,
        )
        return findings.computing(result)

    def _fits(self, value: Value, declared: Declared) -> bool:
        """Whether the conversion cannot fail."""
        extent, own = value.extent, _extent(value, declared, masked=True)
        if declared.kind in _TEXTS:
            is_short = not value.derived or bool(extent and (not extent.is_text or extent.high <= _MOST_PARTS))
            return declared.kind == "text" or (declared.kind == "long" and is_short)
        if extent is None or own is None or own.type == "other":
            return False
        if extent.type == own.type and not (self._expressions.catalogue.safe.coerces and own.is_number):
            return True
        return extent.is_number and own.is_number and own.low <= extent.low and extent.high <= own.high

    def _is_fixed(self, value: Value, declared: Declared) -> bool:
        """The author chose a text's limit, so only what the caller can lengthen tells more than that it fits."""
        return declared.kind in _TEXTS and not (GIVEN in value.inputs or self._frame.program.loops)


def _unmasked(value: Value, declared: Declared) -> Value:
    is_text = declared.kind in _TEXTS
    is_same = declared.kind in ("text", "long") and bool(value.extent and value.extent.is_text)
    return replace(
        value,
        fields=None,
        inputs=value.inputs if is_text else value.inputs | {NOT_TEXT},
        literal=value.literal if is_same else None,
        extent=_extent(value, declared, masked=False),
    )


def _extent(value: Value, declared: Declared, *, masked: bool) -> Extent | None:
    if declared.kind == "bounded":
        return extents.TEXT
    if declared.kind in _TEXTS:
        return replace(value.extent, type="text") if value.extent and value.extent.is_text else extents.LONG_TEXT
    if declared.kind != "other" or not declared.name:
        return None
    return extents.of_column(Attribute("", "other", type="other", type_name=declared.name[-1]), masked=masked)
