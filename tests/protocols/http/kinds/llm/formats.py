"""Random streams in each format, with every type of delta that the SDKs know, and some that they do not.

A `Script` writes each text as it is said, or as it must be shown. The two streams differ in nothing else.
"""

import random

from tests.harness import llm as says

CPF, EMAIL = "529.982.247-25", "ana@example.com"
WORDS = [
    "Olá",
    "😀",
    "the",
    "answer.",
    "42",
    "1.5",
    "a@b",
    "x\ty",
    "\r\n",
    "\n",
    '"so"',
    "{",
    "[1]",
    "\\",
    "\x1b[0m",
    "",
]
OPENINGS = ["", "", "", '{"a": [1 , 2.50], "b": "c"} ', '{"a": 1 , oops ', '["', '["a"] 1 , ', " "]

# Each type of delta, and its members that hold text.
MESSAGE_DELTAS = {
    "text_delta": {"text"},
    "thinking_delta": {"thinking"},
    "input_json_delta": {"partial_json"},
    "signature_delta": {"signature"},
    "compaction_delta": {"content", "encrypted_content"},
    "citations_delta": set(),
}
CHAT_DELTA = {"content", "refusal", "function_call.name", "function_call.arguments"}
CHAT_DELTA |= {"tool_calls.id", "tool_calls.function.name", "tool_calls.function.arguments"}
CHAT_DELTA |= {"audio.id", "audio.data", "audio.transcript"}
# For each of these: the type of its item, the key that its `.done` repeats it under, and the index that places it.
RESPONSE_DELTAS = {
    "output_text": ("message", "text", "content_index"),
    "refusal": ("message", "refusal", "content_index"),
    "reasoning_text": ("reasoning", "text", "content_index"),
    "reasoning_summary_text": ("reasoning", "text", "summary_index"),
    "function_call_arguments": ("function_call", "arguments", None),
    "mcp_call_arguments": ("mcp_call", "arguments", None),
    "custom_tool_call_input": ("custom_tool_call", "input", None),
    "code_interpreter_call_code": ("code_interpreter_call", "code", None),
    "shell_call_command": ("shell_call", "command", "command_index"),
    "shell_call_output_content": ("shell_call_output", "output", "command_index"),
    "audio.transcript": (None, None, None),
}


class Script:
    def __init__(self, seed, *, values, shown=False):
        self.chance = random.Random(seed)
        self._values = [("*" * len(value) if shown else value) for value in (CPF, EMAIL) if values]

    def cut(self, text):
        places = sorted(self.chance.choices(range(len(text) + 1), k=self.chance.choice([0, 2, 5, 12])))
        return [text[start:end] for start, end in zip([0, *places], [*places, None], strict=True)]

    def prose(self):
        words = [*self.chance.choices(WORDS, k=self.chance.randrange(1, 5)), *self._values]
        self.chance.shuffle(words)
        return " ".join(words)

    def text(self):
        opening = self.chance.choice(OPENINGS[: 3 if self._values else None])
        return self.cut(opening + "So " + self.prose())

    def arguments(self):
        inside = " ".join(["see", *self._values])
        rest = '"n": [1.50 , true,null], "o": {"e": "\\u00e9\\n\\/"}}'
        return self.cut(f'{{"q" : "{inside}", {rest}' + self.chance.choice(["", "\n"]))

    def mixed(self, *lists):
        """Each list keeps its own order."""
        turns = list(map(iter, lists))
        order = [turn for turn, items in zip(turns, lists, strict=True) for _ in items]
        self.chance.shuffle(order)
        return [next(turn) for turn in order]

    def chat(self):
        def choice(index):
            def call(number):
                start = {"id": f"call_{number}", "type": "function", "function": {"name": "find", "arguments": ""}}
                rest = [{"function": {"arguments": piece}} for piece in self.arguments()]
                return [{"tool_calls": [{"index": number} | each]} for each in (start, *rest)]

            first, second = call(0), call(1)
            legacy = [{"name": "find"}, *({"arguments": piece} for piece in self.arguments())]
            deltas = [
                *self.mixed(*(says.chat_text(self.text(), key) for key in ("reasoning_content", "content", "novel"))),
                *says.chat_text(self.text(), "refusal"),
                *({"function_call": each} for each in legacy),
                *(first[0], second[0], *self.mixed(first[1:], second[1:])),
            ]
            chunks = [says.chunk(delta, index) | {"obfuscation": "Zx9"} for delta in deltas]
            return [*chunks, says.chunk({}, index, finish_reason="stop")]

        starts = [says.chunk({"role": "assistant"}, index) for index in range(self.chance.choice([1, 1, 2]))]
        return [*starts, *self.mixed(*map(choice, range(len(starts)))), "[DONE]"]

    def completions(self):
        def choice(index):
            pieces = [{"index": index, "text": piece, "finish_reason": None} for piece in self.text()]
            pieces[-1]["finish_reason"] = "length"
            return [says.HEAD | {"object": "text_completion", "choices": [piece]} for piece in pieces]

        return [*self.mixed(choice(0), choice(1)), "[DONE]"]

    def messages(self):
        def deltas(kind, key, pieces):
            return [{"type": kind, key: piece} for piece in pieces]

        start, *text = self.text()
        cited = {"type": "char_location", "cited_text": self.prose(), "document_index": 0, "start_char_index": 0}
        signature = {"type": "signature_delta", "signature": "Er/52998224725+x=="}
        summary = {"type": "compaction_delta", "content": "".join(self.text()), "encrypted_content": "QUJD"}
        call = {"type": "tool_use", "id": "toolu_1", "name": "find", "input": {}}
        citations = deltas("citations_delta", "citation", [cited])
        blocks = [
            ({"type": "thinking", "thinking": ""}, [*deltas("thinking_delta", "thinking", self.text()), signature]),
            ({"type": "text", "text": start}, self.mixed(deltas("text_delta", "text", text), citations)),
            (call, deltas("input_json_delta", "partial_json", self.arguments())),
            ({"type": "compaction", "content": None}, [summary]),
            ({"type": "novel"}, deltas("novel_delta", "data", self.text())),
            ({"type": "novel"}, deltas("novel_delta", "output", [{"lines": [piece]} for piece in self.text()])),
        ]
        self.chance.shuffle(blocks)
        events = []
        for index, (block, pieces) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in pieces]
            events.append({"type": "content_block_stop", "index": index})
        opening, *ending = says.messages()
        return [opening, *self.mixed(events, [{"type": "ping"}] * 3), *ending]

    def responses(self):
        stems = self.chance.sample([*RESPONSE_DELTAS, "novel", "novel.nested"], 5)
        items = [self._item(index, stem) for index, stem in enumerate(stems)]
        response = {"id": "resp_1", "object": "response", "model": "small-2026", "output": []}
        output = [events[-1][1]["item"] for events in items if "item" in events[-1][1]]
        events = [
            ("created", {"response": response}),
            *items[0],
            *self.mixed(*items[1:]),
            ("completed", {"response": response | {"output": output, "usage": says.USAGE}}),
        ]
        return [{"type": f"response.{kind}", "sequence_number": n} | rest for n, (kind, rest) in enumerate(events)]

    def _item(self, index, stem):
        kind, key, inner = RESPONSE_DELTAS.get(stem, ("novel", "text", None))
        if kind is None:
            deltas = [(f"{stem}.delta", {"delta": piece}) for piece in self.text()]
            return [*self.mixed(deltas, [("audio.done", {})]), (f"{stem}.done", {})]
        item = {"id": f"item_{index}", "type": kind}
        item |= {"role": "assistant", "content": []} if kind == "message" else {"call_id": f"c{index}", "name": "find"}
        first, last, starts, texts = dict(item), dict(item), [], []
        for number in range(2 if inner else 1):
            at = {"item_id": item["id"], "output_index": index} | ({inner: number} if inner else {})
            pieces = self.arguments() if key == "arguments" else self.text()
            whole = "".join(pieces)
            if key == "output":
                errors = self.text()
                whole = [{"stdout": whole, "stderr": "".join(errors), "outcome": {"type": "exit", "exit_code": 0}}]
                pieces = self.mixed([{"stdout": each} for each in pieces], [{"stderr": each} for each in errors])
            elif stem == "novel.nested":
                pieces = [{"part": {"words": piece}} for piece in pieces]
            elif kind == "message":
                part = {"type": stem, key: pieces.pop(0), "annotations": []}
                starts.append(("content_part.added", at | {"part": part}))
                last["content"] = [*last["content"], part | {key: whole}]
            elif key == "command":
                starts.append((f"{stem}.added", at | {key: pieces.pop(0)}))
            elif kind not in ("reasoning", "novel"):
                first[key], last[key] = pieces.pop(0), whole
            more = {"logprobs": []} if stem == "output_text" else {}
            deltas = [(f"{stem}.delta", at | more | {"delta": piece, "obfuscation": "Zx9"}) for piece in pieces]
            link = {"type": "url_citation", "url": "https://example.com", "title": self.prose()}
            others = [("output_text.annotation.added", at | {"annotation": link}), ("aside.done", at)]
            texts.append([*self.mixed(deltas, others), (f"{stem}.done", at | more | {key: whole})])
        added, done = ({"output_index": index, "item": each} for each in (first, last))
        return [("output_item.added", added), *starts, *self.mixed(*texts), ("output_item.done", done)]
