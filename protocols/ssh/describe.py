"""Says what a channel's request would do, as an action for the gate."""

from dataclasses import replace

from protocols.contract import Action, Pair, Session, Write
from protocols.shell.scripts import script_language
from protocols.ssh import commands
from protocols.ssh.channel_setup import ChannelSetup
from protocols.ssh.paths import ANYWHERE, PathResolver
from protocols.ssh.transfers import TransferCommand
from protocols.ssh.wire import text


def run(start: ChannelSetup) -> Action:
    """A shell, a command, or a subsystem other than SFTP, which is a command by another name."""
    names = tuple(text(name[:128]) for name in start.environment)
    exact = (start.argument, sorted(start.environment.items()), start.terminal is not None)
    shell = Action((Pair("shell"),), "shell", arguments=names, recorded=True, terminal=start.terminal, exact=exact)
    shell = replace(shell, in_full=lambda: tuple(text(b"=".join(each)) for each in start.environment.items()))
    if start.kind == b"shell":
        return replace(shell, script=None if start.terminal else "shell")
    command = text(start.argument)
    if start.kind == b"subsystem":
        command = f"subsystem {command}"
    # mosh goes on over UDP, on any port, where nothing is masked or recorded.
    verbs = ("exec", "forward") if commands.starts_mosh(command) else ("exec",)
    writes = (Write("the command", [start.argument]), Write("its environment", list(start.environment.values())))
    script = None if start.terminal else script_language(command)
    return replace(shell, pairs=tuple(map(Pair, verbs)), text=command, command=command, writes=writes, script=script)


def sftp(session: Session) -> Action:
    """Starting SFTP touches no file. It is for those who may copy something, one way or the other."""
    copies = session.view.allows("upload") or session.view.allows("download")
    return Action(() if copies else (Pair("upload"), Pair("download")), "sftp")


async def transfer(command: TransferCommand, paths: PathResolver) -> Action:
    line = text(command.command)
    verbs = [command.verb, "upload"] if command.removes else [command.verb]
    pairs = [Pair("exec")] if command.wrapped else []
    for verb in verbs:
        if command.program == "scp" and paths.session.view.allows(verb):
            continue  # each file is an action of its own
        for word in command.paths:
            vague = command.roams or word.glob or command.program == "scp"
            if vague and paths.session.view.checks_paths:
                pairs.append(Pair(verb, ANYWHERE, below=True))
            else:
                for path in await _readings(command, word.value, paths):
                    one_file = command.program == "rsync" and command.verb == "download" and await paths.is_file(path)
                    pairs += await paths.pairs(verb, path, below=command.recursive and not one_file, tilde=True)
    return Action(tuple(pairs), line, line)


async def _readings(command: TransferCommand, path: str, paths: PathResolver) -> list[str]:
    """git also looks for a repository under longer names, any of which could be a link."""
    if command.program != "git" or not paths.session.view.checks_paths or not paths.session.view.allows(command.verb):
        return [path]
    return [path, *await paths.existing([path.rstrip("/") + suffix for suffix in ("/.git", ".git", ".git/.git")])]
