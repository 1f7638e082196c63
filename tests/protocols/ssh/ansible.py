"""Ansible, over a route."""

import json
import sys


def play(route, tasks, pipelining, remote, tmp_path):
    """Runs these tasks over one shared connection. The host keeps Ansible's own files in `remote`."""
    (tmp_path / "play.json").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
    control = route.client.home / remote.name
    sharing = f"-o ControlMaster=auto -o ControlPersist=30 -o ControlPath={control}"
    env = {
        "ANSIBLE_PIPELINING": pipelining,
        "ANSIBLE_SSH_ARGS": f"-F {route.client.config} {sharing}",
        "ANSIBLE_REMOTE_TEMP": str(remote / "tmp"),
        "ANSIBLE_PYTHON_INTERPRETER": sys.executable,
    }
    user, host = route.destination.split("@")
    done = route.client.run("ansible-playbook", "-i", f"{host},", "-u", user, tmp_path / "play.json", env=env)
    route.ssh(options=["-S", control, "-O", "exit"])
    return done
