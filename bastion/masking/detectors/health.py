"""What prose says of someone's health: the words after an unmistakable cue, and codes of the ICD."""

import re

from bastion.masking.detectors.contract import Span
from bastion.masking.detectors.cues import REACH, after_cue
from bastion.masking.detectors.letters import LETTER, any_of

# Programs suffer from things and have symptoms too, so those phrases are no cues.
_CUES = """
    diagnosed_with tested_positive_for allergic_to medical_history_of in_remission_from hospitalized_for
    hospitalised_for diagnosticado_com diagnosticada_com diagnosticado(a)_com testou_positivo_para alérgico_a alérgica_a
    alérgico_à alérgica_à alérgico_ao alérgica_ao hipótese_diagnóstica_de paciente_com_diagnóstico_de
    recebeu_o_diagnóstico_de diagnosticado_con diagnosticada_con diagnosticado_de diagnosticada_de le_diagnosticaron
    dio_positivo_por dio_positivo_en alérgico_al alérgica_al paciente_con_diagnóstico_de
"""
# The condition ends with its clause, or at a word that begins to say when, where or by whom.
_ENDS = any_of(
    """
    in on at by after before since last when while but who which that is was has had will during ago yesterday today
    em no na há após desde quando mas que pelo pela foi está ontem hoje en hace tras cuando pero por fue ayer hoy
    """
)
_AND = any_of("and e y")
_WORD = rb"(?!%b(?!%b|[\d-]))(?:%b|\d|(?<=\w)['/.+-](?=\w)|\xe2\x80\x99)++" % (_ENDS, LETTER, LETTER)
_CONDITION = re.compile(rb" ?(%b(?: (?:%b )?(?!%b )%b){0,7})" % (_WORD, _AND, _AND, _WORD))

_ICD = "cid cid10 cid-10 cid-11 icd icd9 icd-9 icd10 icd-10 icd-10-cm icd-11 cie cie10 cie-10 cie-11"
_ICD_CODE = rb"(?:[A-Z]\d\d(?:\.?\d[\dA-Z]{0,3})?|\d[A-Z]\d[\dA-Z](?:\.[\dA-Z]{1,2})?|\d{3}\.\d\d?)(?![\w-]|\.\d)"
_CODES = re.compile(
    rb"(?:1[01] )?(?:%b |[ -] ?)?(%b(?:(?:, ?| ?/ ?| %b )%b){0,7})"
    % (any_of("code codes código nº"), _ICD_CODE, _AND, _ICD_CODE)
)


def _condition(text: bytes, start: int) -> Span | None:
    found = _CONDITION.match(text, start, start + REACH)
    return found.span(1) if found else None


def _codes(text: bytes, start: int) -> Span | None:
    found = _CODES.match(text, start, start + REACH)
    return found.span(1) if found else None


HEALTH = (
    after_cue("health", _CUES, _condition),
    after_cue("health", _ICD, _codes),
)
