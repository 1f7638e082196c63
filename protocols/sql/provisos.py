"""What a parameter must be for its statement to be allowed. That is known only once the statement is bound."""

from dataclasses import dataclass
from typing import Literal

from protocols.sql import extents, texts
from protocols.sql.ir import Parameter

Need = Literal["exact", "pattern", "punctuation", "factor", "term", "shift"]


@dataclass(frozen=True)
class Proviso:
    """A condition on one parameter, without which values of some kinds could be inferred."""

    parameter: Parameter
    need: Need
    kinds: frozenset[str]
    # None if the user may filter by those kinds.
    refusal: str | None
    # The type that a server gives the parameter if the client does not, as `Extent.type`.
    type: str = "text"
    escape: str = ""

    def holds(self, text: str | None) -> bool:
        """`text` is the parameter's value, and None is NULL."""
        if text is None:
            return True
        match self.need:
            case "exact":
                return texts.is_exact_pattern(text, self.escape)
            case "pattern":
                return texts.is_whole_pattern(text, self.escape)
            case "punctuation":
                return texts.is_punctuation(text)
        extent = extents.of_text(text.strip(), "int4")
        if extent is None or not extent.is_number:
            return extent is not None and self.need == "shift"
        limit = {"factor": extents.MAX_FACTOR, "term": extents.MAX_TERM}.get(self.need, 999)
        is_tiny = 0 < extent.size < 1 / extents.MAX_TERM
        return extent.size <= limit and not is_tiny and (self.type != "unsigned" or extent.low >= 0)
