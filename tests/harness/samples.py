"""Made-up personal data."""

from stdnum.br import cpf

NAME = "Zuleica Quaresma"
EMAIL = "zuleica@example.com"
CPF = "529.982.247-25"


def cpfs(count):
    """So many valid CPFs, in their official form. The first is `CPF`."""

    def checked(digits):
        total = sum(int(digit) * weight for weight, digit in enumerate(reversed(digits), 2))
        return digits + str(total * 10 % 11 % 10)

    numbers = (checked(checked(str(base))) for base in range(529982247, 529982247 + count))
    return [cpf.format(cpf.validate(number)) for number in numbers]


CPFS = cpfs(30)
