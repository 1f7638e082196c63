"""Made-up customers. Every value is generated, and passes its checksum."""

import random

_GIVEN = ("Ana", "Bruno", "Carla", "Diego", "Elisa", "Fabio", "Helena", "Igor", "Julia", "Lucas")
_FAMILY = ("Almeida", "Barbosa", "Cardoso", "Duarte", "Freitas", "Lima", "Moreira", "Rocha")
_CITIES = ("São Paulo", "Recife", "Curitiba", "Belém", "Salvador", "Goiânia")
_DOMAINS = ("example.com", "example.org", "example.net")


def _cpf(rng: random.Random) -> str:
    digits = rng.choices(range(10), k=9)
    for _ in range(2):
        total = sum(weight * digit for weight, digit in enumerate(reversed(digits), start=2))
        digits.append(-total % 11 % 10)
    return "{}{}{}.{}{}{}.{}{}{}-{}{}".format(*digits)


def _card(rng: random.Random) -> str:
    # Prefixes that payment processors publish for testing.
    digits = [*map(int, rng.choice(("41111111", "55555555"))), *rng.choices(range(10), k=7)]
    total = sum(sum(divmod(2 * digit, 10)) for digit in digits[::2]) + sum(digits[1::2])
    return " ".join(["{}{}{}{}"] * 4).format(*digits, -total % 10)


def rows() -> list[tuple[str, ...]]:
    """The same at every call. No value contains a comma or a quote."""
    rng = random.Random(0)
    made: list[tuple[str, ...]] = []
    for number in range(1, 26):
        given, family = rng.choice(_GIVEN), rng.choice(_FAMILY)
        email = f"{given}.{family}@{rng.choice(_DOMAINS)}".lower()
        made.append((str(number), f"{given} {family}", _cpf(rng), email, _card(rng), rng.choice(_CITIES)))
    return made


def table() -> str:
    """As CSV."""
    return "\n".join(["id,name,cpf,email,card,city", *map(",".join, rows())]) + "\n"
