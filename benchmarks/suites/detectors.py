"""Every detector on a CSV that is all personal data, beside the standard library's `re`. It counts processor time."""

import gc
from collections.abc import Iterator

from bastion.masking import KINDS, Engine, MaskPlan
from benchmarks.masking import texts
from benchmarks.masking.speed import turns_beside_re
from benchmarks.report import Row, compare
from benchmarks.turns import Run, WrongResult


def measure(run: Run) -> Iterator[Row]:
    masker, data = Engine().masker(MaskPlan(KINDS)), texts.customers(500 * run.scaled(10))
    for row in masker.redact(data.decode()).splitlines()[1:]:
        if "".join(row.split(",")[2:6]).strip("*"):
            raise WrongResult(f"a value of the CSV is not masked: {row}")
    # As in a relay, what has been loaded is left out of collections.
    gc.freeze()
    samples = turns_beside_re(masker, data, run.scaled(5))
    gc.unfreeze()
    yield from compare("A CSV with four values a row", samples, size=len(data), least_speed=20)
