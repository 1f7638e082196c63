from dataclasses import dataclass


@dataclass(frozen=True)
class Meaning:
    """The terms that name one sort of value."""

    kind: str
    # The name of the test that a value in a stream must pass.
    shape: str
    # These say the kind by themselves.
    sure: str
    # These say it only beside a word for a person, or in a record or table that is about people.
    among_people: str = ""
    # These say it only if the value is unmistakable.
    by_value: str = ""
    # Beside any of these words, the term means something else.
    unless: str = ""
