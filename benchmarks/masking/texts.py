"""The shapes of text that values come in."""

import json
import random
from collections.abc import Callable

from benchmarks.masking.values import generate

# Nothing here says what the value is.
SHAPES: dict[str, Callable[[str], str]] = {
    "json": lambda value: json.dumps({"id": 7, "v": value, "n": 12}, ensure_ascii=False),
    "logfmt": lambda value: f'ts=2026-01-02T03:04:05Z v="{value}" ms=12',
    "sql": lambda value: f"INSERT INTO t VALUES (7, '{value}', 12);",
    "csv": lambda value: f"7,{value},12",
    "table": lambda value: f"  7 | {value} | 12",
}
NAMED: dict[str, Callable[[str, str], str]] = {
    "json": lambda kind, value: json.dumps({"id": 7, kind: value}),
    "logfmt": lambda kind, value: f"id=7 user_{kind}={value} ms=12",
    "sql": lambda kind, value: f"INSERT INTO t (id, {kind}, n) VALUES (7, '{value}', 12);",
    "csv": lambda kind, value: f"id,{kind},n\n6,,1\n7,{value},12",
    "table": lambda kind, value: f" id | {kind} | n\n----+----+--\n  7 | {value} | 12",
}
NUMBERS = ("cpf", "cnpj", "cns", "pis", "rg", "cep", "phone", "card", "ssn", "iban")


def bare(value: str) -> str:
    return "".join(filter(str.isalnum, value))


def logs(lines: int) -> bytes:
    """Access, JSON and system log lines, with times, ids, hashes and addresses, and no personal data."""
    dice = random.Random(1)
    n = dice.randrange

    def line() -> str:
        time = f"{n(24):02}:{n(60):02}:{n(60):02}"
        address, trace = f"10.{n(256)}.{n(256)}.{n(256)}", f"{dice.getrandbits(128):032x}"
        uuid = "-".join((trace[:8], trace[8:12], trace[12:16], trace[16:20], trace[20:]))
        return dice.choice(
            (
                f'{address} - - [02/Jan/2026:{time} +0000] "GET /api/orders/{n(10**6)} HTTP/1.1" '
                f'200 {n(10**5)} "curl/8.5.0"',
                f'{{"ts":{1767225600000 + n(10**9)},"level":"info","request":"{uuid}",'
                f'"msg":"served","ms":{n(9999) / 10}}}',
                f"2026-01-02T{time}.{n(10**6):06}Z web-1 shop[{n(10**5)}]: trace={trace} peer={address}:{n(65536)} ok",
            )
        )

    return "".join(line() + "\n" for _ in range(lines)).encode()


def customers(rows: int) -> bytes:
    """Four values in each row."""
    columns = [generate(kind, 500) * (rows // 500) for kind in ("cpf", "email", "phone", "card")]
    lines = (f"{number},Some Name,{','.join(row)},Recife\n" for number, row in enumerate(zip(*columns, strict=True)))
    return ("id,name,cpf,email,phone,card,city\n" + "".join(lines)).encode()
