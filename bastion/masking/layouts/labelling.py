"""What keys and headings mean under one plan."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import translate
from functools import lru_cache

from bastion.masking.labels import Label, Strength, labels_of, table
from bastion.masking.layouts.shapes import LISTED, SHAPES, Evidence
from bastion.masking.plan import MaskPlan

Labels = tuple[Label, ...]

# A label adds nothing to these kinds' own detectors.
FOUND_ANYWHERE = frozenset({"email", "iban"})
# With one of these forms, a number needs no more than a weak label.
_NUMBERS = frozenset({"phone", "rg", "cep", "ssn", "pis", "cns"})
_VARIABLE = re.compile(r"[A-Z\d]++(?:_[A-Z\d]++)++")
_LABELLED = frozenset(meaning.kind for meaning in table.MEANINGS) - FOUND_ANYWHERE


class Labelling:
    """The labels of one plan's kinds, with its `*.key` fields. Threads may share it."""

    def __init__(self, plan: MaskPlan) -> None:
        self._detect = plan.detect & _LABELLED
        self._keys = [(kind, re.compile(translate(key.lower())).match) for kind, key in sorted(plan.keys)]
        self.kinds = self._detect.union(kind for kind, _ in plan.keys)
        self.labels = lru_cache(4096)(self._labels)
        self.found = lru_cache(4096)(self._found)

    def _found(self, name: bytes) -> Labels:
        """A name's labels, the strongest first."""
        text = name.decode(errors="replace")
        return tuple(_beside_value(label, text) for label in labels_of(text) if label.kind in self._detect)

    def _labels(self, name: bytes) -> Labels:
        """The fields that list a name, and then its labels."""
        plain = name.decode(errors="replace").lower()
        # A flattened path ends in its key, and a heading may have spaces for underscores.
        forms = (plain, plain.rpartition(".")[2], plain.replace(" ", "_"))
        listed = dict.fromkeys(kind for kind, matches in self._keys if any(map(matches, forms)))
        found = (label for label in self.found(name) if label.kind not in listed)
        return (*(Label(kind, LISTED, Strength.SURE) for kind in listed), *found)


def _beside_value(label: Label, name: str) -> Label:
    """A label as it counts where the value can be tested too."""
    if label.shape in _NUMBERS:
        return replace(label, strength=Strength.SURE)
    if label.shape != "password":
        return label
    # Charts name the key under which a Secret has the password.
    if name.endswith("PasswordKey"):
        return replace(label, strength=Strength.BY_VALUE)
    if _VARIABLE.fullmatch(name):
        is_sure = label.strength == Strength.SURE or name.endswith(("_TOKEN", "_SALT"))
        return Label(label.kind, "variable" if is_sure else "token", Strength.SURE if is_sure else label.strength)
    return replace(label, shape="token") if "token" in name.lower() else label


def accepted(labels: Sequence[Label], value: bytes, trusted: Evidence, among_people: Callable[[], bool]) -> Labels:
    """The labels that a value bears out: each field that lists it, and the first of the others.

    `trusted` is what a sure label asks of the value in this place.
    """
    found = []
    for label in labels:
        shape = SHAPES[label.shape]
        if label.strength == Strength.SURE:
            is_plain = shape.plain and trusted == Evidence.POSSIBLE and shape.plain(value)
            is_value = bool(is_plain) or shape.tests[trusted](value)
        else:
            is_value = shape.tests[Evidence.UNMISTAKABLE](value) or (
                label.strength == Strength.AMONG_PEOPLE
                and shape.among_people(value)
                and shape.tests[trusted](value)
                and among_people()
            )
        if is_value:
            found.append(label)
            if label.shape != LISTED:
                break
    return tuple(found)
