"""The body of one of the database's own routines, in the IR.

A body is a set of instructions whose order is left out. That loses nothing, since no masked value may decide which of
them run, and a variable is taken to have every value that it is ever given.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from protocols.sql import ir

# The variable that a routine returns, and the one that stands for the text of the server's errors and warnings.
RESULT, MESSAGE = " result", " message"
# The variable that has a value while it is cast to a named type.
HELD = " held"
DYNAMIC = "it has dynamic SQL"


@dataclass(frozen=True)
class Declared:
    """The type of a variable, as far as a value may be changed, or fail, on its way into it."""

    # "any" takes a value as it is, "widened" by an implicit cast, and "polymorphic" is the caller's choice. "long" is
    # text with a limit of many kilobytes, and "bounded" with a lower one. A "named" type may be a domain or a row.
    kind: Literal["any", "widened", "polymorphic", "text", "long", "bounded", "json", "other", "named", "row"] = "any"
    # The name of a "named" type, or as `Attribute.type_name` of an "other" one that has no precision.
    name: ir.Name = ()
    # The table and the column whose type it is.
    like: tuple[str, str] | None = None
    fields: tuple[tuple[str, "Declared"], ...] = ()
    not_null: bool = False


@dataclass(frozen=True)
class Assign:
    """A query whose columns go into variables. With `as_row`, a single variable may take them all."""

    variables: tuple[str, ...]
    query: ir.Query
    as_row: bool = False
    # A single column that is itself a row is that variable's whole value.
    or_whole: bool = False


@dataclass(frozen=True)
class Use:
    """A query whose values decide what runs, go where no mask follows, are a result set, or are dropped."""

    how: Literal["condition", "escape", "result", "drop"]
    query: ir.Query
    # The construct, for a refusal.
    what: str = ""


Instruction = Assign | Use | ir.Effect | ir.Sink | ir.Doubt


@dataclass(frozen=True)
class Formal:
    """A parameter for which a call gives an argument."""

    variable: str
    is_in: bool = True
    is_out: bool = False
    # The type to which an argument is converted.
    type: Declared = Declared()
    default: ir.Expression | None = None
    variadic: bool = False


@dataclass(frozen=True, eq=False)
class Program:
    """A function, procedure or aggregate of the database's own."""

    schema: str
    name: str
    formals: tuple[Formal, ...] = ()
    instructions: tuple[Instruction, ...] = ()
    variables: Mapping[str, Declared] = field(default_factory=dict)
    # The variable that each name may mean. A parameter's number is a name too, as in "$1".
    names: Mapping[str, str] = field(default_factory=dict)
    # The names that may qualify a variable.
    labels: frozenset[str] = frozenset()
    # The name and the variable of each column of its result, if those are its OUT parameters.
    outputs: tuple[tuple[str, str], ...] = ()
    loops: bool = False
    # It catches errors, and so can act on whether something failed.
    catches: bool = False
    # It is skipped if an argument is NULL.
    strict: bool = False
    # Why its body is not understood.
    doubt: str | None = None

    @property
    def object(self) -> str:
        return f"{self.schema}.{self.name}"

    def takes(self, count: int) -> bool:
        least = sum(each.default is None for each in self.formals)
        return least <= count and (count <= len(self.formals) or any(each.variadic for each in self.formals))


@dataclass
class ProgramBuilder:
    """What a dialect's reader has gathered of one body."""

    instructions: list[Instruction] = field(default_factory=list)
    variables: dict[str, Declared] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=lambda: {MESSAGE: MESSAGE, HELD: HELD})
    labels: set[str] = field(default_factory=set)
    loops: bool = False
    catches: bool = False

    def declare(self, name: str, declared: Declared) -> None:
        """Variables of one name in different blocks are taken for one."""
        self.variables[name] = declared if self.variables.get(name, declared) == declared else Declared("other")
        self.alias(name, name)

    def alias(self, name: str, variable: str) -> None:
        if self.names.setdefault(name, variable) != variable:
            self.instructions.append(ir.Doubt(f"{name} is the name of two variables"))

    def build(
        self,
        schema: str,
        name: str,
        formals: tuple[Formal, ...],
        outputs: tuple[tuple[str, str], ...] = (),
        *,
        strict: bool = False,
    ) -> Program:
        doubt = next((each.why for each in self.instructions if isinstance(each, ir.Doubt)), None)
        body = tuple(self.instructions), self.variables, self.names, frozenset(self.labels)
        return Program(schema, name, formals, *body, outputs, self.loops, self.catches, strict, doubt)


def select(*values: ir.Expression) -> ir.Query:
    return ir.Query(ir.Select(tuple(map(ir.Item, values))))


def call_of(kind: Literal["function", "procedure"], name: ir.Name, count: int) -> ir.Script:
    """A statement that calls a routine, and gives it nothing that is masked."""
    return ir.Script(query=select(ir.Call((ir.Variable(),) * count, ir.Callee(kind, name))))


def variable(name: str) -> ir.Reference:
    return ir.Reference((name,))


def fetch(cursor: str, variables: tuple[str, ...]) -> Assign:
    """A cursor is a variable whose value is its query's row."""
    return Assign(variables, select(ir.Field(variable(cursor), None)), as_row=True)
