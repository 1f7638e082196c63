"""PostgreSQL's own programs and the drivers, each run by a DSN."""

import asyncio
import subprocess
from pathlib import Path
from urllib.parse import urlencode

import asyncpg
from psycopg.conninfo import conninfo_to_dict

from tests.harness.postgres import binary
from tests.harness.waiting import DEADLINE

ENV = {"LANG": "C.UTF-8", "HOME": "/nonexistent"}


def run(name, *arguments, input=""):
    """Its exit status, stdout and stderr."""
    command = [binary(name), *map(str, arguments)]
    done = subprocess.run(command, input=input, capture_output=True, text=True, env=ENV, timeout=DEADLINE)
    return done.returncode, done.stdout, done.stderr


def psql(dsn, script, *options):
    return run("psql", "-X", *options, dsn, input=script)


def with_asyncpg(dsn, work):
    async def session():
        connection = await asyncpg.connect(dsn)
        try:
            return await asyncio.wait_for(work(connection), DEADLINE)
        finally:
            await connection.close(timeout=DEADLINE)

    return asyncio.run(session())


def jdbc(task, *dsns):
    """What `Jdbc.java` prints for each DSN. They share a run, because Java is slow to start."""

    def java_url(dsn):
        given = conninfo_to_dict(dsn)
        return f"jdbc:postgresql://{given.pop('host')}:{given.pop('port')}/{given.pop('dbname')}?{urlencode(given)}"

    java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", "/usr/share/java/postgresql.jar"]
    command = [*java, Path(__file__).with_name("Jdbc.java"), task, *map(java_url, dsns)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=2 * DEADLINE)
    assert done.returncode == 0, done.stdout[-1000:] + done.stderr
    return done.stdout.split("\f")[:-1]
