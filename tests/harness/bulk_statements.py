"""Long statements of repeated items, and what the gate is told of one."""

from protocols.sql.collapsing import SHORTEST


def repeated(random, template, items, joiner=", "):
    """Fills `{}` in the template with items, each of which is a function, until it is long enough to be collapsed."""
    chosen, size = [], 0
    while size < SHORTEST + 200:
        chosen.append(random.choice(items)())
        size += len(chosen[-1]) + len(joiner)
    return template.replace("{}", joiner.join(chosen))


def told(analysis, parameters=()):
    """All that the gate and the handler take from an analysis, in a form that does not depend on any order."""
    action = analysis.with_writes(analysis.bound(parameters, parameters), parameters, {})
    writes = {}
    for each in action.writes:
        assert len(each.values) == len(list(each.values))
        writes.setdefault((each.place, each.how, each.column, each.sources), set()).update(each.values)
    return {
        **{key: getattr(action, key) for key in ("text", "command", "pairs", "touches", "leak", "filters", "confined")},
        "understood": action.understood,
        "arguments": action.in_full(),
        "sought": set(action.sought),
        "writes": writes,
        "columns": analysis.columns,
    }
