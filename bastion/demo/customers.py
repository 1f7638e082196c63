"""Customers, in whom every value passes its checksum and is generated."""

import random

_GIVEN = ("Ana", "Bruno", "Carla", "Diego", "Elisa", "Fabio", "Helena", "Igor", "Julia", "Lucas")
_FAMILY = ("Almeida", "Barbosa", "Cardoso", "Duarte", "Freitas", "Lima", "Moreira", "Rocha")
_CITIES = ("São Paulo", "Recife", "Curitiba", "Belém", "Salvador", "Goiânia")
_DOMAINS = ("example.com", "example.org", "example.net")


def _cpf(dice: random.Random) -> str:
    digits = dice.choices(range(10), k=9)
    for _ in range(2):
        total = sum(weight * digit for weight, digit in enumerate(reversed(digits), start=2))
        digits.append(-total % 11 % 10)
    return "{}{}{}.{}{}{}.{}{}{}-{}{}".format(*digits)


def _card(dice: random.Random) -> str:
    # Prefixes that payment processors publish for testing.
    digits = [*map(int, dice.choice(("41111111", "55555555"))), *dice.choices(range(10), k=7)]
    total = sum(sum(divmod(2 * digit, 10)) for digit in digits[::2]) + sum(digits[1::2])
    return " ".join(["{}{}{}{}"] * 4).format(*digits, -total % 10)


def rows(count: int = 25) -> list[tuple[str, ...]]:
    """The same at every call. No value holds a comma or a quote."""
    dice = random.Random(0)
    made: list[tuple[str, ...]] = []
    for number in range(1, count + 1):
        given, family = dice.choice(_GIVEN), dice.choice(_FAMILY)
        email = f"{given}.{family}@{dice.choice(_DOMAINS)}".lower()
        made.append((str(number), f"{given} {family}", _cpf(dice), email, _card(dice), dice.choice(_CITIES)))
    return made


def table() -> str:
    """As CSV."""
    return "\n".join(["id,name,cpf,email,card,city", *map(",".join, rows())]) + "\n"
