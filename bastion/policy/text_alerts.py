"""What the rules that alert on commands share, whether a command was typed at a terminal or piped in a script."""

import re

# For each rule in one step.
MOST_ALERTS = 100


def unbroken(command: str) -> str:
    """With the lines that a backslash continues as one."""
    return re.sub(r" ?\\\r?\n\s*", " ", command)
