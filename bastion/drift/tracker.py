import asyncio
import contextlib
import logging
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from cachetools import FIFOCache

from bastion.audit.transactions import AuditedTransaction, AuditedTransactions
from bastion.base.clock import Clock
from bastion.drift import declared, fields, tables, wording
from bastion.drift.catalogue import Catalogue, DeclaredRename, decoded, encoded
from bastion.drift.fields import FieldMatcher, Rename
from bastion.drift.listing import list_tables
from bastion.drift.view import CatalogueView
from bastion.gate.dial import Dialler
from bastion.policy.snapshot import ActiveConfig
from bastion.store import catalogues
from bastion.store.database import StoreError
from protocols.contract import Code, FieldMasks, Refused
from protocols.contract.tables import Listing, TableRename, TableUse
from protocols.transport.tasks import Tasks
from recordings.sanitise import printable

LIST_SECONDS = 300
# Tables with no ids can exchange names and look as they did. So an answer about one goes by what the store held at
# most this long ago, and a statement that renames one waits this long after it was declared.
LEASE_SECONDS = 1.0
# A statement waits this long for a listing. After that, whatever may be a renamed column is masked.
_WAIT_SECONDS = 5
# A table that no listing has, such as one in an open transaction, is asked about again after this long.
_SOON_SECONDS = 3
_CACHED_TABLES = 20_000
_TRIES = 4
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Answer:
    masked: frozenset[tuple[str, str]]
    subjects: frozenset[tuple[str, str]]
    expires: float


class CatalogueTracker:
    """One relay's copy of what is remembered of one database, under one policy's fields.

    A change is saved, with its alert, only if nobody has saved another since before the database was listed. So an old
    listing never replaces a newer one, and each rename is told once.
    """

    def __init__(
        self,
        name: str,
        listed: FieldMasks,
        config: ActiveConfig,
        dialler: Dialler,
        transactions: AuditedTransactions,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self.name = name
        self.matcher = FieldMatcher(listed)
        # The store's revision that the view is of. None until the store has been read.
        self.revision: str | None = None
        # When the last listing began, when the last that succeeded did, and when the next is wanted.
        self.tried = self.listed = -math.inf
        self.due = math.inf
        self._config = config
        self._dialler = dialler
        self._transactions = transactions
        self._clock = clock
        self._tasks = tasks
        self._view = CatalogueView(Catalogue(), self.matcher)
        self._answers: FIFOCache[TableUse, _Answer] = FIFOCache(_CACHED_TABLES)
        self._listing, self._loading = asyncio.Lock(), asyncio.Lock()
        # The store has had these fields. If it has others now, a node with another policy wrote them.
        self._applied = False
        self._failures = 0
        # When the last read of the store began that succeeded, and the one that renews the lease, with its start.
        self._loaded = -math.inf
        self._renewal: tuple[float, asyncio.Task[None]] | None = None
        # Whether each declared statement succeeded, from its end until a listing has been saved.
        self._outcomes: dict[str, bool] = {}

    @property
    def catalogue(self) -> Catalogue:
        return self._view.catalogue

    async def follow(self, masks: FieldMasks, uses: Collection[TableUse]) -> FieldMasks:
        """Adds a field for each column of these tables that was listed under a former name."""
        now = self._clock.monotonic()
        if now - self._loaded > LEASE_SECONDS and not all(use.table.id for use in uses):
            await self._renew_lease(now)
        answers = [answer for answer in map(self._answers.get, uses) if answer and answer.expires > now]
        if len(answers) < len(uses):
            answers = await self._answer(list(uses))
        masked = sorted(pair for answer in answers for pair in answer.masked)
        subjects = sorted(pair for answer in answers for pair in answer.subjects)
        if not (masked or subjects):
            return masks
        return replace(masks, masked=(*masks.masked, *masked), renamed_subjects=tuple(subjects))

    async def _renew_lease(self, now: float) -> None:
        """While the store hangs, statements do not each wait for it. Nothing can be declared then."""

        async def renew() -> None:
            with contextlib.suppress(StoreError):
                await self.load()

        if self._renewal is None or self._renewal[1].done():
            self._renewal = now, self._tasks.start(renew())
        await asyncio.wait([self._renewal[1]], timeout=max(0, self._renewal[0] + _WAIT_SECONDS - now))

    def has(self, use: TableUse) -> bool:
        return self._view.has(use)

    async def declare(self, key: str, renames: Sequence[tuple[TableUse, TableRename]]) -> None:
        """Saves renames that are about to be made. Raises StoreError."""
        for _ in range(_TRIES):
            await self.load()
            view, revision, now = self._view, self.revision or "", self._clock.now()
            new = [
                DeclaredRename(key, now, use.table, declared.renamed(view.known(use, in_doubt=False), rename))
                for use, rename in renames
            ]
            repeated = [each.after for each in new if each.before.id]
            earlier = (each for each in view.catalogue.declared if each.after not in repeated)
            if await self._save(replace(view.catalogue, declared=(*earlier, *new)), revision, []):
                self.due = min(self.due, self._clock.monotonic() + 1)
                return
        raise StoreError("it keeps changing")

    async def conclude(self, key: str, *, succeeded: bool) -> None:
        if any(each.key == key for each in self.catalogue.declared):
            self._outcomes[key] = succeeded
            await self._wait_for_listing(self._clock.monotonic())

    async def _answer(self, uses: Sequence[TableUse]) -> list[_Answer]:
        began = self._clock.monotonic()
        if self.revision is None or not all(map(self._view.has, uses)):
            await self._load_or_refuse()
        changed = [use for use in uses if not self._view.has(use)]
        if not self._applied or (changed and await asyncio.to_thread(any, map(self._view.concerns, changed))):
            await self._wait_for_listing(began)
        view, is_fresh, soon = self._view, self.listed >= began, self._clock.monotonic() + _SOON_SECONDS
        answers = []
        for use in uses:
            is_settled = view.has(use, or_more=is_fresh and not use.table.id)
            if not is_settled and not self._failures:
                self.due = min(self.due, soon)
            find = partial(view.renames, use, in_doubt=not is_fresh)
            renames = find() if is_settled and not use.relative_ids else await asyncio.to_thread(find)
            named = [(rename.pattern(with_schema=True), rename.match) for rename in renames]
            masked = frozenset((pattern, match.kind) for pattern, match in named if match.kind)
            subjects = frozenset((pattern, match.field) for pattern, match in named if not match.kind)
            answers.append(_Answer(masked, subjects, math.inf if is_settled else soon))
            if view is self._view:
                self._answers[use] = answers[-1]
        return answers

    async def _wait_for_listing(self, since: float) -> None:
        """While a listing hangs, statements do not each wait for it."""
        if not (self._listing.locked() and since - self.tried > _WAIT_SECONDS):
            await asyncio.wait([self._tasks.start(self.refresh(since))], timeout=_WAIT_SECONDS)

    async def _load_or_refuse(self) -> None:
        try:
            await self.load()
        except StoreError as error:
            if self.revision is None:
                raise Refused(Code.UNAVAILABLE, f"the masks of renamed columns cannot be read: {error}") from None

    async def load(self) -> None:
        """Catches up with what other relays have saved."""
        async with self._loading:
            began, read = self._clock.monotonic(), partial(catalogues.read, target=self.name, known=self.revision)
            revision, body = await self._transactions.store.read(read)
            if revision != self.revision:
                catalogue = await asyncio.to_thread(decoded, body) if body else self.catalogue
                if self._applied and catalogue.fields != self.matcher.fields:
                    catalogue = await asyncio.to_thread(fields.restoring, catalogue, self.catalogue, self.matcher)
                await self._adopt(catalogue, revision)
            self._loaded = began

    async def _adopt(self, catalogue: Catalogue, revision: str) -> None:
        self._view, self.revision = await asyncio.to_thread(CatalogueView, catalogue, self.matcher), revision
        self._applied = self._applied or catalogue.fields == self.matcher.fields
        self._answers.clear()

    async def refresh(self, since: float) -> None:
        """Lists the database and saves what has changed, unless a listing has begun `since`."""
        async with self._listing:
            if self.tried >= since or self.name not in self._config.settings.targets:
                return
            self.tried, self.due = self._clock.monotonic(), math.inf
            try:
                for _ in range(_TRIES):
                    # After a reload another tracker has the say, and this one would put back what that has forgotten.
                    if fields.fields_of(self._config.written, self.name) != self.matcher.fields:
                        return
                    outcomes = dict(self._outcomes)
                    if await self._list_and_save(outcomes):
                        self.listed, self._failures = self.tried, 0
                        self._outcomes = {key: each for key, each in self._outcomes.items() if key not in outcomes}
                        # A rename in an open transaction is looked for again, ever less often.
                        ages = (self._clock.now() - each.made for each in self.catalogue.declared)
                        self.due = min(self.due, self._clock.monotonic() + max(1, min(ages, default=math.inf) / 2))
                        return
                self.due = self._clock.monotonic()
            except (Refused, StoreError) as error:
                if not self._failures:
                    log.warning("the catalogue of %s cannot be compared with its masks: %s", self.name, error)
                self.due = self._clock.monotonic() + min(2 ** min(self._failures, 10), LIST_SECONDS)
                self._failures += 1

    async def preview(self) -> Catalogue:
        """The catalogue as it is now, which is not saved. Raises Refused or StoreError."""
        await self.load()
        listings, is_partial = await list_tables(self._dialler, self._config.snapshot, self.name)
        return self._compare(self.catalogue, listings, is_partial, {})[0]

    async def _list_and_save(self, outcomes: Mapping[str, bool]) -> bool:
        await self.load()
        before, revision = self.catalogue, self.revision or ""
        listings, is_partial = await list_tables(self._dialler, self._config.snapshot, self.name)
        after, renames = await asyncio.to_thread(self._compare, before, listings, is_partial, outcomes)
        return bool(after is before and revision) or await self._save(after, revision, renames)

    async def _save(self, after: Catalogue, revision: str, renames: Sequence[Rename]) -> bool:
        texts = [printable(wording.told(rename, self._config.snapshot.redact)) for rename in renames]
        reason = f"masks on {self.name} follow renamed columns, and the policy should too. {wording.listed(texts)}"

        def save(tx: AuditedTransaction) -> str | None:
            saved = catalogues.save(tx.db, self.name, encoded(after), revision)
            if saved and renames:
                lines = [printable(wording.line_for(rename)) for rename in renames[: wording.MOST_NAMED]]
                tx.note("alert", {"target": self.name}, code="renamed", reason=reason, fields=lines)
            return saved

        async with self._loading:
            if (saved := await self._transactions.run(save)) is None:
                return False
            await self._adopt(after, saved)
        if renames:
            log.warning("alert: %s", reason, extra={"code": "renamed", "target": self.name})
        return True

    def _compare(
        self, before: Catalogue, listings: Sequence[Listing], is_partial: bool, outcomes: Mapping[str, bool]
    ) -> tuple[Catalogue, list[Rename]]:
        """Blocks. Returns `before` itself if nothing has changed."""
        settled, made = declared.settling(before, listings, outcomes, self._clock.now())
        after = tables.updated(settled, listings, self.matcher.is_listed, is_partial=is_partial)
        after = replace(after, tables=tuple(declared.with_former_names(each, made) for each in after.tables))
        if not self._applied or before.fields == self.matcher.fields:
            after = fields.forgetting(after, self.matcher)
        after, renames = fields.announcing(after, self.matcher)
        return before if after == before else after, renames
