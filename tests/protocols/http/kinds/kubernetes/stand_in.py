"""A stand-in that plays back an API server's answers and its faults, and how to read what comes from it."""

import base64
import json

import h11
import wsproto
from websockets.sync.client import connect
from wsproto.events import AcceptConnection, BytesMessage, CloseConnection

from tests.harness.sockets import Server

CPF, STARS = "529.982.247-25", "*" * 14
PASSWORD = base64.b64encode(b"correct-horse-battery").decode()
HERE = "/api/v1/namespaces/default"
V5 = "v5.channel.k8s.io"
COPY = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps({"data": {"a.b": PASSWORD}})}
SECRET = {"kind": "Secret", "metadata": {"name": "db", "annotations": COPY}, "data": {"a.b": PASSWORD}}
PERSON = {"metadata": {"resourceVersion": "52998224725"}, "data": {"note": CPF, "line": "/****/"}, "age": 40}
TABLE = {"rows": [{"cells": ["db"], "object": SECRET}]}
ANSWERS = {
    "/api/v1": {"resources": [{"name": "nodes", "namespaced": False}, {"name": "pods", "namespaced": True}]},
    f"{HERE}/secrets/db": SECRET,
    f"{HERE}/secrets": {"items": [SECRET]},
    "/api/v1/secrets": TABLE,
    "/api/v1/watch/secrets": {"type": "ADDED", "object": SECRET},
    "/api/v1/watch/namespaces/default/secrets": {"type": "ADDED", "object": TABLE},
    f"{HERE}/serviceaccounts/robot/token": {"status": {"token": PASSWORD}},
    f"{HERE}/configmaps/person": PERSON,
    f"{HERE}/pods/app/log": CPF,
}
EXIT = {"status": "Failure", "message": CPF, "details": {"causes": [{"reason": "ExitCode", "message": "3"}]}}
OUTPUT = {
    "text": [b"\x01it is 529.98", b"\x012.247-25", b"\x02oops\n", b"\x03" + json.dumps(EXIT).encode()],
    "binary": [b"\x01\x00\x00" + CPF.encode(), b'\x03{"status":"Success"}'],
    "lost": [b"\x01half\n"],
    "unversioned": [],
}
MASKS = [{"id": "personal", "targets": ["k8s"], "detect": ["cpf"], "fields": {"configmaps.age": "age"}}]


class StandIn(Server):
    def __init__(self):
        self.requests = []
        super().__init__(self._answer)

    def _answer(self, connection):
        state = h11.Connection(h11.SERVER)
        while not isinstance(event := state.next_event(), h11.EndOfMessage | h11.ConnectionClosed):
            if event is h11.NEED_DATA:
                state.receive_data(connection.recv(65536))
            elif isinstance(event, h11.Request):
                self.requests.append(request := event)
        path, _, query = request.target.decode().partition("?")
        if path.endswith("/exec"):
            socket = wsproto.WSConnection(wsproto.ConnectionType.SERVER)
            socket.initiate_upgrade_connection(list(request.headers), request.target)
            messages = map(BytesMessage, OUTPUT[query.rpartition("=")[2]])
            accept = AcceptConnection(None if "unversioned" in query else V5)
            connection.sendall(b"".join(map(socket.send, (accept, *messages, CloseConnection(1000)))))
            return
        if path.endswith("/portforward"):
            socket = wsproto.WSConnection(wsproto.ConnectionType.SERVER)
            socket.initiate_upgrade_connection(list(request.headers), request.target)
            connection.sendall(socket.send(AcceptConnection()) + socket.send(BytesMessage(b"half")))
            return
        status, answer = (422, {"message": str(SECRET)}) if query == "bad=1" else (200, ANSWERS.get(path, {}))
        media = "application/yaml" if query == "yaml=1" else "application/json"
        head = f"HTTP/1.1 {status} -\r\ncontent-type: {media}\r\nconnection: close\r\n\r\n"
        connection.sendall((head + json.dumps(answer)).encode())


def refusal(answer):
    assert answer.status_code >= 400 and answer.json()["kind"] == "Status", answer.text
    return answer.json()["message"]


def run(http, command):
    """What came on each channel."""
    url, channels = f"ws://{http.base_url.netloc.decode()}{HERE}/pods/app/exec?stderr=1&command={command}", {}
    with connect(url, subprotocols=[V5], proxy=None) as socket:
        for message in socket:
            channels[message[0]] = channels.get(message[0], "") + message[1:].decode()
    return channels
