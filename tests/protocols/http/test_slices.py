"""Large bodies are read a window at a time, with the same result as if they were read whole."""

import asyncio
import json
import random
from types import SimpleNamespace

import pytest
from wsproto.connection import Connection, ConnectionType

from protocols.http import assignments, responses, sliced_json, strict_json
from protocols.http.kinds.llm import parts
from protocols.http.sse import SseEvent, SseParser
from protocols.http.strict_json import InvalidJson, JsonLoader, dump
from protocols.http.websocket import WebSocket
from protocols.transport.large import LARGE
from tests.harness.compiled import outcome

SCALARS = [0, -12.5e30, 10**30, True, None, "", "a,b]", '\U0001f600"\\é\n' * 9, "\ud800" * 9, "x" * 70]


def value(rng, depth=0):
    if depth > 3 or rng.random() < 0.3:
        return rng.choice(SCALARS)
    members = [value(rng, depth + rng.choice([1, 4])) for _ in range(rng.randrange(9))]
    return members if rng.random() < 0.6 else {f"{n}{rng.choice(SCALARS)}": each for n, each in enumerate(members)}


def test_a_sliced_parse_gives_the_librarys_values_and_refusals(monkeypatch):
    monkeypatch.setattr(sliced_json, "WINDOW", 32)
    monkeypatch.setattr(sliced_json, "_NEAR", 4)
    rng, refused = random.Random(1), 0
    for _ in range(1500):
        text = json.dumps(value(rng), indent=rng.choice([None, 1]))
        if rng.random() < 0.5:
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(["", *'",]}:\\e\n']) + text[at + rng.randrange(2) :]
        ours, theirs = outcome(sliced_json.SlicedParser(json.JSONDecoder(), text).whole), outcome(json.loads, text)
        refused += isinstance(theirs, tuple)
        assert ours[0] == theirs[0] if isinstance(theirs, tuple) else ours == theirs, text
    assert 200 < refused < 700


def test_the_library_is_never_given_more_than_a_window():
    decoder, sizes = json.JSONDecoder(), []
    scan = decoder.scan_once
    decoder.scan_once = lambda text, at: sizes.append(len(text)) or scan(text, at)
    document = {"a": ["x"] * 20_000, "b": [[]] * 20_000, "c": "\n" * 50_000}
    assert sliced_json.SlicedParser(decoder, json.dumps(document)).whole() == document
    assert max(sizes) <= sliced_json.WINDOW + 2


def test_too_many_values_are_refused_before_they_are_parsed(monkeypatch):
    monkeypatch.setattr(strict_json, "MAX_VALUES", 10_000)
    parsed = []
    with pytest.raises(InvalidJson, match=r"more than [\d,]+ values"):
        JsonLoader(parse_int=parsed.append).load(b"[%b0]" % (b"0," * 500_000))
    assert len(parsed) < 40_000


@pytest.mark.parametrize(
    "item", [[-0.012345678] * 384, {"token": " the", "logprob": -0.1234567, "bytes": [32, 116, 104, 101]}]
)
def test_the_values_of_real_answers_are_limited_only_by_their_size(monkeypatch, item):
    monkeypatch.setattr(strict_json, "MAX_VALUES", 1000)
    data = dump({"result": [item] * 400})
    assert dump(JsonLoader().load(data)) == data


def test_an_embedding_counts_as_one_value(monkeypatch):
    monkeypatch.setattr(strict_json, "MAX_VALUES", 10_000)
    data = dump({"data": [{"embedding": [-1.5, 0] * size} for size in (10, 3000) * 4]})
    assert dump(parts.load(data)) == data


def test_a_long_string_and_many_keys_are_written_as_short_ones_are():
    document = {str(number): '"é\U0001f600' * (LARGE // 2 if number == 7 else 1) for number in range(2500)}
    expected = json.dumps(document, sort_keys=True, separators=(",", ":")).encode()
    assert dump(document, sort_keys=True, ensure_ascii=True) == expected


def test_a_field_is_found_wherever_the_windows_fall(monkeypatch):
    text = f"a = null; <b>*</b> c: '{'x' * 90}***'\ninsert into t (d) values ('***') on duplicate key update e = nil\n"
    texts = [("." * shift + text * 3).encode() for shift in range(40)]
    expected = list(map(assignments.fields_in, texts))
    monkeypatch.setattr(assignments, "SLICE", 16)
    monkeypatch.setattr(assignments, "_near", assignments._near.__wrapped__)
    assert list(map(assignments.fields_in, texts)) == expected
    assert {path for path, _ in expected[0]} == {(name,) for name in "abcde"}


@pytest.mark.parametrize(
    "start", [b'["%b", ' % (b'\\"' * 70_000), b"[%b" % (b"12.5, " * 30_000), b"[%b," % (b"1" * 70_000)], ids=len
)
def test_the_end_of_a_large_start_still_decides_whether_it_is_json(start):
    assert responses.looks_like_json(start + b'"cut of')
    assert not responses.looks_like_json(start + b"4111 1111]")


def test_a_large_event_is_written_and_read_back():
    event = SseEvent(b"ab\r\n" * 10_000 + b"x" + b"ab\r\n" * 10_000, (b"event: big",))
    assert SseParser(1 << 22).feed(bytes(event)) == [SseEvent(event.data.replace(b"\r", b""), event.lines)]


def test_many_events_in_one_read_leave_the_loop_its_turns():
    async def most_in_a_turn():
        counts, loop = [0], asyncio.get_running_loop()
        async for _ in SseParser(1000).paced(b"data: 1\n\n" * 3000):
            if not counts[-1]:
                loop.call_soon(counts.append, 0)
            counts[-1] += 1
        return sum(counts), max(counts)

    total, most = asyncio.run(most_in_a_turn())
    assert total == 3000 and most < 300


@pytest.mark.parametrize("kinds", [list(ConnectionType), list(ConnectionType)[::-1]])
def test_a_large_message_is_one_frame_that_is_written_in_slices(kinds):
    written, text = [], "é," * 200_001

    async def write(data):
        written.append(data)

    asyncio.run(WebSocket(SimpleNamespace(write=write), b"", kinds[0], 0).send(text.encode(), is_text=True))
    [event] = Connection(kinds[1], trailing_data=b"".join(written)).events()
    assert (event.data, event.message_finished) == (text, True)
    assert max(map(len, written)) <= LARGE
