"""Made-up personal data."""

from stdnum.br import cpf

NAME = "Zuleica Quaresma"
EMAIL = "zuleica@example.com"
CPF = "529.982.247-25"

CPFS = [
    cpf.format(number)
    for base in range(529982247, 529982277)
    for number in (f"{base}{check:02}" for check in range(100))
    if cpf.is_valid(number)
]
