"""A receiver's cursor, as it is stored."""

from contextlib import closing

from sqlalchemy import insert, select

from bastion.notify import cursor as cursors
from bastion.store.database import Store
from bastion.store.tables import notify_cursors


def test_deferred_events_are_read_and_written_under_their_stored_name(tmp_path):
    stored = [{"seq": 3, "tries": 2, "due": 5.0}]
    with closing(Store(tmp_path)) as store, store.writing() as db:
        db.execute(insert(notify_cursors).values(receiver="chat", seq=7, state={"aside": stored, "failures": 1}))
        cursor = cursors.load(db, "chat")
        assert cursor == cursors.DeliveryCursor(7, [cursors.DeferredEvent(3, 2, 5.0)], failures=1)
        cursors.save(db, "chat", cursor)
        state = db.scalar(select(notify_cursors.c.state))
    assert state["aside"] == stored and "deferred" not in state
