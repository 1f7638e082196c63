"""What the rules that alert on commands share, whether a command was typed at a terminal or piped in a script."""

import re

# The most that one rule raises in one step.
MOST_ALERTS = 100


def unbroken(command: str) -> str:
    """Joins the lines that a backslash continues."""
    return re.sub(r" ?\\\r?\n\s*", " ", command)
