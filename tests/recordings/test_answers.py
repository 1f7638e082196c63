import io

import pytest

from recordings import statement_log
from recordings.cast import BadCast
from recordings.storage import RecordingFolder


@pytest.fixture
def recorded(tmp_path):
    folder = RecordingFolder(tmp_path, bytes(32))
    writer = statement_log.StatementLogWriter(folder.create("a"))
    writer.write(2, 0.1, statement="select\n\x1b[2J a", arguments=["x"], policy="p" * 64)
    writer.write(3, 0.1, statement="drop table t", policy="p" * 64)
    writer.write(2, 0.2, columns=["a", "名"])
    writer.write(2, 0.2, rows=[["one\x9b", None]])
    writer.write(2, 0.2, cut=True)
    writer.write(2, 0.3, end="SELECT 9")
    writer.close()
    with folder.open("a") as file:
        return file.read()


def test_a_pipeline_reads_as_statements_each_with_its_table(recorded):
    assert list(statement_log.render(io.BytesIO(recorded))) == [
        "-- step 2, at 0.1s, policy pppppppppppp",
        "select",
        r"\x1b[2J a",
        "-- $1 = x",
        " a       | 名",
        "---------+------",
        r" one\x9b | NULL",
        "[the rest of the rows are kept as count and hash]",
        "SELECT 9",
        "",
        "-- step 3, at 0.1s, policy pppppppppppp",
        "drop table t",
    ]


def test_it_reads_up_to_any_cut_and_names_damage(recorded):
    lengths = [len(list(statement_log.render(io.BytesIO(recorded[:cut])))) for cut in range(len(recorded) + 1)]
    assert lengths == sorted(lengths) and lengths[-1] == 12
    with pytest.raises(BadCast, match="line 3"):
        list(statement_log.render(io.BytesIO(recorded.replace(b'"drop', b"drop"))))
