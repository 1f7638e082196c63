"""A client sends `VERB DRAWER`, after `TARGET TOKEN` on the listener, and gets one line back."""

import asyncio
from contextlib import closing

from protocols.contract import Action, Outcome, Pair, Refused
from protocols.contract.route import read_route
from protocols.transport.streams import TunnelWaiter


async def ask(upstream, request):
    reader, writer = await asyncio.open_connection(sock=upstream.socket)
    with closing(writer):
        writer.write(f"{upstream.login} {upstream.credential} {request}\n".encode())
        return (await reader.readline()).decode().strip()


async def words(client):
    line = b""
    while not line.endswith(b"\n") and (data := await client.read()):
        line += data
    return line.decode().split()


async def serve(setting, gate, claim, client):
    session = await gate.admit(claim)
    try:
        await client.write(f"{setting('toy_greeting')} from a {setting('colour', claim.target)} box\n".encode())
        verb, drawer = await words(client)
        permit = await session.begin(Action((Pair(verb, drawer),), f"{verb} {drawer}"), TunnelWaiter(client))
        answer = await ask(await session.dial(), f"{verb} {drawer}")
        permit.finish(Outcome("ok"))
    except Refused as refusal:
        answer = str(refusal)
    finally:
        session.close("the request was answered")
    await client.write(f"{answer}\n".encode())


async def listen(setting, gate, client, tls, login):
    try:
        async with login.reading():
            name, token = await words(client)
        claim = await gate.redeem(token, "toy", read_route(name), login.client)
    except Refused as refusal:
        login.turn_away(refusal)
        await client.write(b"turned away\n")
        return
    login.succeed()
    await serve(setting, gate, claim, client)
