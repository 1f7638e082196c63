"""An HTTP server that answers as a test scripts it, and remembers what it was asked."""

import contextlib
import json
import secrets
import socket
import struct
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Asked:
    method: str
    path: str
    headers: dict
    body: bytes
    port: int


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._serve
        raise AttributeError(name)

    def _serve(self):
        name = self.path.partition("?")[0].rpartition("/")[2]
        script, eager = self.server.scripts.get(name, (None, False))
        headers = {key.lower(): value for key, value in self.headers.items()}
        with contextlib.suppress(OSError):
            asked = Asked(
                self.command, self.path, headers, b"" if eager else b"".join(self.body()), self.client_address[1]
            )
            self.server.asked.append(asked)
            script(self) if script else self.reply(json.dumps({"path": self.path, "headers": headers}).encode())

    def body(self):
        if "transfer-encoding" not in self.headers:
            yield self.rfile.read(int(self.headers.get("content-length", 0)))
            return
        while size := int(self.rfile.readline() or "?", 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def head(self, media="application/json", status=200, **headers):
        self.send_response(status)
        for name, value in {"content_type": media, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        if "content_length" not in headers:
            self.send_header("transfer-encoding", "chunked")
        self.end_headers()

    def reply(self, body, media="application/json", status=200, **headers):
        self.head(media, status, content_length=len(body), **headers)
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def chunk(self, data=b""):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def unframed(self, body, media):
        """An answer with neither a length nor chunks, which the connection's end will end."""
        self.close_connection = True
        self.wfile.write(f"HTTP/1.1 200 OK\r\ncontent-type: {media}\r\n\r\n".encode() + body)


def reset(connection):
    """At once, whoever else holds the socket."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    socket.close(connection.detach())


class Web:
    def __init__(self, tls=None):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        self._server.scripts, self._server.asked = {}, []
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        self.asked = self._server.asked
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def script(self, answer, *, eager=False, name=None):
        """A path, at which `answer(handler)` is called. With `eager`, that is before the body is read."""
        name = name or "".join(secrets.choice("ghijklmnop") for _ in range(12))
        self._server.scripts[name] = answer, eager
        return f"/{name}"

    def serving(self, body, *arguments, **headers):
        data = (
            body if isinstance(body, bytes) else body.encode() if isinstance(body, str) else json.dumps(body).encode()
        )
        return self.script(lambda handler: handler.reply(data, *arguments, **headers))

    def close(self):
        self._server.shutdown()
        self._server.server_close()
