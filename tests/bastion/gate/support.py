"""A shell, and the event of an action's end."""

import json

from protocols.contract import Action, Outcome, Pair, Terminal

CPF = b"529.982.247-25"
SHELL = Action((Pair("shell"),), "shell", recorded=True, terminal=Terminal("xterm", 80, 24))


def ending(inside, session, permit):
    async def finish():
        permit.finish(Outcome("ok"))
        await session.log.closing.wait()

    inside.run(finish())
    found = map(json.loads, inside.verb(f"audit export --user {session.policy.login.user}")[1].splitlines())
    (end,) = (event for event in found if event["type"] == "action.end")
    return end
