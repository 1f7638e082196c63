"""`explain`."""

import click

from bastion.cli.io import Invocation, cell
from bastion.cli.tree import Verb, as_json
from bastion.operations import access


@click.command(
    cls=Verb,
    short_help="Say what a user may do on a target, and why.",
    context_settings={"ignore_unknown_options": True},
)
@click.option("--group", "groups", multiple=True, help="Suppose this group, instead of those of the last sign-in.")
@as_json
@click.argument("user")
@click.argument("target")
@click.argument("action", nargs=-1)
async def explain(call: Invocation, groups: tuple[str, ...], user: str, target: str, action: tuple[str, ...]) -> None:
    """Say what USER may do on [LOGIN+]TARGET, and why.

    ACTION is a verb with its object (`download /etc/passwd`, `delete orders`), or on a host a command. It is never
    read as SQL. Put `--` before one that has options.
    """
    found = await access.explain(call.caller, user, target, action, groups)
    place, decision = found.access, found.decision
    refusal = (decision.refusal if decision else None) if place.grants else f"{user} has no grant for {target}"
    facts = {
        "decision": "deny" if refusal else "approve" if decision and decision.holds else "allow",
        "reason": refusal,
        "user": found.user,
        "groups": found.groups,
        "target": place.target,
        "login": place.login,
        "action": found.action.text if found.action else None,
        "verbs": sorted(place.verbs),
        "grants": [grant.id for grant in (decision.grants if decision else place.grants)],
        "rules": [*decision.denials, *(rule.id for rule in decision.holds), *decision.alerts]
        if decision
        else [rule.id for rule in place.rules],
        "alerts": decision.alerts if decision else (),
        "approvers": sorted({group for rule in (decision.holds if decision else ()) for group in rule.approvers}),
        "counted": [rule.id for rule in decision.watches] if decision else (),
        "askable": [grant.id for grant in place.requestable],
        "masked": sorted(place.plan.kinds.union(kind for _, kind in place.fields.masked) - place.plan.reveal),
        "revealed": sorted(place.plan.reveal),
    }
    if place.vocabulary.tabular and len(table := " ".join(action[1:]).split()) > 1:
        await call.note(f"{' '.join(table)!r} is taken as a table's name; give a verb and a table, not a statement")
    await call.show(facts, "\n".join(f"{key:9} {cell(value)}" for key, value in facts.items() if value))
