import secrets

from sqlalchemy import Connection, delete, insert, select, update

from bastion.audit.logger import AuditLogger
from bastion.base.clock import Clock, DeadlineCache, stamp
from bastion.identity import revocations
from bastion.identity.authorities import DAY
from bastion.identity.model import Identity, Login, hashed
from bastion.store.database import Record, Store
from bastion.store.tables import tokens
from protocols.contract import Code, Refused
from protocols.contract.route import Route

PREFIX = "bst_"
DEFAULT_SECONDS = 3600
MOST_PER_USER = 1000


class Tokens:
    """The service for tokens. Each is for one target, stands for the login it was issued to, and never outlives it."""

    def __init__(self, store: Store, audit: AuditLogger, clock: Clock) -> None:
        self._store = store
        self._audit = audit
        self._clock = clock
        self._deadlines = DeadlineCache(clock)

    async def issue(self, login: Login, client: str, route: Route, seconds: float, *, once: bool) -> str:
        """Returns a new token, of which only the hash is stored."""
        token, name, now = PREFIX + secrets.token_hex(24), secrets.token_hex(6), self._clock.now()
        expires, user = now + min(seconds, self._clock.left(login.deadline)), login.user.casefold()
        facts = {"target": route.target, "login": route.login, "once": once}
        await self._audit.commit("token", {**login.context(client), **facts}, token=name, expires=stamp(expires))

        def add(db: Connection) -> None:
            revocations.check(db, login)
            db.execute(delete(tokens).where(tokens.c.expires < (now - DAY) * 10**6))
            live = select(tokens.c.id).filter_by(user=user, spent=False, revoked=None)
            live = live.where(tokens.c.expires > now * 10**6)
            if db.scalar(live.offset(MOST_PER_USER - 1).limit(1)):
                raise Refused(Code.TOO_MANY, f"a user may have {MOST_PER_USER} tokens at once; ask for shorter ones")
            row = {"hash": hashed(token), "user": user, "identity": login.identity.stored(), "spent": False}
            db.execute(
                insert(tokens).values(id=name, parent=login.credential, expires=int(expires * 10**6), **row, **facts)
            )

        await self._store.write(add)
        self._deadlines.of(name, expires)
        return token

    async def present(self, token: str, route: Route) -> tuple[Login, Route]:
        """The login that it stands for, and the route with the token's own login if it has one."""
        row = await self._store.first(select(tokens).filter_by(hash=hashed(token)))
        if row is None:
            raise Refused(
                Code.UNKNOWN_TOKEN, "that is not a token of this bastion; `ssh bastion token TARGET` gives one"
            )
        deadline = self._deadlines.of(row.id, row.expires / 10**6)
        if self._clock.left(deadline) <= 0:
            raise Refused(Code.EXPIRED, f"the token expired at {stamp(deadline.wall)}")
        if row.target != route.target.lower() or (row.login and route.login not in (None, row.login)):
            wanted = f"{row.login}+{row.target}" if row.login else row.target
            raise Refused(Code.AUDIENCE, f"the token is for {wanted}; give that as the user name")
        spend = update(tokens).filter_by(id=row.id, spent=False).values(spent=True)
        if row.once and not await self._store.execute(spend):
            raise Refused(Code.SPENT, "the token was for one session, which it has had")
        login = Login(Identity.restore(row.identity), deadline, f"token {row.id}")
        return login, Route(row.target, row.login or route.login)

    async def live(self, user: str | None) -> list[Record]:
        query = select(tokens).filter_by(spent=False, revoked=None).where(tokens.c.expires > self._clock.now() * 10**6)
        query = query.order_by(tokens.c.expires) if user is None else query.filter_by(user=user.casefold())
        return await self._store.rows(query)
