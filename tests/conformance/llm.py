"""The kind `llm`, driven by curl. llama.cpp answers, and the endless answer is a stand-in's."""

import itertools
import json
import re

from tests.conformance import heavy
from tests.harness.https import tunnel_url
from tests.harness.llama import MODEL, saying
from tests.harness.llm import StandIn, chunk

CPF = "529.982.247-25"


class _Endless:
    def __iter__(self):
        return itertools.repeat(chunk({"content": "an ordinary line of text\n" * 40}))


class Llm:
    protocol = "llm"
    verb = "post"
    masks = True
    heavy = True

    def __init__(self, server):
        self._llama, self._flood = server("llama"), StandIn()
        self._flood.answer = _Endless()
        self.targets = {"it": self._llama.target(), "flood": self._flood.target()}
        self.grant = {}

    def _curl(self, client, target, text, **more):
        body = json.dumps({"model": MODEL, "messages": [{"role": "user", "content": text}]} | more)
        return "curl", "-sSN", "--fail-with-body", "--data", body, tunnel_url(client, target) + "/v1/chat/completions"

    def act(self, client, mark):
        done = client.run(*self._curl(client, "it", mark, max_tokens=1))
        # A refusal's reason is in the body.
        done.stderr += done.stdout
        return done

    def reached(self, mark):
        return mark in self._llama.daemon.output

    def stay(self, client):
        return client.start(*self._curl(client, "it", "Go on", stream=True, ignore_eos=True, max_tokens=3000))

    def flood(self, client):
        return client.start(*self._curl(client, "flood", "Go on", stream=True))

    def heavy_inputs(self, client, scale):
        count = heavy.sized(200_000, scale)
        self._flood.answer = {"choices": [{"index": 0, "message": {"role": "assistant", "content": f"{CPF} " * count}}]}
        *options, _, _, url = self._curl(client, "flood", "")
        prompt = json.dumps({"model": MODEL, "messages": [{"role": "user", "content": f"{CPF} " * count}]})
        yield heavy.Heavy("a prompt and an answer of 3 MB", (*options, "--json", "@-", url), heavy.STARS, count, prompt)

    def read_personal(self, client):
        """The deltas are joined as well, since a value may be split over them."""
        done = client.run(*self._curl(client, "it", "Say", stream=True, **saying(f"{CPF} and {CPF}")))
        done.stdout += b"".join(re.findall(rb'"content":"([^"]*)"', done.stdout))
        return done

    def close(self):
        self._flood.close()


SUBJECT = Llm
