"""What a protocol's client instructions are written from. The console and `config` both show them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from protocols.settings.values import bracketed

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class InstructionStep:
    """A command to paste, or else a URL or a setting to give to a client."""

    label: str
    text: str
    is_command: bool = True


@dataclass(frozen=True)
class Directions:
    """The ways by which one user reaches one target through this bastion."""

    target: str
    # The first is the default.
    logins: tuple[str, ...]
    host: str
    # The port that a tunnel takes on the user's machine, and that of the protocol's listener if it is open.
    local_port: int
    listener_port: int | None
    # Whether the listener's certificate comes from the bastion's own CA.
    own_ca: bool
    # Each makes a command line of its arguments: ssh with the bastion's port, and the `bastion` program.
    ssh: Callable[..., str]
    program: Callable[..., str]

    @property
    def login(self) -> str:
        return next(iter(self.logins), self.target)

    @property
    def local_address(self) -> str:
        return f"{LOOPBACK}:{self.local_port}"

    @property
    def listener_address(self) -> str:
        return f"{bracketed(self.host)}:{self.listener_port}"

    @property
    def ca_file(self) -> str:
        """Database clients do not look for the system's CAs by themselves."""
        return "bastion-ca.pem" if self.own_ca else "/etc/ssl/certs/ca-certificates.crt"

    @property
    def forward(self) -> list[str]:
        """ssh's options for a tunnel. The bastion goes by the name, and ignores the port after it."""
        return ["-N", "-o", "ExitOnForwardFailure=yes", "-L", f"{self.local_port}:{self.target}:{self.local_port}"]

    def token_steps(self) -> Iterator[InstructionStep]:
        """These leave a token in $TOKEN, and the CA in `ca_file`."""
        token = self.ssh(self.host, "token", self.target)
        yield InstructionStep("Or with no tunnel, get a token", f"TOKEN=$({token})")
        if self.own_ca:
            fetch = self.ssh(self.host, "config", "--tls-ca")
            yield InstructionStep("Fetch the bastion's CA, once", f"{fetch} > {self.ca_file}")
