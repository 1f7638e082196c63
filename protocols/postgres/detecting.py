"""When the catalogue that detection goes by is checked, in a session whose statements need no other analysis."""

import time
from weakref import WeakKeyDictionary

from protocols.postgres.analysis import statements
from protocols.postgres.analysis.catalogue import StatementCatalogue
from protocols.postgres.analysis.parsing import Statement
from protocols.postgres.analysis.tree import unwrap
from protocols.sql.detection.tables import LONGEST_UNCHECKED, Allowance

# The steps that begin or end a transaction.
BOUNDARIES = ("BEGIN", "START", "COMMIT", "ROLLBACK")
_WITH_ROWS = (*statements.QUERIES, "CopyStmt", "CreateTableAsStmt", "DeclareCursorStmt", "ExecuteStmt", "ExplainStmt")
_PLAIN = (*statements.QUERIES, "TransactionStmt", "FetchStmt", "CopyStmt", "VariableShowStmt", "ClosePortalStmt")


def is_plain(statement: Statement) -> bool:
    """Whether it leaves the meaning of names as it is, as far as can be told."""
    kind, body = unwrap(statement.tree)
    if kind == "VariableSetStmt":
        return body.get("name", "role").lower() not in ("search_path", "role", "session_authorization")
    text = statement.collapsed.kept if statement.collapsed else statement.text
    return kind in _PLAIN and "intoClause" not in body and "set_config" not in text


def transaction_step(statement: Statement) -> str:
    """What it does to the transaction, such as BEGIN or ROLLBACK_TO. It is empty for any other statement."""
    return str(statement.tree.get("TransactionStmt", {}).get("kind", "")).removeprefix("TRANS_STMT_")


def moves_rows(statement: Statement) -> bool:
    return unwrap(statement.tree)[0] in _WITH_ROWS


def shows_free_text(statement: Statement) -> bool:
    """Whether it is a SHOW of a setting that is commonly used as a variable."""
    name = statement.tree.get("VariableShowStmt", {}).get("name", "").lower()
    return "." in name or name in ("all", "application_name")


class CatalogueWatch:
    """The keeper of how lately each statement's facts were checked, and of what the session itself has changed."""

    def __init__(self) -> None:
        self._checked: WeakKeyDictionary[StatementCatalogue, float] = WeakKeyDictionary()
        # The last statement, and some statement of this transaction, may have changed what names mean.
        self._changed = self._unsettled = False

    def may_have_changed(self, statement: Statement) -> bool:
        """Takes each statement in turn, and returns whether the one before it may have changed the catalogue."""
        changed, self._changed = self._changed, not is_plain(statement)
        self._unsettled |= self._changed
        if self._unsettled and (body := statement.tree.get("TransactionStmt")):
            # The end of a transaction undoes a SET LOCAL, and a rollback undoes more.
            self._changed = body["kind"] not in ("TRANS_STMT_BEGIN", "TRANS_STMT_START", "TRANS_STMT_SAVEPOINT")
            self._unsettled = body["kind"] not in ("TRANS_STMT_COMMIT", "TRANS_STMT_ROLLBACK")
        return changed

    def checked(self, catalogue: StatementCatalogue) -> None:
        self._checked[catalogue] = time.monotonic()

    def is_due(self, catalogue: StatementCatalogue, allowance: Allowance, *, always: bool) -> bool:
        age = time.monotonic() - self._checked.get(catalogue, -LONGEST_UNCHECKED)
        if is_due := bool(catalogue.basis) and (always or age >= LONGEST_UNCHECKED or allowance.take()):
            self.checked(catalogue)
        return is_due
