import re
import shlex
from collections.abc import Sequence
from pathlib import PurePath
from urllib.parse import quote

from protocols.registry.launcher import Launcher

_PROGRAMS = re.compile(r"mysql|mariadb|(?:mysql|mariadb-)(?:admin|check|dump|import|show|slap)")
# These are understood only before any other option.
_LEADING = re.compile(r"--(?:no-defaults|print-defaults|defaults-.*|login-path=.*|no-login-paths)")


class MysqlLauncher(Launcher):
    """The option file, variables and options that lead MySQL's and MariaDB's programs to a tunnel.

    They let option files win over the environment, and Debian's names the local server's socket. So they get an option
    file that is read after the system's. One that is the command itself also gets options, which win over ~/.my.cnf.
    """

    socket_name = "socket"
    # The first hides the option file, and the second is the password of some other server.
    overriding = frozenset({"MARIADB_HOME", "MYSQL_PWD"})
    help = """For MySQL it gets DATABASE_URL and MYSQL_ variables, and mysql, mysqldump and their like get the options
    that they need."""

    def _options(self) -> dict[str, str]:
        if self.address is None:
            return {"host": "localhost", "socket": f"{self.folder}/socket", "protocol": "SOCKET", "user": self.login}
        return {"host": self.address[0], "port": str(self.address[1]), "protocol": "TCP", "user": self.login}

    def variables(self) -> dict[str, str]:
        options = self._options()
        escaped = {key: re.sub(r'["\\]', r"\\\g<0>", value) for key, value in options.items()}
        lines = "".join(f'{key}="{value}"\n' for key, value in escaped.items())
        (self.folder / "my.cnf").write_text(f"[client]\n{lines}")
        user, database = quote(self.login, safe=""), quote(self.database, safe="")
        if socket := options.get("socket"):
            place, url = {"MYSQL_UNIX_PORT": socket}, f"localhost/{database}?unix_socket={socket}"
        else:
            place, url = {"MYSQL_TCP_PORT": options["port"]}, f"{options['host']}:{options['port']}/{database}"
        return {
            "MYSQL_HOME": str(self.folder),
            "MYSQL_HOST": options["host"],
            **place,
            "MYSQL_USER": self.login,
            "MYSQL_DATABASE": self.database,
            "DATABASE_URL": f"mysql://{user}@{url}",
        }

    def command(self, words: Sequence[str]) -> Sequence[str]:
        if not _PROGRAMS.fullmatch(PurePath(words[0]).name):
            return words
        at = 1
        while at < len(words) and _LEADING.fullmatch(words[at]):
            at += 1
        return [*words[:at], *(f"--{key}={value}" for key, value in self._options().items()), *words[at:]]

    def hint(self) -> str:
        return shlex.join(self.command(["mysql"]))
