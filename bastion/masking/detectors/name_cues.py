"""What the words before and after a name say of it."""

import re
from enum import Enum, auto

from bastion.masking.detectors import name_words
from bastion.masking.detectors.letters import LETTER, WORD_END, any_of, decoded
from bastion.masking.detectors.lexicon import folded
from bastion.masking.detectors.name_words import UNKNOWN, Word
from bastion.masking.labels import table
from bastion.masking.labels.words import vocabulary

LONGEST_CUE = 32
_SPACE_BYTE = ord(" ")

_GREETINGS = "dear hello hi prezado prezada olá estimado estimada hola paciente patient"
INTRODUCTIONS = "my_name_is meu_nome_é mi_nombre_es me_chamo chamo-me me_llamo"
_BEFORE_ONE_WORD = frozenset(folded(_GREETINGS).split())
_TITLES = frozenset(folded(name_words.TITLES).split())
ONE_WORD_CUES = f"{name_words.TITLES} {_GREETINGS}"
ONE_WORD_CUE = re.compile(any_of(ONE_WORD_CUES))
_ABBREVIATED = 5
_CUES = (
    vocabulary(f"{table.PEOPLE_IN_ENGLISH} {table.PEOPLE_IN_IBERIAN}") - vocabulary(table.AMBIGUOUS_PEOPLE)
) | vocabulary(
    """
    named called signed sincerely regards thanks attn wife husband son daughter brother sister friend judge president
    senator minister chamado chamada assinado atenciosamente esposa marido filho filha irmão irmã amigo amiga juiz juíza
    ministro ministra relator relatora desembargador desembargadora advogado advogada réu vogal revisor apelante apelado
    recorrente recorrido agravante agravado requerente requerido testemunha deputado senador presidente llamado llamada
    firmado atentamente esposo hijo hija hermano hermana juez abogado alcalde don dom
    """
)
# Streets, buildings and bodies are named after people.
BEFORE_THINGS = vocabulary(
    """
    rua avenida av travessa alameda praça rodovia estrada bairro jardim parque escola colégio hospital universidade
    faculdade instituto fundação aeroporto estádio teatro museu edifício prêmio lei calle avda paseo plaza colegio
    universidad fundación aeropuerto museo
    """
)
_AFTER_THINGS = vocabulary(
    "street avenue ave road boulevard blvd county university college institute hospital airport foundation museum"
)
_WORD_BEFORE = re.compile(rb"(?:\\[nrt])?(%b{1,16})(\.?(?:\xc2\xaa)?)([:,]?) \Z" % LETTER)
_WORD_AFTER = re.compile(rb" ([A-Z][A-Za-z]{2,9})%b" % WORD_END)


class Cue(Enum):
    """What the word before a group says of it."""

    NONE = auto()
    THING = auto()
    PERSON = auto()
    GREETING = auto()
    TITLE = auto()


def is_role(word: Word) -> bool:
    return word.plain in _CUES and word.given < UNKNOWN and word.family < 2


def cue_before(text: bytes, start: int) -> Cue:
    if text[start - 1] != _SPACE_BYTE:
        return Cue.NONE
    low = max(0, start - LONGEST_CUE)
    before = _WORD_BEFORE.search(text, max(low, text.rfind(b" ", low, start - 1) + 1), start)
    if before is None:
        return Cue.NONE
    written, stop, comma = before.groups()
    word = folded(decoded(written))
    # `MS` and `ms` are other things, and a longer title with a stop ends a sentence.
    if word in _TITLES and not comma and (len(word) > 2 or written.istitle() or (stop and word != "ms")):
        return Cue.TITLE if len(word) <= _ABBREVIATED or not stop else Cue.NONE
    if stop and word not in ("av", "avda"):
        return Cue.NONE
    if word in BEFORE_THINGS and not comma:
        return Cue.THING
    return Cue.GREETING if word in _BEFORE_ONE_WORD else Cue.PERSON if word in _CUES else Cue.NONE


def ends_thing(text: bytes, last: Word, end: int) -> bool:
    """Whether the last word, or the one after it, says that a street or a body bears this name."""
    after = _WORD_AFTER.match(text, end)
    return last.plain in _AFTER_THINGS or (after is not None and after[1].decode().lower() in _AFTER_THINGS)
