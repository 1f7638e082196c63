"""Random cells, for the tests of the loops that read and write rows."""


def random_columns(dice):
    """Their lengths lie on both sides of each at which a protocol, or a table of lengths, changes its way."""

    def cell():
        size = dice.choice([None, 0, 1, 3, 15, 16, 250, 251, 256, 1023, 1024, dice.randrange(40)])
        return None if size is None else dice.randbytes(size)

    count = dice.randint(1, 4)
    return [
        [cell()] * count if dice.random() < 0.3 else [cell() for _ in range(count)] for _ in range(dice.randint(1, 9))
    ]


def damaged(dice, data):
    data = bytearray(data[: dice.choice([len(data), dice.randrange(len(data) + 1)])])
    for _ in range(dice.randint(1, 3) if data else 0):
        data[dice.randrange(min(len(data), 24))] = dice.choice(b"\0\1\x7f\x80\xfb\xfc\xfd\xfe\xff")
    return bytes(data)
