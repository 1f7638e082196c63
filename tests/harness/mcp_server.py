"""A real MCP server, built with the `mcp` package. It answers with events at /mcp, and with plain JSON at /json."""

import contextlib
import json
import sqlite3
import sys
from pathlib import Path

from tests.harness.daemon import Daemon, free_port, listening

CPF = "529.982.247-25"
NAME = "Ana Souza"
KEY = "Bearer the-targets-own-key"


class McpServer:
    def __init__(self, folder):
        self.folder = folder
        self.port = port = free_port()
        (folder / "marks").touch()
        command = [sys.executable, "-m", __name__, str(folder), str(port)]
        self._daemon = Daemon(command, folder / "log", lambda: listening(port), cwd=Path(__file__).parents[2])

    def target(self, path="/mcp", **more):
        key = self.folder / "key"
        key.write_text(KEY)
        url = f"http://127.0.0.1:{self.port}{path}"
        return {"protocol": "mcp", "url": url, "headers": {"Authorization": {"file": str(key)}}} | more

    @property
    def marks(self):
        """What the tools have been called with."""
        return (self.folder / "marks").read_text().splitlines()

    def release(self, name):
        """Lets the tool `steps` go on."""
        (self.folder / name).touch()

    def close(self):
        self._daemon.kill()


def _server(folder):
    from typing import Annotated, Literal

    import anyio
    from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
    from mcp_types import Completion, ToolAnnotations
    from pydantic import BaseModel, Field

    server = MCPServer("crm", log_level="WARNING")

    def mark(text):
        with (folder / "marks").open("a") as file:
            print(text, file=file)

    class Customer(BaseModel):
        name: str
        type: str
        note: str

    class Sure(BaseModel):
        name: str

    def sure():
        return Elicit(f"Who approves for {CPF}?", Sure)

    @server.tool()
    def lookup(name: Literal["Ana Souza", "any"] = "any") -> Customer:
        return Customer(name=NAME, type="gold", note=f"CPF {CPF}")

    @server.tool()
    def product() -> Customer:
        return Customer(name="Kettle", type="steel", note="")

    @server.tool(structured_output=False)
    def echo(text: str, times: int = 1):
        return text * times

    @server.tool()
    def write(text: str) -> str:
        mark(text)
        return "written"

    @server.tool()
    def erase(text: str) -> str:
        mark(text)
        return "erased"

    @server.tool(structured_output=False)
    def read_file(path: str):
        return (folder / Path(path).name).read_text()

    @server.tool()
    def write_file(path: str, content: str) -> str:
        (folder / Path(path).name).write_text(content)
        return "written"

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def grep(path: str, text: str) -> bool:
        return text in read_file(path)

    @server.tool()
    def sql(path: str, query: str) -> list[dict]:
        with contextlib.closing(sqlite3.connect(folder / Path(path).name, isolation_level=None)) as database:
            database.row_factory = sqlite3.Row
            return [dict(row) for row in database.execute(query)]

    @server.tool()
    def update(path: str, changes: dict) -> str:
        return write_file(path, json.dumps(json.loads(read_file(path)) | changes))

    @server.tool(structured_output=False)
    def export(text: str):
        mark(text)
        return [f"{number}: {CPF}" for number in range(5)]

    @server.tool()
    def picture():
        return Image(data=b"\x89PNG" + CPF.encode(), format="png")

    @server.tool()
    def route(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})], ctx: Context) -> str:
        return f"{region} {ctx.headers['authorization'] == KEY} {'x-steer' in ctx.headers}"

    @server.tool()
    def confirm(answer: Annotated[Sure, Resolve(sure)]) -> str:
        return f"approved by {answer.name}"

    @server.tool()
    async def steps(names: list[str], ctx: Context) -> Customer:
        """Reports each step, and waits until it is released."""
        try:
            for number, name in enumerate(names):
                mark(f"at {name}")
                await ctx.report_progress(number, message=f"{name} {CPF}")
                while not (folder / name).exists():
                    await anyio.sleep(0.02)
        except anyio.get_cancelled_exc_class():
            mark(f"cancelled {name}")
            raise
        return lookup()

    @server.tool()
    async def later(ctx: Context) -> Customer:
        await ctx.close_sse_stream()
        await anyio.sleep(0.1)
        return lookup()

    @server.tool()
    async def announce(ctx: Context) -> str:
        await ctx.notify_resource_updated("crm://customers/1")
        if ctx.protocol_version < "2026":
            await ctx.session.send_log_message("info", {"name": NAME, "note": CPF})
        return "announced"

    @server.tool()
    async def flood(ctx: Context) -> str:
        while True:
            await ctx.report_progress(1, message="an ordinary line of text " * 4000)

    @server.resource("crm://customers/{number}", mime_type="application/json")
    def customer(number: str) -> str:
        return json.dumps({"name": NAME, "note": CPF})

    @server.resource("crm://payroll")
    def payroll() -> str:
        return "salaries"

    @server.resource("crm://scan", mime_type="application/pdf")
    def scan() -> bytes:
        return CPF.encode()

    @server.prompt()
    def greet(name: str) -> str:
        return f"Greet {CPF}"

    @server.completion()
    async def complete(ref, argument, context):
        return Completion(values=[NAME])

    return server


def _event_store():
    from mcp.server.streamable_http import EventMessage, EventStore

    class Kept(EventStore):
        def __init__(self):
            self.events = []

        async def store_event(self, stream_id, message):
            self.events.append((stream_id, message))
            return str(len(self.events))

        async def replay_events_after(self, last_event_id, send_callback):
            stream = self.events[int(last_event_id) - 1][0]
            for number, (other, message) in enumerate(self.events, 1):
                if number > int(last_event_id) and other == stream and message:
                    await send_callback(EventMessage(message, str(number)))
            return stream

    return Kept()


def _serve(folder, port):
    import uvicorn
    from starlette.applications import Starlette

    events, plain = _server(folder), _server(folder)
    routes = [
        *events.streamable_http_app(event_store=_event_store(), retry_interval=20).routes,
        *plain.streamable_http_app(streamable_http_path="/json", json_response=True).routes,
    ]

    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with events.session_manager.run(), plain.session_manager.run():
            yield

    uvicorn.run(Starlette(routes=routes, lifespan=lifespan), host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    _serve(Path(sys.argv[1]), int(sys.argv[2]))
