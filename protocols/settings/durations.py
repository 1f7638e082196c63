"""Reads lengths of time."""

import re

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def duration(text: object) -> float:
    """Seconds, from the likes of `90s`, `10m` and `1h30m`."""
    compact = text.lower().replace(" ", "") if isinstance(text, str) else ""
    if not re.fullmatch(r"([0-9]{1,6}(\.[0-9]+)?[dhms]){1,4}", compact):
        raise ValueError(f'{text!r} is not a length of time; write it like "30s", "10m", "8h" or "7d"')
    return sum(float(number) * UNITS[unit] for number, unit in re.findall(r"([0-9.]+)(.)", compact))
