"""Finds the deltas in each format's events, and says when the texts that they add to have ended. No I/O.

In a delta of a type that is not known here, every string is taken for a piece of a text, which ends only with the
block, item or response that it is in.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from protocols.contract import Code, Refused
from protocols.http.kinds.llm import parts
from protocols.http.strict_json import JsonObject, objects_in

# What tells a text from the others in its response.
TextId = tuple[str, ...]
MAX_TEXTS = 1024

_NEVER_TEXT = frozenset(
    {"type", "role", "id", "item_id", "call_id", "response_id", "event_id", "obfuscation"}
    | {"signature", "thought_signature", "encrypted_content"}
)
_WHOLE_IN_CHAT = _NEVER_TEXT | {"name", "format", "data", "annotations", "channel", "phase", "status"}
_APPENDED_IN_CHAT = ("content", "text", "refusal", "reasoning", "reasoning_content", "summary", "arguments", "input")
# A chat does not say where a text ends, so one counts as inactive once its choice has had this many other deltas.
_INACTIVE_AFTER, _CONTENT_INACTIVE_AFTER = 32, 1024

# Anthropic's deltas that clients append, and the key of each one's text.
_BLOCK_DELTAS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
# OpenAI's deltas that clients append, named as between `response.` and `.delta`, and what each one's text is.
_ITEM_DELTAS = {
    **dict.fromkeys(("output_text", "refusal", "audio.transcript", "shell_call_output_content"), "text"),
    **dict.fromkeys(("reasoning_text", "reasoning_summary_text"), "reasoning"),
    **dict.fromkeys(("function_call_arguments", "mcp_call_arguments"), "arguments"),
    "custom_tool_call_input": "input",
    "code_interpreter_call_code": "code",
    "shell_call_command": "command",
}
# Parts and items that may be added with the start of their text, each with its key and the deltas that continue it.
_STARTS = {
    "output_text": ("text", "output_text"),
    "refusal": ("refusal", "refusal"),
    "reasoning_text": ("text", "reasoning_text"),
    "summary_text": ("text", "reasoning_summary_text"),
    "function_call": ("arguments", "function_call_arguments"),
    "mcp_call": ("arguments", "mcp_call_arguments"),
    "custom_tool_call": ("input", "custom_tool_call_input"),
    "code_interpreter_call": ("code", "code_interpreter_call_code"),
    "response.shell_call_command.added": ("command", "shell_call_command"),
}
_INDICES = ("index", "content_index", "summary_index", "command_index")
_PLACES = ("item_id", "output_index", *_INDICES)
_CONTAINERS = ("output_item", "content_part", "reasoning_summary_part")
_ENDINGS = ("message_stop", "response.completed", "response.failed", "response.incomplete")


@dataclass(frozen=True, slots=True)
class Delta:
    """A piece of a longer text."""

    name: TextId
    key: str
    text: str
    # Whether clients are known to append the delta to those before it.
    appended: bool
    # Which of several completions of one prompt it belongs to.
    choice: int = 0


@dataclass
class ParsedEvent:
    """The effect of one event on the texts of its response."""

    deltas: list[Delta] = field(default_factory=list)
    # If the event brings only one appended delta, this is an event that could bring more of the same text.
    rest: JsonObject | None = None
    ended: list[TextId] = field(default_factory=list)
    # The texts that the model has evidently finished with, though the format does not say so.
    inactive: list[TextId] = field(default_factory=list)
    failed: bool = False


class DeltaParser:
    """A parser of one stream's events, which tracks the texts that are open."""

    def __init__(self, placeholder: Callable[[int], str]) -> None:
        self.finished = False
        self._placeholder = placeholder
        self._parsed = ParsedEvent()
        # Where each open text is, to compare with an event that ends something.
        self._open: dict[TextId, JsonObject] = {}
        self._choices: dict[str, _Choice] = {}

    def read(self, event: JsonObject) -> ParsedEvent:
        """Puts a placeholder, numbered from 0, in the place of each delta."""
        kind = str(event.get("type"))
        self._parsed = parsed = ParsedEvent(failed=kind == "error" or bool(event.get("error")))
        if "choices" in event:
            for choice in objects_in(event["choices"]):
                self._choice(event, choice)
        elif kind in ("content_block_start", "content_block_delta"):
            self._block(event)
        elif kind == "content_block_stop":
            self._close(lambda place: place.get("index") == event.get("index"))
        elif kind in (*_ENDINGS, "message_delta"):
            self._close(lambda _: True)
        elif kind.endswith(".done"):
            self._done(event, _stem(kind))
        elif kind.endswith("delta") or "delta" in event:
            self._item(event, _stem(kind))
        elif kind.endswith(".added"):
            self._added(event)
        self.finished = self.finished or kind in _ENDINGS or parsed.failed
        if len(parsed.deltas) != 1 or not parsed.deltas[0].appended:
            parsed.rest = None
        return parsed

    def finish(self) -> list[TextId]:
        """Ends the response, and returns the texts that were still open."""
        ended, self._open, self.finished = list(self._open), {}, True
        return ended

    def _close(self, ends: Callable[[JsonObject], bool]) -> None:
        for name in [name for name, place in self._open.items() if ends(place)]:
            del self._open[name]
            self._parsed.ended.append(name)

    def _found(self, delta: Delta, place: JsonObject) -> str:
        self._open[delta.name] = place
        if len(self._open) > MAX_TEXTS:
            raise Refused(Code.TOO_LARGE, f"the answer has more than {MAX_TEXTS} texts open at once")
        self._parsed.deltas.append(delta)
        return self._placeholder(len(self._parsed.deltas) - 1)

    def _strings(self, node: object, name: TextId, place: JsonObject, *, appended: bool = False) -> Any:
        """Takes each string for a delta. Media and tokens are left for `parts`, which refuses or empties them."""
        if isinstance(node, list):
            return [self._strings(each, (*name[:-1], _index(each), name[-1]), place) for each in node]
        if isinstance(node, dict):
            return {
                key: value
                if key in _NEVER_TEXT or parts.category_of(node, key.casefold(), value) in ("media", "tokens")
                else self._strings(value, (*name, key), place, appended=appended)
                for key, value in node.items()
            }
        if isinstance(node, str) and node and (appended or not parts.DATA_URL.match(node)):
            return self._found(Delta(name, name[-1], node, appended), place)
        return node

    def _choice(self, event: JsonObject, choice: JsonObject) -> None:
        """OpenAI's chat and plain completions."""
        index, parsed = choice.get("index", 0), self._parsed
        state, before = self._choices.setdefault(str(index), _Choice()), len(parsed.deltas)
        if len(self._choices) > MAX_TEXTS:
            raise Refused(Code.TOO_LARGE, f"the answer has more than {MAX_TEXTS} choices")

        def mark(node: object, name: TextId, key: str) -> Any:
            if isinstance(node, str) and node:
                delta = Delta(name, key, node, key in _APPENDED_IN_CHAT, index if isinstance(index, int) else 0)
                return self._found(delta, {"choice": index})
            if isinstance(node, list):
                return [mark(each, (*name, _index(each)), key) for each in node]
            if not isinstance(node, dict):
                return node
            return {
                key: value
                if key in _WHOLE_IN_CHAT or parts.category_of(node, key.casefold(), value)
                else mark(value, (*name, key), key)
                for key, value in node.items()
            }

        for key in [key for key in ("text", "delta") if key in choice]:
            choice[key] = mark(choice[key], (str(index), key), key)
            if len(event["choices"]) == 1 and _is_bare(choice[key]):
                head = {key: event[key] for key in ("id", "object", "created", "model") if key in event}
                parsed.rest = head | {"choices": [{"index": index, key: choice[key], "finish_reason": None}]}
        if choice.get("finish_reason"):
            state.ended = True
            state.inactive_at.clear()
            self._close(lambda place: place.get("choice") == index)
        elif found := parsed.deltas[before:]:
            parsed.inactive += [name for name in state.count(found) if name in self._open]
        self.finished = all(each.ended for each in self._choices.values())

    def _block(self, event: JsonObject) -> None:
        """Anthropic's messages. A block may start with some of its text, and a compaction's delta replaces it."""
        name, place = (str(event.get("index")),), {"index": event.get("index")}
        block, delta = event.get("content_block"), event.get("delta")
        if isinstance(block, dict):
            for key in [key for key in ("text", "thinking", "content") if isinstance(block.get(key), str)]:
                block[key] = self._strings(block[key], (*name, key), place, appended=key != "content")
        kind = str(delta.get("type")) if isinstance(delta, dict) else ""
        if "delta" in event and kind != "citations_delta":
            event["delta"] = delta = self._strings(delta, name, place, appended=kind in _BLOCK_DELTAS)
            if kind in _BLOCK_DELTAS and delta.get(key := _BLOCK_DELTAS[kind]):
                self._parsed.rest = {"type": event["type"], **place, "delta": {"type": kind, key: delta[key]}}

    def _item(self, event: JsonObject, stem: str) -> None:
        """OpenAI's responses, and any other format that names a delta."""
        name, place = _located(event, stem)
        text = event.get("delta")
        if stem not in _ITEM_DELTAS:
            event |= self._strings(event, name, place)
            return
        if text and isinstance(text, str):
            event["delta"] = self._found(Delta(name, _ITEM_DELTAS[stem], text, True), place)
        elif text:
            event["delta"] = self._strings(text, name, place, appended=True)
        rest = {key: event[key] for key in ("type", *_PLACES, "agent", "delta") if key in event}
        self._parsed.rest = rest | ({"logprobs": []} if "logprobs" in event else {})

    def _added(self, event: JsonObject) -> None:
        for parent in objects_in([event, event.get("part"), event.get("item")]):
            key, stem = _STARTS.get(str(parent.get("type")), ("", ""))
            if stem and isinstance(text := parent.get(key), str) and text:
                name, place = _located(event, stem)
                parent[key] = self._found(Delta(name, _ITEM_DELTAS[stem], text, True), place)

    def _done(self, event: JsonObject, stem: str) -> None:
        """The end of an item or a part ends every text in it. Any other `.done` ends only the text that it names."""
        _, at = _located(event, stem)

        def ends(place: JsonObject) -> bool:
            item = next((key for key in ("output_index", "item_id") if key in place and key in at), None)
            is_inside = stem in _CONTAINERS and item is not None
            keys = [key for key in (item, *_INDICES) if key and key in place and key in at]
            return (is_inside or place.get("stem") == stem) and all(place[key] == at[key] for key in keys)

        self._close(ends)


@dataclass
class _Choice:
    ended: bool = False
    deltas: int = 0
    # For each text, the count of deltas at which it becomes inactive.
    inactive_at: dict[TextId, int] = field(default_factory=dict)

    def count(self, found: list[Delta]) -> list[TextId]:
        """Counts one chunk, and returns the texts that become inactive with it."""
        self.deltas += 1
        for delta in found:
            is_content = delta.key in ("content", "refusal", "arguments", "input")
            self.inactive_at[delta.name] = self.deltas + (_CONTENT_INACTIVE_AFTER if is_content else _INACTIVE_AFTER)
        return [name for name, at in self.inactive_at.items() if at == self.deltas]


def _stem(kind: str) -> str:
    return kind.removeprefix("response.").removesuffix(".delta").removesuffix(".done")


def _located(event: JsonObject, stem: str) -> tuple[TextId, JsonObject]:
    place = {key: event[key] for key in _PLACES if key in event}
    if isinstance(item := event.get("item"), dict) and "id" in item:
        place.setdefault("item_id", item["id"])
    # Some servers give each event a new item id, so the index is more reliable.
    where = [place.get("output_index", place.get("item_id")), *map(place.get, _INDICES)]
    return (stem, *map(str, where)), place | {"stem": stem}


def _is_bare(node: object) -> bool:
    """Whether a chat's delta has one text and nothing else, such as a name, that clients would join to a copy."""
    if isinstance(node, dict):
        node = [value for key, value in node.items() if value and key not in ("index", "type")]
    return len(node) == 1 and _is_bare(node[0]) if isinstance(node, list) else isinstance(node, parts.Placeholder)


def _index(node: object) -> str:
    return str(node.get("index", "")) if isinstance(node, dict) else ""
