"""Stand-ins for dates and times. A date stays in its *era*, so that it fits every column that the real one fits."""

import re
from bisect import bisect_right
from collections.abc import Callable
from datetime import date

from bastion.masking.fake.numbers import decimal_places
from bastion.masking.fake.permutation import Permutations

CLOCK = re.compile(r"([0-9]{2,9}):([0-5][0-9]):([0-5][0-9])(?:\.([0-9]{1,9}))?")
_ISO = re.compile(
    r"([0-9]{4})-([0-9]{2})-([0-9]{2})"
    rf"(?:(?P<sign>[ T])(?=[01][0-9]:|2[0-3]:)(?P<clock>{CLOCK.pattern})(?P<zone>Z|[-+][0-9:]{{2,8}})?)?"
)
_YEAR_LAST = re.compile(r"([0-9]{2})([-/.])([0-9]{2})\2([0-9]{4})")
# Recent eras are short, so that adults stay adults and the past stays past. MySQL's TIMESTAMP runs from 1970 to 2038.
_YEARS = (1, 1000, 1900, 1940, 1970, 2000, 2005, 2010, 2015, *range(2020, 2039), 2100)
_LAST_TIMESTAMP = date(2038, 1, 19)
_ERAS = sorted(
    [date(year, 1, 1).toordinal() for year in _YEARS]
    + [date(1970, 1, 3).toordinal(), _LAST_TIMESTAMP.toordinal(), date(2038, 1, 20).toordinal()]
    + [date.max.toordinal() + 1]
)
_DAY = 86400


def _date(year: str, month: str, day: str) -> date | None:
    try:
        return date(int(year), int(month), int(day))
    except ValueError:
        return None


def _readings(first: str, second: str, year: str) -> tuple[date | None, date | None]:
    """With the day first, and with the month first."""
    return _date(year, second, first), _date(year, first, second)


def is_date(text: str) -> bool:
    if found := _ISO.fullmatch(text):
        return _date(*found.group(1, 2, 3)) is not None
    return bool((found := _YEAR_LAST.fullmatch(text)) and any(_readings(*found.group(1, 3, 4))))


def dated(permutations: Permutations, kind: str, text: str) -> str:
    """For a text that `is_date`. One that can be read with either its day or its month first still can be."""
    if found := _ISO.fullmatch(text):
        if (written := date.fromisoformat(text[:10])) == _LAST_TIMESTAMP:
            # It means "never", and most times of that day are out of range.
            return text
        day = _day(permutations, kind, written, bool).isoformat()
        time = CLOCK.fullmatch(found["clock"] or "")
        return f"{day}{found['sign']}{clock(permutations, f'{kind} {day}', time)}{found['zone'] or ''}" if time else day
    day_first, month_first = _readings(text[:2], text[3:5], text[6:])
    real = day_first or month_first
    assert real
    made = _day(permutations, kind, real, lambda each: (each.day <= 12) == (real.day <= 12))
    first, second = (made.day, made.month) if day_first else (made.month, made.day)
    return f"{first:02}{text[2]}{second:02}{text[2]}{made.year:04}"


def _day(permutations: Permutations, kind: str, real: date, fits: Callable[[date], bool]) -> date:
    at = bisect_right(_ERAS, real.toordinal())
    start, size = _ERAS[at - 1], _ERAS[at] - _ERAS[at - 1]
    index = permutations.index(
        f"day {kind} {start}", real.toordinal() - start, size, lambda each: fits(date.fromordinal(start + each))
    )
    return date.fromordinal(start + index)


def clock(permutations: Permutations, tweak: str, time: re.Match[str]) -> str:
    """For a match of `CLOCK`. Midnight stays, so that a date and its timestamp stay equal. So do whole days."""
    days, second = divmod(int(time[1]) * 3600 + int(time[2]) * 60 + int(time[3]), _DAY)
    # MySQL's TIME ends at 838:59:59.
    end = 23 * 3600 if days == 34 and second < 23 * 3600 else _DAY
    second = second and 1 + permutations.index(f"clock {tweak}", second - 1, end - 1)
    made = f"{days * 24 + second // 3600:02}:{second // 60 % 60:02}:{second % 60:02}"
    return f"{made}.{decimal_places(permutations, f'{tweak} {made}', time[4])}" if time[4] else made
