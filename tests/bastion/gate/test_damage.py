"""Verbs that read evidence which is damaged, or out of reach, say so and show none of it as good."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from bastion.console.views import sessions as views
from bastion.operations import replay as operations
from bastion.operations import timeline
from bastion.operations.caller import Caller
from bastion.services.jobs import Evidence
from protocols.contract import Refused
from recordings.replay import RESTORE
from recordings.storage import Unavailable
from tests.harness.history import History
from tests.harness.inside import Inside

CAST = b'{"version":2,"width":80,"height":24,"timestamp":0}\n'


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    with closing(Inside(tmp_path_factory.mktemp("damaged"), {}, {})) as made:
        made.past = History(made.services.storage, made.state)
        made.past.session("whole", 1)
        yield made


def live(inside, name, data):
    """A session that is still open, so that no hash in the log vouches for its recording."""
    where, file = {"user": "ana", "target": "web-1", "protocol": "ssh", "session": name}, f"day/{name}.1.cast"
    inside.services.storage.recordings.put(file, data)
    inside.past.add(0, "session.start", **where)
    inside.past.add(0, "action", **where, step=1, decision="allow", text="cat", recording=file)


def test_a_live_recording_that_is_damaged_is_neither_played_nor_followed(inside):
    live(inside, "broken", CAST + b'[0,"o","fine"]\nnot an event\n[1,"o","more"]\n')
    assert "the recording cannot be played" in inside.refusal("replay broken --cast")
    assert "the recording cannot be followed" in inside.refusal("watch broken")


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("headless", b"not a header\n", "the recording cannot be played"),
        ("torn", CAST + b'not an event\n[1,"o","more"]\n', "the recording cannot be read"),
        ("empty", b"", "has no shell or command to play"),
    ],
    ids=["header", "event", "empty"],
)
def test_the_console_offers_no_damaged_recording_for_download(inside, name, data, said):
    live(inside, name, data)
    with pytest.raises(Refused, match=said):
        inside.run(views.as_cast(SimpleNamespace(caller=Caller(inside.services), id=name)))


def test_a_timeline_does_not_show_a_damaged_recording_as_an_empty_answer(inside):
    inside.services.storage.recordings.put("day/rows.1.jsonl", b"{}\nnot a line\n")
    with pytest.raises(Refused, match="the recording cannot be read: line 2 is damaged"):
        timeline._answers(Evidence(inside.services.storage, inside.services.config.written), "day/rows.1.jsonl", [])


def test_a_bucket_that_is_away_is_not_taken_for_tampering(inside, monkeypatch):
    def away(*_, **__):
        raise Unavailable("the bucket is away")

    # While it plays, and then while it is checked beforehand.
    for owner, name in ((operations, "frames"), (inside.services.storage.recordings, "digest")):
        monkeypatch.setattr(owner, name, away)
        assert inside.refusal("replay whole").removeprefix(RESTORE.decode()) == "bastion: the bucket is away\n"


def test_a_checkpoint_beside_the_database_must_be_the_logs_own(inside):
    path, note = inside.state / "checkpoint", inside.past.checkpoint()
    path.write_text(note.replace("\n", "\n9", 1))
    try:
        for line in ("audit checkpoint", "audit export --format bundle"):
            assert f"{path} cannot be trusted" in inside.refusal(line)
    finally:
        path.write_text(note)


@pytest.mark.parametrize(
    ("script", "line", "said"),
    [
        ("UPDATE checkpoints SET note = 'x' || note", "audit checkpoint", "the latest checkpoint cannot be trusted"),
        ("UPDATE events SET digest = 'text' WHERE seq = 1", "audit export --format bundle", "event 1 cannot be read"),
        ("UPDATE events SET body = '{' WHERE seq = 1", "audit export --format csv", "an event cannot be read"),
        ("ALTER TABLE locks RENAME TO gone", "locks", "the database failed: no such table"),
    ],
)
def test_a_damaged_database_is_named(tmp_path, script, line, said):
    with closing(Inside(tmp_path, {}, {})) as inside:
        History(inside.services.storage, inside.state).sql(script)
        assert said in inside.refusal(line)
