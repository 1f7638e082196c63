"""Answers ssh's keyboard-interactive prompts from inside a test, through SSH_ASKPASS."""

import secrets
import subprocess

from tests.harness.waiting import until

SCRIPT = """#!/bin/sh
cd "$(dirname "$0")"
printf %s "$1" > asking && mv asking prompt
while [ ! -e answer ]; do kill -0 $PPID || exit 1; sleep 0.05; done
cat answer && rm answer
"""


def run_asking(client, arguments, answer, env=None):
    """Run ssh to its end, calling `answer(prompt)` for each prompt. None cancels by typing nothing."""
    folder = client.home / f"askpass-{secrets.token_hex(4)}"
    folder.mkdir()
    script, prompt = folder / "askpass", folder / "prompt"
    script.write_text(SCRIPT)
    script.chmod(0o700)
    env = {"SSH_ASKPASS": str(script), "SSH_ASKPASS_REQUIRE": "force"} | (env or {})
    with (folder / "stdout").open("wb") as stdout, (folder / "stderr").open("wb") as stderr:
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        process = client.start("ssh", "-o", "BatchMode=no", *arguments, env=env, **streams)
    while until(lambda: prompt.exists() or process.poll() is not None, "a prompt") and prompt.exists():
        text = prompt.read_text()
        prompt.unlink()
        (folder / "answering").write_text(f"{answer(text) or ''}\n")
        (folder / "answering").rename(folder / "answer")
    output = [(folder / name).read_bytes() for name in ("stdout", "stderr")]
    return subprocess.CompletedProcess(process.args, process.wait(), *output)
