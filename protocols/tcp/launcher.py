from protocols.registry.launcher import Launcher


class TcpLauncher(Launcher):
    """The default launcher, without a URL."""

    def variables(self) -> dict[str, str]:
        return {name: value for name, value in super().variables().items() if name != "TUNNEL_URL"}
