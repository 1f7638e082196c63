"""The detectors of each built-in kind. `contract` says what they guarantee, and `custom` has an operator's own."""

from collections.abc import Iterable, Mapping

from bastion.masking.detectors.address import ADDRESS
from bastion.masking.detectors.birthdate import BIRTHDATE
from bastion.masking.detectors.card import CARD
from bastion.masking.detectors.cnpj import CNPJ
from bastion.masking.detectors.contract import ValueSource
from bastion.masking.detectors.cpf import CPF
from bastion.masking.detectors.documents import CEP, CNS, PIS, RG, SHORT_CNPJ, SHORT_CPF, SSN
from bastion.masking.detectors.email import EMAIL
from bastion.masking.detectors.health import HEALTH
from bastion.masking.detectors.iban import IBAN
from bastion.masking.detectors.name import NAME
from bastion.masking.detectors.national_id import NATIONAL_ID
from bastion.masking.detectors.phone import PHONE
from bastion.masking.detectors.secret import SECRET

BUILT_IN: Mapping[str, tuple[ValueSource, ...]] = {
    "cpf": (CPF, *SHORT_CPF),
    "cnpj": (CNPJ, *SHORT_CNPJ),
    "cns": CNS,
    "pis": PIS,
    "rg": RG,
    "cep": CEP,
    "email": (EMAIL,),
    "phone": PHONE,
    "card": (CARD,),
    "ssn": SSN,
    "iban": (IBAN,),
    "secret": SECRET,
    "national_id": (NATIONAL_ID,),
    "name": NAME,
    "address": ADDRESS,
    "birthdate": (BIRTHDATE,),
    "health": HEALTH,
}
KINDS = frozenset(BUILT_IN)


def expanded(kinds: Iterable[str]) -> tuple[str, ...]:
    """The kinds that a user listed, with `all` spelt out."""
    return tuple(dict.fromkeys(each for kind in kinds for each in (BUILT_IN if kind == "all" else [kind])))
