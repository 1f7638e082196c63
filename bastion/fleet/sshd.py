import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from bastion.base.disk import write_whole
from bastion.fleet.failures import EnrolmentError

COMMAND_SECONDS = 60
_DROP_INS = re.compile(r'(?im)^[ \t]*(?:include[ \t=]+"?([^\s"*]+)/\*\.conf"?[ \t\r]*$|match\s)')
_NO_FOLDER = re.compile(r"Missing privilege separation directory: (/\S+)")


def output(what: str, command: str | Sequence[str | Path], given: bytes = b"") -> str:
    """The output of a program, or of a line for the shell. It has no terminal, so nothing that it runs can prompt."""
    try:
        done = subprocess.run(
            command,
            shell=isinstance(command, str),
            input=given,
            capture_output=True,
            timeout=COMMAND_SECONDS,
            start_new_session=True,
            env={**os.environ, "SSH_ASKPASS_REQUIRE": "never"},
        )
    except subprocess.TimeoutExpired:
        raise EnrolmentError(f"{what} took more than {COMMAND_SECONDS} seconds") from None
    except OSError as error:
        raise EnrolmentError(f"{what} cannot be run: {error.strerror}") from None
    if done.returncode:
        detail = done.stderr.decode(errors="replace").strip()[-1000:]
        raise EnrolmentError(f"{what} exited with status {done.returncode}" + (f": {detail}" if detail else ""))
    return done.stdout.decode("utf-8-sig", errors="replace")


def put(path: Path, content: bytes | None) -> None:
    """Writes a file that anyone may read, as sshd's unprivileged parts need to. None removes the file."""
    if content is None:
        path.unlink(missing_ok=True)
        return
    path = path.resolve()
    mode = path.stat().st_mode if path.exists() else 0o644
    write_whole(path, content)
    path.chmod(mode)


def _setting(keyword: str, path: Path) -> str:
    return f'{keyword} "{path}"\n' if " " in str(path) else f"{keyword} {path}\n"


class Sshd:
    """This host's sshd, which is given its certificate and the CA to trust, but never a config that it would refuse."""

    def __init__(self, config: Path, host_key: Path, folder: Path) -> None:
        self._config = config
        self._host_key = host_key
        self._folder = folder
        self.certificate = folder / "host-cert.pub"
        self._files = {"HostCertificate": self.certificate, "TrustedUserCAKeys": folder / "targets-ca.pub"}
        self.settings = "".join(_setting(*pair) for pair in self._files.items())

    def _run(self, *options: str) -> str:
        program = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/local/sbin") or "sshd"
        command = [program, *options, "-f", str(self._config)]
        try:
            return output(f"sshd {options[0]}", command)
        except EnrolmentError as error:
            if not (missing := _NO_FOLDER.search(error.message)):
                raise
        # Its service makes this folder, and may not have started yet.
        Path(missing[1]).mkdir(0o755, exist_ok=True)
        return output(f"sshd {options[0]}", command)

    def _effective(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for line in self._run("-T").splitlines():
            keyword, _, value = line.partition(" ")
            found.setdefault(keyword, []).append(value)
        return found

    def inspect(self, *, signals: bool) -> None:
        """Call it before the bastion is asked, so that a host which cannot be set up does not become a target."""
        effective = self._effective()
        if self._host_key.resolve() not in (Path(key).resolve() for key in effective.get("hostkey", ())):
            raise EnrolmentError(f"sshd does not use {self._host_key}; name one of its keys with --host-key")
        for keyword, ours in self._files.items():
            if others := sorted(set(effective.get(keyword.lower(), ())) - {"none", str(ours)}):
                raise EnrolmentError(f"sshd already has {keyword} {others[0]}; take that out, or do without --install")
        if signals and effective.get("pidfile") == ["none"]:
            raise EnrolmentError("sshd writes no PidFile, so say how to reload it with --reload-command")

    def save(self, certificate: str, authorities: str) -> None:
        for path, text in zip(self._files.values(), (certificate, authorities), strict=True):
            put(path, text.encode())

    def install(self, certificate: str, authorities: str) -> None:
        with tempfile.TemporaryDirectory(dir=self._folder, prefix=".") as trial:
            staged = Sshd(self._config, self._host_key, Path(trial))
            staged.save(certificate, authorities)
            self._run("-t", *(f"-o{line}" for line in staged.settings.splitlines()))
        changes = self._changes()
        before = {path: path.read_bytes() if path.exists() else None for path in (*self._files.values(), *changes)}
        try:
            self.save(certificate, authorities)
            for path, content in changes.items():
                if content != before[path]:
                    put(path, content)
            effective = self._effective()
            for keyword, path in self._files.items():
                if str(path) not in effective.get(keyword.lower(), ()):
                    raise EnrolmentError(
                        f"sshd does not take {keyword} from {next(iter(changes))}, so nothing was changed"
                    )
        except BaseException:
            # The config is restored first, so that it never names a file that is gone.
            for path, old in reversed(before.items()):
                put(path, old)
            raise

    def _changes(self) -> Mapping[Path, bytes]:
        """A drop-in if the config takes them, and otherwise an Include before its first line."""
        text = self._config.read_bytes()
        settings = f"# Written by `bastion enroll`.\n{self.settings}".encode()
        found = _DROP_INS.search(os.fsdecode(text))
        if found and found[1] and (folder := self._config.parent / found[1]).is_dir():
            return {folder / "00-bastion.conf": settings}
        own = self._folder / "sshd.conf"
        include = _setting("Include", own).encode()
        return {own: settings, self._config: text if include in text else include + text}

    def reload(self) -> bool:
        """False if no sshd is running, in which case the next one reads the new files."""
        try:
            pid = int(Path(self._effective()["pidfile"][0]).read_text())
            # A stale file may name any process.
            if Path(f"/proc/{pid}/comm").read_text().strip() != "sshd":
                return False
            os.kill(pid, signal.SIGHUP)
        except (FileNotFoundError, ProcessLookupError, ValueError):
            return False
        return True
