"""A past that is put straight into a store, through the real sealer and recordings folder."""

import hashlib
import io
import sqlite3
from contextlib import closing

import orjson
from sqlalchemy import func, insert, select

from bastion.audit import event, verify_bundle
from bastion.audit.retention import RetentionEraser
from bastion.audit.subjects import SubjectHashes
from bastion.audit.verify import verify
from bastion.base.clock import Clock
from bastion.operations import evidence
from bastion.operations.filters import EventFilter
from bastion.store import tables

DAY = 86400
POLICY = b"version = 1\n"
VERSION = hashlib.sha256(POLICY).hexdigest()


class History:
    def __init__(self, storage, state):
        self.storage, self.state, self.now = storage, state, Clock().now()
        with storage.store.writing() as db:
            db.execute(insert(tables.policies).values(version=VERSION, text=POLICY))
        self.add(100, "policy")

    def encode(self, days_ago, kind, **fields):
        return event.encode_unmasked(kind, self.now - days_ago * DAY, {"policy": VERSION, **fields})

    def add(self, days_ago, kind, **fields):
        self.storage.sealer.add([self.encode(days_ago, kind, **fields)])

    def session(self, name, days_ago, user="ana", target="web-1", ended=None):
        """One command, with a recording, a transcript and subject hashes. `ended=False` leaves the session open."""
        where = {"user": user, "target": target, "protocol": "ssh", "session": name}
        cast, text = f"day/{name}.1.cast", f"day/{name}.1.transcript.json"
        data = b'{"version":2,"width":80,"height":24,"timestamp":0}\n[0,"o","output of %s"]\n' % name.encode()
        hashed = hashlib.sha256(data).hexdigest()
        for file in (cast, text):
            self.storage.recordings.put(file, data)
        step, subjects = {**where, "step": 1}, [SubjectHashes("returned", "cpf", name.encode().ljust(8, b"#")[:8])]
        bodies = [
            self.encode(days_ago, "session.start", **where),
            self.encode(days_ago, "action", **step, decision="allow", text=f"command of {name}", recording=cast),
            self.encode(days_ago, "action.end", **step, recording=cast, recording_sha256=hashed, subjects=subjects),
            self.encode(days_ago, "transcript", session=name, step=1, transcript=text, sha256=hashed),
        ]
        endings = [] if ended is False else [self.encode(ended or days_ago, "session.end", **where)]
        self.storage.sealer.add(bodies + endings)

    def erase(self, recordings=None, events=None):
        eraser = RetentionEraser(self.storage.store, self.storage.sealer, self.storage.recordings, Clock())
        eraser.periods = (recordings and recordings * DAY, events and events * DAY)
        eraser.run()
        return eraser

    def sql(self, script, *values):
        if self.storage.store.shared:
            with self.storage.store.writing() as db:
                found = db.exec_driver_sql(script.replace("%", "%%").replace("?", "%s"), values)
                return list(map(tuple, found)) if found.returns_rows else []
        with closing(sqlite3.connect(self.state / "bastion.db")) as db, db:
            db.create_function("sha", 2, lambda salt, body: hashlib.sha256(salt + body.encode()).digest())
            return db.executescript(script) if ";" in script else db.execute(script, values).fetchall()

    def column(self, query):
        return sorted(row[0] for row in self.sql(query))

    def events(self, kind):
        return [orjson.loads(body) for (body,) in self.sql("SELECT body FROM events WHERE type = ?", kind)]

    def files(self):
        return sorted({path.name.partition(".")[0] for path in self.state.glob("recordings/day/*")})

    def export(self, form="bundle", with_answers=False, **filters):
        with self.storage.store.reading() as db:
            last = db.scalar(select(func.max(tables.events.c.seq)))
        asked = evidence.Export(form, EventFilter(**filters), with_answers=with_answers)
        return b"".join(evidence.lines(self.storage, asked, last, "now"))

    @property
    def key(self):
        return str(self.storage.log.verifier)

    def checkpoint(self):
        return (self.state / "checkpoint").read_text()

    def store_problems(self):
        return "\n".join(verify(self.storage.store, self.storage.log, self.storage.recordings).problems)

    def bundle_problems(self, data=None, older=(), **options):
        verifier = self.storage.log.verifier
        named = {f"old {number}": verifier.open(note) for number, note in enumerate(older)}
        stream = io.BytesIO(self.export() if data is None else data)
        return "\n".join(verify_bundle.verify(stream, verifier, named, **options).problems)


BLANK = "body = NULL, salt = NULL, \"user\" = NULL, target = NULL, session = NULL, type = 'erased'"


def hold(past, **scope):
    with past.storage.store.writing() as db:
        db.execute(insert(tables.legal_holds).values(id="h", reason="a case", by="rita", time=0, **scope))


WHERE = {"user": "ana", "target": "web-1", "protocol": "ssh", "session": "s1", "policy": VERSION}
