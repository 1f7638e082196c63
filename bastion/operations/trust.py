"""What clients must trust. During a rotation that is both keys."""

from collections.abc import Sequence

from bastion.identity.authorities import public_line
from bastion.services import Services


def _authorities(services: Services, names: str) -> list[str]:
    return [f"@cert-authority {names} {public_line(key)}" for key in services.storage.authorities.trusted("hosts")]


def known_hosts(services: Services, targets: Sequence[str] = ()) -> str:
    """Trusts the hosts CA for the bastion's own names, and these targets' (which ProxyJump needs), and no others."""
    server = services.config.settings.server
    names = [name if server.ssh_port == 22 else f"[{name}]:{server.ssh_port}" for name in server.hostnames]
    return "".join(f"{line}\n" for line in _authorities(services, ",".join([*names, *targets])))


def host_keys(services: Services) -> list[str]:
    """ssh falls back on these when it does not know the CA, so a client that missed a whole rotation still connects."""
    return [public_line(key) for key in services.storage.authorities.host_keys()]


def known_hosts_command(services: Services) -> str:
    """The option for the bastion's own Host blocks. A command prints the lines, so no second file is needed."""
    lines = [*_authorities(services, "*"), *(f"* {key}" for key in host_keys(services))]
    return "KnownHostsCommand /usr/bin/printf " + " ".join(f'"{word}"' for word in (r"%%s\n", *lines))


def rotation_notices(services: Services, *, laptop: bool) -> list[str]:
    """What someone who signs in must fetch again. `bastion login` fetches the hosts CA by itself."""
    authorities, lines = services.storage.authorities, []
    if not laptop and authorities.ring("hosts").rotation:
        lines.append("the bastion's SSH CA is changing: replace what you saved from `config` or /v1/known_hosts")
    if not services.config.settings.server.tls and authorities.ring("tls").rotation:
        lines.append("the bastion's TLS CA is changing: replace what you saved from `config --tls-ca`")
    return lines
