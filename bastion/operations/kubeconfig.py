"""A kubeconfig for one target, ready to use."""

import base64
import json
import shlex

from bastion.base.alias import ALIAS
from bastion.identity import commands
from bastion.operations import access
from bastion.operations.caller import Caller
from bastion.operations.instructions import Instructions
from protocols.settings.values import bracketed

_PLUGIN_API = "client.authentication.k8s.io/v1"


async def render(caller: Caller, target: str) -> str:
    """Through the `https` listener if there is one, with a new token of the caller's; otherwise through a tunnel."""
    server = caller.services.config.settings.server
    users: dict[str, object] = {}
    if listener := server.listen.https:
        cluster = {"server": f"https://{bracketed(server.hostnames[0])}:{listener.port}/{target}"}
        if not server.tls:
            authority = caller.services.storage.authorities.public("tls")
            cluster["certificate-authority-data"] = base64.b64encode(authority.encode()).decode()
        notes = [f"The context {target}-ssh asks `ssh {ALIAS}` for a token each time."]
        if caller.login:
            users[target] = {"token": await access.token(caller, target, None, once=False)}
            notes.insert(0, f"Keep this file private: the context {target} has a token of yours, for up to an hour.")
        users[f"{target}-ssh"] = {"exec": _plugin(target)}
    else:
        how = Instructions(caller.services.config.settings)
        cluster, users = {"server": f"http://localhost:{how.local_port(target)}"}, {target: {}}
        notes = [f"First open the tunnel: {commands.ssh(server, *how.forward(target), server.hostnames[0])}"]
    lists: dict[str, list[object]] = {
        "clusters": [{"name": target, "cluster": cluster}],
        "users": [{"name": name, "user": user} for name, user in users.items()],
        "contexts": [{"name": name, "context": {"cluster": target, "user": name}} for name in users],
    }
    lines = [*(f"# {note}" for note in notes), "apiVersion: v1", "kind: Config"]
    for key, items in lists.items():
        lines += [f"{key}:", *(f"- {json.dumps(item)}" for item in items)]
    return "\n".join([*lines, f"current-context: {json.dumps(next(iter(users)))}", ""])


def _plugin(target: str) -> dict[str, object]:
    answer = json.dumps({"apiVersion": _PLUGIN_API, "kind": "ExecCredential", "status": {"token": "%s"}})
    script = f'token=$(ssh -n {ALIAS} token {shlex.quote(target)}) && printf {shlex.quote(answer)} "$token"'
    return {"apiVersion": _PLUGIN_API, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"}
