"""What a call would store. Which argument goes where is the tool's affair, so any of them may."""

import re
from dataclasses import replace

from protocols.contract import Code, Column, JsonLayout, Refused, Write
from protocols.http import assignments
from protocols.http.kinds.mcp.wire import Message
from protocols.http.strict_json import JsonObject, dump, object_at
from protocols.http.writes import TOKEN, Writer

ERASE = "bastion/erase"
# A model chooses only the arguments, and a program may have to keep them to the tool's schema.
_ERASURE = f'add `"{ERASE}": ["{{}}"]` to the arguments or to `_meta`. To keep it, leave it out'
_LAST_WORD = re.compile(r"(?:[A-Z]?[a-z0-9]+|[A-Z]+)\Z")


def without_erasure(message: Message) -> tuple[Message, frozenset[str]]:
    """The message for the target, and the keys whose nulls it says that it means."""
    params, keys = dict(message.params), list[object]()
    for name in ("arguments", "_meta"):
        if ERASE in (holder := object_at(params, name)):
            keys += holder[ERASE] if isinstance(holder[ERASE], list) else [holder[ERASE]]
            params[name] = {key: value for key, value in holder.items() if key != ERASE}
    if not all(isinstance(key, str) for key in keys):
        raise Refused(Code.MALFORMED, f"`{ERASE}` must be a list of the keys to erase")
    changed = params != message.params
    return Message({**message.body, "params": params}) if changed else message, frozenset(map(str, keys))


def values_in(message: Message) -> list[object]:
    """A tool's arguments, and the forms that its user has filled in, whose defaults may have been masked."""
    if not message.method:
        forms: JsonObject = {"": message.body.get("result")}
    elif message.method == "tools/call":
        forms = object_at(message.params, "inputResponses")
    else:
        return []
    accepted = (object_at(form, "content") for form in forms.values() if object_at(form).get("action") == "accept")
    return [each for each in (message.params.get("arguments"), *accepted) if each]


def may_hold_mask(values: list[object]) -> bool:
    data = dump(values)
    return assignments.may_hold_fields(data) or TOKEN.search(data) is not None


def described(values: list[object], layout: JsonLayout, erased: frozenset[str]) -> tuple[Write, ...]:
    data = dump(values)
    writes = Writer(layout, erased, _ERASURE).writes("the arguments", data)
    # One tool's `name` is another's `new_name`, and a file that was read as `text` is written as `content`.
    fields = (*assignments.walk(values), *assignments.fields_in(data))
    starred = {(path[-1:], value) for path, value in fields if isinstance(value, str) and value.startswith("*")}
    for key, value in sorted(starred):
        names = frozenset((*key, *(word for name in key for word in _LAST_WORD.findall(name))))
        write = Write(" in ".join((*key, "the arguments")), [value.strip().encode(errors="replace")])
        writes.append(replace(write, column=Column(origins=names), table="a tool"))
    return tuple(writes)
