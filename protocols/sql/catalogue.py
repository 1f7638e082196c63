from abc import abstractmethod
from collections.abc import Awaitable, Callable
from functools import partial
from typing import ClassVar, Self, TypeVar

from protocols.contract import FieldMasks
from protocols.contract.tables import TableUse
from protocols.sql import ir
from protocols.sql.lineage import Lineage
from protocols.sql.schema import Catalogue
from protocols.transport.pacing import offload_if_slow

T = TypeVar("T")
TextRows = list[list[str | None]]
# Runs one of the bastion's own queries on the target.
Ask = Callable[[str], Awaitable[TextRows]]


class LazyCatalogue(Catalogue):
    """A catalogue for one statement, which answers from what has been looked up and notes what it lacked."""

    max_passes: ClassVar[int]
    # The stored tables and views that it has been asked for.
    tables: set[TableUse]

    async def resolve(self, script: ir.Script, fields: FieldMasks) -> tuple[Lineage, Self]:
        """Follows a statement and looks up the names that it met, until no view's definition brings in more."""
        catalogue, listed = self, fields
        for _ in range(self.max_passes):
            lineage, used = await catalogue.follow(script, fields), catalogue
            if catalogue.is_complete() and listed.follow_renames and catalogue.tables:
                before, fields = fields, await listed.follow_renames.follow(listed, catalogue.tables)
                if fields is not before and fields != before:
                    continue
            if catalogue.is_complete():
                return lineage.with_tables(catalogue.tables), used
            catalogue = await catalogue.look_up()
        return self.give_up(lineage), used

    async def settle(self, job: Callable[[Self], T | None]) -> tuple[T | None, Self]:
        """Is like `resolve`, for any other pass over a statement. Gives None if names were still lacking."""
        catalogue = self
        for _ in range(self.max_passes):
            result = await catalogue.run(partial(job, catalogue))
            if catalogue.is_complete():
                return result, catalogue
            catalogue = await catalogue.look_up()
        return None, catalogue

    async def run(self, job: Callable[[], T]) -> T:
        return await offload_if_slow(job)

    @abstractmethod
    async def follow(self, script: ir.Script, fields: FieldMasks) -> Lineage:
        """Makes one pass over the statement."""

    @abstractmethod
    def is_complete(self) -> bool:
        """Whether it could answer all that the last pass asked."""

    @abstractmethod
    async def look_up(self) -> Self:
        """Asks the server for what was lacking, and returns the catalogue for the next pass."""

    @abstractmethod
    def give_up(self, lineage: Lineage) -> Lineage:
        """Marks a statement as not understood, since its last pass still lacked something."""

    @abstractmethod
    async def unchanged(self) -> bool:
        """Asks the server whether every answer that was used is still true."""
