"""Clients of an MCP target: the `mcp` package's, and plain JSON-RPC for what that would never send."""

import contextlib
import json

ACCEPT = {"accept": "application/json, text/event-stream"}
VERSION = "io.modelcontextprotocol/protocolVersion"
META = {VERSION: "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


def request(method, id=1, meta=None, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params | {"_meta": META | (meta or {})}}


def call(tool, id=1, meta=None, **arguments):
    return request("tools/call", id, meta, name=tool, arguments=arguments)


def old_call(tool, id=1, meta=None, **arguments):
    params = {"name": tool, "arguments": arguments, "_meta": meta or {}}
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}


def cancel(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


def line(message):
    return json.dumps(message, ensure_ascii=False).encode() + b"\n"


def mirrored(message):
    params = message["params"]
    name = params.get("name") or params.get("uri")
    names = {"mcp-name": name} if name else {}
    return ACCEPT | {"mcp-protocol-version": "2026-07-28", "mcp-method": message["method"]} | names


def post(http, message, **headers):
    return http.post("", json=message, headers=mirrored(message) | {k.replace("_", "-"): v for k, v in headers.items()})


def events(answer):
    return (json.loads(text[5:]) for text in answer.iter_lines() if text.startswith("data:") and text[5:].strip())


def last(answer):
    return answer.json() if "json" in answer.headers["content-type"] else list(events(answer))[-1]


def text_of(response):
    return response["result"]["content"][0]["text"]


def handshake(http, version="2025-11-25"):
    """The headers of the new session."""
    params = {"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    answer = http.post("", json={"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}, headers=ACCEPT)
    assert last(answer)["result"]["protocolVersion"] == version
    headers = ACCEPT | {"mcp-session-id": answer.headers["mcp-session-id"], "mcp-protocol-version": version}
    done = http.post("", json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=headers)
    assert (done.status_code, done.content) == (202, b"")
    return headers


@contextlib.asynccontextmanager
async def sdk(way, client, http, context, **options):
    """`http` gives the listener's address and a token, and `context` trusts it."""
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.streamable_http import streamable_http_client

    url = str(http.base_url).rstrip("/")
    program, *arguments = client.command("ssh", f"{url.rpartition('/')[2]}@bastion")
    headers = {"authorization": http.headers["authorization"]}
    async with httpx2.AsyncClient(headers=headers, verify=context, trust_env=False, timeout=60) as web:
        stdio = StdioServerParameters(command=program, args=arguments, env=client.env)
        server = stdio if way == "stdio" else streamable_http_client(url, http_client=web)
        async with Client(server, read_timeout_seconds=60, **options) as connected:
            yield connected
