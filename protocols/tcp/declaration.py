from protocols.registry.target import Entrypoints, SettingReader, Target
from protocols.registry.vocabulary import Vocabulary
from protocols.settings.values import Address


class TcpTarget(Target):
    """`protocol = "tcp"`: a target whose bytes are opaque."""

    vocabulary = Vocabulary(verbs=frozenset({"connect"}), default=frozenset({"connect"}))
    address: Address

    @classmethod
    def entrypoints(cls, setting: SettingReader) -> Entrypoints:
        from protocols.tcp.handler import serve

        return Entrypoints(serve)
