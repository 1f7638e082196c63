"""One module for each kind of value. `contract` says what a detector must guarantee."""

from bastion.masking.detectors.card import CARD
from bastion.masking.detectors.cpf import CPF
from bastion.masking.detectors.email import EMAIL

BUILT_IN = (CPF, EMAIL, CARD)
KINDS = frozenset(detector.kind for detector in BUILT_IN)
