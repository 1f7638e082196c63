"""The `mcp` package's client against its server, by each way and in each era."""

import asyncio
import json

import pytest

from tests.harness.https import trusting
from tests.harness.mcp_client import sdk
from tests.harness.mcp_server import CPF, NAME
from tests.protocols.http.kinds.mcp.support import TOOLS

STARS = "*" * len(CPF)
pytestmark = [pytest.mark.filterwarnings("ignore:.*deprecated"), pytest.mark.sample(2)]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
@pytest.mark.parametrize("way", ["http", "stdio"])
def test_a_whole_conversation(gateway, mcp_server, user, web, way, mode):
    from mcp import MCPError
    from mcp_types import ElicitResult, PromptReference

    asked, logged, reports = [], asyncio.Queue(), []

    async def elicit(context, params):
        asked.append((params.message, params.requested_schema["properties"]["name"]["type"]))
        return ElicitResult(action="accept", content={"name": "me"})

    async def progress(done, total, message):
        # The tool goes on only once its notice has arrived.
        reports.append(message)
        mcp_server.release(message.split()[0])

    async def converse():
        options = {"mode": mode, "elicitation_callback": elicit, "logging_callback": logged.put}
        async with sdk(way, user("ana"), web(), trusting(gateway), **options) as client:
            assert client.protocol_version == ("2026-07-28" if mode == "auto" else "2025-11-25")
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert set(tools) == set(TOOLS)
            name = tools["lookup"].input_schema["properties"]["name"]
            assert name["type"] == "string" and NAME not in name["enum"]
            assert [(r.name, r.uri) for r in (await client.list_resources()).resources] == [("scan", "crm://scan")]
            assert len((await client.list_resource_templates()).resource_templates) == 1

            found = await client.call_tool("lookup")
            assert found.structured_content == json.loads(found.content[0].text)
            assert {key: value.strip("*") for key, value in found.structured_content.items()} == {
                "name": "",
                "type": "",
                "note": "CPF ",
            }
            assert (await client.call_tool("product")).structured_content["name"] == "Kettle"
            resource = json.loads((await client.read_resource("crm://customers/1")).contents[0].text)
            assert set("".join(resource.values())) == {"*"}
            assert (await client.get_prompt("greet", {"name": "x"})).messages[0].content.text == f"Greet {STARS}"
            completed = await client.complete(PromptReference(name="greet"), {"name": "name", "value": ""})
            assert set(*completed.completion.values) == {"*"}

            with pytest.raises(MCPError, match="bastion: no grant allows tools/call of erase"):
                await client.call_tool("erase", {"text": "never"})
            assert (await client.call_tool("route", {"region": "São Paulo"})).content[0].text == "São Paulo True False"
            assert (await client.call_tool("confirm")).content[0].text == "approved by me"
            assert asked == [(f"Who approves for {STARS}?", "string")]
            names = [f"{way}-{mode}-{number}" for number in range(3)]
            await client.call_tool("steps", {"names": names}, progress_callback=progress)
            assert reports == [f"{name} {STARS}" for name in names]

            if mode == "legacy":
                assert set((await client.call_tool("later")).structured_content["name"]) == {"*"}
                await client.call_tool("announce")
                assert set("".join((await asyncio.wait_for(logged.get(), 60)).data.values())) == {"*"}
            else:
                async with client.listen(resource_subscriptions=["crm://customers/1"]) as news:
                    await client.call_tool("announce")
                    assert (await asyncio.wait_for(anext(aiter(news)), 60)).uri == "crm://customers/1"

    asyncio.run(converse())
    assert "never" not in mcp_server.marks


def test_calls_are_recorded_masked_and_nothing_personal_is_stored(gateway, user, web):
    async def converse():
        async with sdk("http", user("bruno"), web("bruno", "plain"), trusting(gateway), mode="legacy") as client:
            await client.call_tool("lookup", {"name": NAME})

    asyncio.run(converse())
    event = gateway.event("action", user="bruno", target="plain", text="tools/call lookup")
    assert event["pairs"] == [{"verb": "tools/call", "object": "lookup"}] and event["touches"] == ["name"]
    end = gateway.event("action.end", session=event["session"], step=event["step"])
    assert (end["outcome"], end["masked"]) == ("ok", {"cpf": 2, "name": 4})
    gateway.event("session.end", session=event["session"])
    replay = gateway.audit("replay", event["session"], "--text")
    assert "tools/call lookup" in replay and f"CPF {STARS}" in replay
    assert [path for path, data in gateway.stored().items() if CPF.encode() in data or NAME.encode() in data] == []
