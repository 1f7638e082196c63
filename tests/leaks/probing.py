"""Puts generated statements, most of them invalid, to the twins."""

from collections import Counter

from tests.leaks.twins import secrets_in


def told(twin, user, steps):
    """The rows in any order, which is up to the planner, and the errors."""
    answer = twin.client(user).play(steps, "text")
    return [sorted(rows, key=repr) for _, rows, _ in answer.results], answer.errors, answer.refused


def _depends_on_the_data(twins, steps):
    first, second, control = (told(twin, None, steps) for twin in (twins.first, twins.second, twins.control))
    return first == control != second


def probe(twins, steps, seen):
    """Returns what leaked, if anything. Only what tells the twins apart with no bastion is put to the bastion."""
    pair = (twins.first, twins.second)
    seen["generated"] += 1
    direct = told(twins.first, None, steps)
    if direct[1]:
        return None
    seen["valid"] += 1
    if direct == told(twins.second, None, steps):
        return None
    # A server can also answer at random.
    if direct != told(twins.control, None, steps):
        return None
    seen["telling"] += 1
    # A view is someone else's, and is there by now.
    own = steps[-1:] if steps[0].sql.startswith("drop view") else steps
    first, second = (told(twin, "writer", own) for twin in pair)
    seen["answered"] += not first[1]
    # MariaDB breaks ties differently from one run to the next.
    differ = first != second and all(
        _depends_on_the_data(twins, steps) and [told(twin, "writer", own) for twin in pair] == [first, second]
        for _ in range(5)
    )
    if differ or secrets_in(repr(first).encode()):
        return f"{'; '.join(step.sql for step in steps)}\n{first}\n{second}"
    return None


def assert_hides(twins, make, count):
    seen = Counter()
    leaks = [leak for _ in range(count) if (leak := probe(twins, make(), seen))]
    assert not leaks, "\n\n".join(sorted(leaks, key=len)[:5])
    # A write that tells is one to refuse, so only a read is sure to be answered.
    assert seen["telling" if make.__name__ == "write" else "answered"] >= count * 0.005, seen
