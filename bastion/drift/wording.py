"""What alerts and `check --connect` say of renamed columns and of fields that match nothing."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase

from bastion.drift.catalogue import Catalogue
from bastion.drift.fields import FieldMatcher, Rename, without_inherited
from bastion.policy.model import Mask
from bastion.policy.snapshot import ConfigSnapshot
from protocols.contract import FieldMasks

MOST_NAMED = 20


@dataclass(frozen=True)
class Unmatched:
    """A mask's field that matches no column."""

    field: str
    text: str
    # False for a `*.key` that may be meant for documents, whose keys no catalogue lists.
    is_mistake: bool


def line_for(rename: Rename) -> str:
    """The line to write in the policy. It names the schema if the old field did."""
    table, column, *rest = rename.match.field.split(".")
    _, old_table, old_column = (part.lower() for part in rename.former.name)
    is_short = fnmatchcase(old_column, column) and (fnmatchcase(old_table, table) or not rest)
    field = json.dumps(rename.pattern(with_schema=not is_short), ensure_ascii=False)
    return f'{field} = "{rename.match.kind}"' if rename.match.kind else f"{field} in [subjects]"


def told(rename: Rename, redact: Callable[[str], str] = str) -> str:
    """`redact` is what the text will pass through. To it, a line such as `"users.pwd" = "secret"` is a password."""
    how = "was renamed to" if rename.former.is_certain else "seems to have become"
    line = line_for(rename)
    if redact(line) != line:
        line = line.replace('" = "', '" with the kind "')
    return f"{rename.former.name} {how} {rename.name}, so write {line}"


def listed(texts: Sequence[str]) -> str:
    more = f"; and {len(texts) - MOST_NAMED} more, which `bastion check --connect` lists"
    return "; ".join(texts[:MOST_NAMED]) + (more if len(texts) > MOST_NAMED else "")


def pending(catalogue: Catalogue, matcher: FieldMatcher) -> list[Rename]:
    return without_inherited((each for table in catalogue.tables for each in matcher.renames(table)), catalogue)


def databases_of(mask: Mask, snapshot: ConfigSnapshot) -> list[str]:
    """The databases that a mask's fields must be found in. An API has no catalogue, so there any field may match."""
    targets = snapshot.settings.targets
    selected = snapshot.target_index.selected(mask.targets if mask.fields else ())
    reached = [name for name in selected if name in targets and targets[name].vocabulary.structured]
    return reached if mask.fields and all(targets[name].has_tables for name in reached) else []


def unmatched(mask: Mask, snapshot: ConfigSnapshot, catalogues: Mapping[str, Catalogue]) -> Iterator[Unmatched]:
    """A mask may span databases, so a field need only match in one of them."""
    matcher = FieldMatcher(FieldMasks(tuple(mask.fields.items())))
    columns = [
        (table, column) for each in catalogues.values() for table in each.tables for column in table.table.columns
    ]
    matched = {match.field for table, column in columns for match in matcher.present(table, column)}
    renames = [rename for each in catalogues.values() for rename in pending(each, matcher)]
    keys = {f"*.{key}" for _, key in mask.keys}
    reached = (each.vocabulary for name, each in snapshot.settings.targets.items() if mask.reaches(name, each.labels))
    in_streams = any(each.maskable and not each.structured for each in reached)
    has_json = any(column.is_json for _, column in columns)
    for field in mask.fields:
        if field in matched or (field in keys and in_streams):
            continue
        text = f"{field!r} matches no column in {', '.join(catalogues)}"
        if followed := [told(rename) for rename in renames if rename.match.field == field]:
            yield Unmatched(field, f"{text}; {listed(followed)}", True)
            continue
        names = {".".join((*table.name, column.name)).lower() for table, column in columns}
        near = _nearest(field, names)
        hint = f"; did you mean {near!r}?" if near else ""
        yield Unmatched(field, text + hint, field not in keys or bool(near and not has_json))


def _nearest(field: str, names: set[str]) -> str | None:
    if field.startswith("*.") and field.count(".") == 1:
        near = get_close_matches(field[2:], {name.rpartition(".")[2] for name in names}, 1, 0.8)
        return f"*.{near[0]}" if near else None
    spellings = {name.partition(".")[2] for name in names} | (names if field.count(".") > 1 else set())
    return next(iter(get_close_matches(field, spellings, 1, 0.6)), None)
