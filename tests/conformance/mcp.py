"""MCP. It acts over HTTP, in a tunnel, and stays and reads over stdio."""

import contextlib
import json
import secrets
import subprocess

from tests.conformance import heavy
from tests.harness.mcp_client import call, line, mirrored, text_of
from tests.harness.mcp_server import CPF
from tests.harness.waiting import DEADLINE


class Mcp:
    protocol = "mcp"
    verb = "tools/call"
    masks = True

    def __init__(self, server):
        self._server = server("mcp_server")
        self.targets = {"it": self._server.target(), "flood": self._server.target()}
        self.grant = {}
        self._record = self._server.folder / f"record-{secrets.token_hex(4)}"
        self._record.write_text(f"cpf {CPF}\ncity Recife\n")

    def act(self, client, mark):
        """As an MCP client would, it shows an error and fails."""
        message = call("write", meta={"progressToken": 1}, text=mark)
        headers = mirrored(message) | {"host": "it", "connection": "close", "content-length": len(line(message))}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        ssh = client.start("ssh", "-W", "it:1", "bastion")
        with contextlib.suppress(BrokenPipeError):
            ssh.stdin.write(f"POST / HTTP/1.1\r\n{head}\r\n".encode() + line(message))
        answer = ssh.stdout.read()
        said = answer + ssh.communicate(timeout=DEADLINE)[1]
        return subprocess.CompletedProcess(ssh.args, int(b'"written"' not in answer), b"", said)

    def reached(self, mark):
        return mark in self._server.marks

    def stay(self, client):
        return client.start("ssh", "it@bastion")

    def flood(self, client):
        ssh = client.start("ssh", "flood@bastion")
        ssh.stdin.write(line(call("flood", meta={"progressToken": 1})))
        return ssh

    def heavy_inputs(self, client, scale):
        count = heavy.sized(200_000, scale)
        message = line(call("echo", text=f"{CPF} " * count)).decode()
        yield heavy.Heavy("a tool's result of 3 MB of CPFs", ("ssh", "it@bastion"), heavy.STARS, count, message)

    def read_personal(self, client):
        return client.ssh("it@bastion", input=line(call("echo", text=f"{CPF} and {CPF}")))

    def write_back(self, client):
        """As an MCP client would, it fails on a result that is an error."""
        read = client.ssh("it@bastion", input=line(call("read_file", path=self._record.name)))
        content = text_of(json.loads(read.stdout)).replace("Recife", "Olinda")
        done = client.ssh("it@bastion", input=line(call("write_file", path=self._record.name, content=content)))
        return subprocess.CompletedProcess(done.args, int(b'"written"' not in done.stdout), done.stdout, done.stderr)

    def kept(self):
        return self._record.read_bytes()

    def close(self):
        pass


SUBJECT = Mcp
