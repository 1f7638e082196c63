from functools import partial
from typing import Annotated, ClassVar, Literal

from protocols.registry.directions import InstructionStep
from protocols.registry.target import CheckReport, Entrypoints, PasswordTarget
from protocols.registry.vocabulary import Vocabulary
from protocols.settings.model import Text
from protocols.settings.values import Endpoint, default_port

VERBS = frozenset({"peek", "poke"})


class ToyTarget(PasswordTarget):
    vocabulary = Vocabulary(
        verbs=VERBS,
        default=frozenset({"peek"}),
        with_objects=VERBS,
        has_logins=True,
        slip=lambda name, verbs: "has a space, which no drawer has" if " " in name else None,
    )
    listener = "toy"
    server_keys: ClassVar = {"toy_greeting": (Text, "hello")}
    client = ("toy-cli",)
    address: Annotated[Endpoint, default_port(7070)]
    colour: Literal["red", "blue"] = "red"

    @classmethod
    def entrypoints(cls, setting):
        from tests.conformance.toy.handler import listen, serve

        return Entrypoints(partial(serve, setting), partial(listen, setting))

    async def credential(self, source):
        password, _ = await self.password_and_tls(source)
        return password

    async def check(self, upstream, name):
        from tests.conformance.toy.handler import ask

        return CheckReport([("ok", f"the {self.colour} box said {await ask(upstream, 'ping')}")])

    def tunnel_step(self, way):
        return InstructionStep("Then", f"toy-cli {way.local_address}")

    def listener_steps(self, way):
        yield from way.token_steps()
        yield InstructionStep("Then", f"toy-cli --ca {way.ca_file} {self.listener_url(way)} $TOKEN")
