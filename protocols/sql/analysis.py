"""What is known of one statement before it runs. A dialect works it out, and its handler acts on it."""

from dataclasses import dataclass, field

from protocols.contract import Action, Column
from protocols.sql.edits import Reach
from protocols.sql.stored import Literals, Stored


@dataclass(frozen=True)
class Analysis:
    # For the gate. Its `text` has the literals that are bound for masked columns starred; its `command` is whole.
    action: Action
    # One for each column of the result, in order. None if that is not known.
    columns: tuple[Column, ...] | None = None
    # The parameters (from 1) that are bound for masked columns. None for all of them.
    hidden_parameters: frozenset[int] | None = frozenset()
    # It involves a table with a masked column, or is not understood, so errors and notices may quote masked values.
    sensitive: bool = False
    # As `Action.sought`, with the number of a parameter in place of each value.
    sought_parameters: tuple[tuple[str, int], ...] = field(default=(), kw_only=True)
    # What it stores, how far its edits in place reach, and how to get the text of its literals.
    stored: tuple[Stored, ...] = field(default=(), kw_only=True)
    reaches: tuple[Reach, ...] = field(default=(), kw_only=True)
    literals: Literals = field(default=lambda places: {}, kw_only=True, repr=False, compare=False)
