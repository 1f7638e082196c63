"""Recall and false alarms. A value counts as found when every letter and digit in it is masked."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bastion.masking import Masker
from benchmarks.masking.prose import MOST_WORDS
from benchmarks.masking.texts import NAMED, NUMBERS, SHAPES, bare
from benchmarks.masking.values import MAKERS, generate

REQUIRED = {"CPF": 100, "CNPJ": 95, "EMAIL": 95, "IBAN": 97, "CARD": 90, "SSN": 75, "PHONE": 70, "PERSON": 70}
MOST_FALSE_ALARMS = 10
GENERATED = 2000


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def _addresses_in(masker: Masker, text: str) -> list[range]:
    """The corpus labels a street, but not the town that follows it under `address:`."""
    data = text.encode()
    spans = ((start, end) for start, end, kind in masker.find(data) if kind == "address")
    return [range(len(data[:start].decode()), len(data[:end].decode())) for start, end in spans]


def on_corpus(masker: Masker, corpus: Path) -> Iterator[tuple[str, ...]]:
    found: Counter[str] = Counter()
    total: Counter[str] = Counter()
    words = words_masked = words_in_addresses = 0
    with (corpus / "positives.jsonl").open(encoding="utf-8") as file:
        for sample in map(json.loads, file):
            masked = masker.redact(sample["text"])
            addresses = _addresses_in(masker, sample["text"])
            for word in re.finditer(r"[^\W\d_]+", sample["text"]):
                if not any(span["start"] < word.end() and word.start() < span["end"] for span in sample["spans"]):
                    words += 1
                    words_masked += "*" in masked[word.start() : word.end()]
                    words_in_addresses += any(word.start() in address for address in addresses)
            for span in sample["spans"]:
                # One word alone is too often something else, so only full names are promised.
                if span["type"] == "PERSON" and len(sample["text"][span["start"] : span["end"]].split()) < 2:
                    continue
                total[span["type"]] += 1
                found[span["type"]] += not bare(masked[span["start"] : span["end"]])
    for kind, least in REQUIRED.items():
        if total[kind]:
            share = 100 * found[kind] / total[kind]
            yield kind, f"{found[kind]} of {total[kind]}", f"{share:.1f}%", f"{least}%: {_verdict(share >= least)}"
    if words:
        others = words_masked - words_in_addresses
        for what, count in (
            ("Words outside every span", words_masked),
            ("The same, but for parts of addresses", others),
        ):
            verdict = f"under {MOST_WORDS:.1%}: {_verdict(count / words < MOST_WORDS)}"
            yield what, f"{count} of {words}", f"{count / words:.2%}", verdict
    # As one stream, since a line can make the next ones look different.
    text = (corpus / "negatives.txt").read_bytes().decode().removesuffix("\n")
    pairs = list(zip(text.split("\n"), masker.redact(text).split("\n"), strict=True))
    changed = sum(before != after for before, after in pairs)
    verdict = f"at most {MOST_FALSE_ALARMS}: {_verdict(changed <= MOST_FALSE_ALARMS)}"
    yield "Negative lines", f"{changed} of {len(pairs)}", f"{changed / len(pairs):.1%}", verdict


def on_generated(masker: Masker) -> Iterator[tuple[str, ...]]:
    """Each figure is that of the worst of the five shapes."""
    for kind in MAKERS:
        values = generate(kind, GENERATED, seed=2)
        printed = min(sum(masker.redact(shape(v)) == shape("*" * len(v)) for v in values) for shape in SHAPES.values())
        named = min(
            sum(masker.redact(shape(kind, v)) == shape(kind, "*" * len(v)) for v in map(bare, values))
            for shape in NAMED.values()
        )
        yield kind, f"{printed / GENERATED:.1%}", f"{named / GENERATED:.1%}" if kind in NUMBERS else ""
