"""A withheld result is dropped, and cancelled once it proves long."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest

from protocols.contract import Code, Malformed, Refused, Withheld
from protocols.database.connection import DatabaseConnection
from protocols.database.results import ResultFilter


def test_nothing_follows_a_withheld_row_and_a_long_result_is_cancelled_once():
    feed, cancel = AsyncMock(side_effect=[{}, Withheld(Code.DENIED, "too many rows"), {}]), AsyncMock()
    result, codec, rows = (
        ResultFilter(Mock(table=Mock(feed=feed))),
        Mock(split=lambda rows: [rows], converted=(), columns=()),
        [bytes(400_000)],
    )
    seen = [(len(asyncio.run(result.filter(codec, rows, cancel))), cancel.await_count) for _ in range(6)]
    assert seen == [(1, 0), (0, 0), (0, 0), (0, 1), (0, 1), (0, 1)]


@pytest.mark.parametrize("error", [EOFError(), OSError(), Malformed("no"), Refused(Code.UNREACHABLE, "no")], ids=repr)
def test_a_cancel_that_fails_does_not_end_the_session(error):
    connection = Mock(session=AsyncMock(), send_cancel=AsyncMock(side_effect=error))
    asyncio.run(DatabaseConnection.cancel(connection))
    connection.send_cancel.assert_awaited_once()
