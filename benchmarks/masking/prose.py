"""Names in generated prose, and the share of its other words that are masked.

The names are Faker's, whose lists the detector also has. So this shows that each way to write a name is read, and the
corpus shows how well the lists cover other people's names.
"""

import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from faker import Faker

from bastion.masking import Masker
from bastion.masking.detectors.lexicon import folded
from benchmarks.masking.texts import bare

SENTENCES = 2000
LEAST_NAMES, MOST_WORDS = 0.7, 0.003

# Faker's locale, and sentences in which only the gap is a person.
LANGUAGES = {
    "English": (
        "en_US",
        "{} called on Monday about the late delivery to San Francisco.",
        "Please Grant Access to the Sales Report for {} before the audit.",
        "The refund was approved by {}, who will mark the ticket as done.",
        "We raised Max Connections on Red Hat Enterprise Linux after {} saw timeouts.",
        "Meeting notes: the New York office asked {} for a new Google Cloud project.",
    ),
    "Portuguese": (
        "pt_BR",
        "{} ligou na segunda-feira sobre a entrega atrasada em São Paulo.",
        "O reembolso foi aprovado por {}, da filial de Santa Catarina.",
        "Segundo {}, o Banco do Brasil ainda não confirmou o pagamento.",
        "A Nota Fiscal foi enviada de Porto Alegre para {} ontem à tarde.",
        "Favor avisar {} que a reunião no Rio de Janeiro mudou de horário.",
    ),
    "Spanish": (
        "es_ES",
        "{} llamó el lunes por el pedido enviado a Buenos Aires.",
        "La devolución fue aprobada por {}, de la oficina de San Sebastián.",
        "Según {}, la Seguridad Social todavía no ha respondido.",
        "El equipo de Costa Rica pidió a {} una copia del contrato.",
        "Hay que avisar a {} de que Recursos Humanos cambió la fecha.",
    ),
}
_SPELLINGS: tuple[Callable[[str], str], ...] = (str, str, str.upper, lambda name: folded(name).title())


@dataclass(frozen=True)
class Score:
    """How many names were masked whole, and how many other words were touched."""

    names: int
    names_masked: int
    words: int
    words_masked: int


def score(masker: Masker, language: str, sentences: int) -> Score:
    locale, *forms = LANGUAGES[language]
    fake, dice = Faker(locale), random.Random(1)
    fake.seed_instance(1)
    names_masked = words = words_masked = 0
    for _ in range(sentences):
        parts = [fake.first_name(), *(fake.last_name() for _ in range(dice.choice((1, 1, 2))))]
        name = dice.choice(_SPELLINGS)(" ".join(parts))
        before, after = dice.choice(forms).split("{}")
        masked = masker.redact(before + name + after)
        end = len(before) + len(name)
        names_masked += not bare(masked[len(before) : end])
        rest = masked[: len(before)] + " " + masked[end:]
        others = [rest[word.start() : word.end()] for word in re.finditer(r"\w+", f"{before} {after}")]
        words += len(others)
        words_masked += sum("*" in word for word in others)
    return Score(sentences, names_masked, words, words_masked)


def on_generated(masker: Masker) -> Iterator[tuple[str, ...]]:
    """A row for each language: the names masked whole, the other words masked, and the verdict."""
    for language in LANGUAGES:
        result = score(masker, language, SENTENCES)
        names, words = result.names_masked / result.names, result.words_masked / result.words
        verdict = "met" if names >= LEAST_NAMES and words < MOST_WORDS else "MISSED"
        yield language, f"{names:.1%}", f"{words:.2%}", f"{LEAST_NAMES:.0%}, and under {MOST_WORDS:.1%}: {verdict}"
