"""The vendors' programs and the drivers, each run by a `Way`."""

import subprocess
from contextlib import closing

import pymysql
import pytest

from tests.harness.waiting import DEADLINE

ENV = {"LANG": "C.UTF-8", "HOME": "/nonexistent"}
_NAG = b"[Warning] Using a password on the command line"


def run(way, vendor, name, *arguments, input=b""):
    """Its exit status, stdout and stderr."""
    command = [*way.command(vendor, name), *map(str, arguments)]
    done = subprocess.run(command, input=input, capture_output=True, env=ENV, timeout=DEADLINE)
    return done.returncode, done.stdout, b"".join(line for line in done.stderr.splitlines(True) if _NAG not in line)


def rows(connection, sql, arguments=None):
    """By PyMySQL, in text."""
    with connection.cursor() as cursor:
        cursor.execute(sql, arguments)
        return list(cursor.fetchall())


def prepared(connection, sql, arguments=()):
    """By Connector/Python, in binary."""
    with closing(connection.cursor(prepared=True)) as cursor:
        cursor.execute(sql, arguments)
        return cursor.fetchall() if cursor.description else []


def in_text(way, sql):
    with way.connect() as connection:
        return rows(connection, sql)


def in_binary(way, sql):
    with way.connector() as connection:
        return prepared(connection, sql)


def failure(connection, sql):
    """The code and text of the error that it must give."""
    with pytest.raises(pymysql.Error) as caught:
        rows(connection, sql)
    return caught.value.args
