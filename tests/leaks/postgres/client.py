"""Runs cases with libpq, and keeps every part of the answer as it came."""

import select
from contextlib import closing
from string import Template

import psycopg
from psycopg import pq

from tests.harness.waiting import DEADLINE
from tests.leaks.cases import Step
from tests.leaks.twins import Answer

MODES = ("simple", "text", "binary")
# Every field of an error or notice but its code and message.
FIELDS = b"SDHPpqWstcdn"
REPORTED = (b"application_name", b"TimeZone", b"client_encoding")


class Client:
    """In the modes `text` and `binary` it uses the extended protocol, and asks for results in that format."""

    def __init__(self, database, dsn):
        self.database = database
        self.dsn = dsn
        self.answer = Answer()
        self.connection = psycopg.connect(dsn)
        self.link = self.connection.pgconn
        self.link.nonblocking = 0
        self.link.notice_handler = lambda notice: self.answer.asides.append(self.report(notice))

    def close(self):
        self.connection.close()

    def run(self, case, mode):
        if case.commits:
            try:
                with closing(Client(self.database, self.dsn)) as fresh:
                    return fresh.play(case.steps, mode)
            finally:
                self.database.restore()
        assert not self.play([Step("begin")], "simple").errors
        try:
            return self.play(case.steps, mode)
        finally:
            # Only prepared statements outlive a rollback.
            prepares = any("prepare " in step.sql for step in case.steps)
            assert not self.play([Step("rollback" + "; deallocate all" * prepares)], "simple").errors

    def play(self, steps, mode):
        answer = self.answer = Answer()
        before = {name: self.link.parameter_status(name) for name in REPORTED}
        for step in steps:
            sql = Template(step.sql).safe_substitute(self.database.names) if "$DB_" in step.sql else step.sql
            if step.by_other:
                self.database.other.execute(sql)
            else:
                self.send(sql.encode(), step.data, mode)
                self.receive(step.data)
        while notification := self.link.notifies():
            answer.asides.append((notification.relname, notification.extra))
        answer.asides += [now for name in REPORTED if (now := self.link.parameter_status(name)) != before[name]]
        # A bastion that breaks says the same of both twins, and that is no proof.
        assert self.link.status == pq.ConnStatus.OK, f"the connection was lost: {answer}"
        assert not [error for error in answer.errors if error[0].startswith(("XX", "08"))], answer
        return answer

    def send(self, sql, data, mode):
        parameters = [value.encode() for value in data] if b"$1" in sql else []
        if mode == "simple" and not parameters:
            self.link.send_query(sql)
        else:
            self.link.send_query_params(sql, parameters, result_format=int(mode == "binary"))

    def receive(self, data):
        while result := self.next_result():
            if result.status == pq.ExecStatus.COPY_IN:
                self.link.put_copy_data("".join(f"{line}\n" for line in data).encode())
                self.link.put_copy_end()
            elif result.status == pq.ExecStatus.COPY_OUT:
                lines = []
                while (chunk := self.link.get_copy_data(0))[0] > 0:
                    lines.append((bytes(chunk[1]),))
                self.answer.results.append(([(b"copy", 0)], lines, b""))
            elif result.status == pq.ExecStatus.FATAL_ERROR:
                self.answer.errors.append(self.report(result))
            else:
                columns = range(result.nfields)
                rows = [tuple(result.get_value(row, at) for at in columns) for row in range(result.ntuples)]
                # The ids of types that are not built in depend on when they were made.
                heading = [(result.fname(at), min(result.ftype(at), 16384)) for at in columns]
                self.answer.results.append((heading, rows, result.command_status))

    def next_result(self):
        while self.link.is_busy():
            assert select.select([self.link.socket], [], [], DEADLINE)[0], "no answer came"
            try:
                self.link.consume_input()
            except psycopg.OperationalError as error:
                raise AssertionError(f"the connection was lost: {self.answer}") from error
        return self.link.get_result()

    def report(self, result):
        def text(code):
            return (result.error_field(code) or b"").decode(errors="replace").replace(self.database.name, "twin")

        return text(ord("C")), text(ord("M")), {chr(code): text(code) for code in FIELDS if text(code)}
