"""A prompt as turns, for the recording and for an approver."""

import json
from collections.abc import Iterator

from protocols.contract import JsonLayout, Session
from protocols.http.kinds.llm import parts
from protocols.http.strict_json import JsonObject, dump, dumps

Turn = tuple[str, str]

_TURN_KEYS = {"system": "system", "instructions": "system", "messages": "user", "input": "user", "prompt": "user"}
_ROLES = {role: role for role in ("system", "developer", "user", "assistant")}
_ROLES |= dict.fromkeys(("tool", "function"), "tool result")
_LEFT_OUT = {"media": "(an image, a sound or a file, which is not kept)", "tokens": "(tokens, which are not kept)"}
_CONTENT_KEYS = (
    *("reasoning_content", "reasoning", "thinking", "summary", "content", "text", "refusal"),
    *("tool_calls", "function_call", "function", "custom", "name", "arguments", "input", "output"),
)
_KNOWN_KEYS = frozenset(
    {"role", "type", "id", "call_id", "tool_call_id", "tool_use_id", "status", "cache_control", "index"}
    | {"signature", "encrypted_content", *_CONTENT_KEYS}
)
LABELS = {
    **dict.fromkeys(("reasoning_content", "reasoning", "thinking", "summary"), "reasoning"),
    **dict.fromkeys(("tool_calls", "function_call", "tool_use", "server_tool_use", "custom_tool_call"), "tool call"),
    **dict.fromkeys(("tool_result", "function_call_output", "custom_tool_call_output"), "tool result"),
}


def stored_turns(session: Session, document: JsonObject) -> list[Turn]:
    """The settings and then each turn of the conversation, masked for storage."""
    kept = parts.map_parts(document, lambda part: _LEFT_OUT.get(part.category, part.value))
    settings = session.masks.for_log(dump({key: kept[key] for key in kept if key not in _TURN_KEYS}), JsonLayout())
    turns = [turn for key, label in _TURN_KEYS.items() for turn in _turns(kept.get(key), label)]
    texts = json.loads(session.masks.for_log(dump([text for _, text in turns]), JsonLayout()))
    return [("settings", settings), *zip((label for label, _ in turns), texts, strict=True)]


def _turns(node: object, label: str) -> Iterator[Turn]:
    if isinstance(node, list):
        for each in node:
            yield from _turns(each, label)
    elif isinstance(node, dict):
        label = _ROLES.get(str(node.get("role"))) or LABELS.get(str(node.get("type")), label)
        for key in _CONTENT_KEYS:
            value = node.get(key)
            is_data = key in ("arguments", "input", "output") and isinstance(value, dict)
            yield from _turns(dumps(value) if is_data else value, LABELS.get(key, label))
        if rest := {key: node[key] for key in node if node[key] and key not in _KNOWN_KEYS}:
            yield label, dumps(rest)
    elif node:
        yield label, node if isinstance(node, str) else dumps(node)
