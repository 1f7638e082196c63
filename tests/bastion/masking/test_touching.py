"""Nothing else is written like an official CPF or CNPJ, so digits beside one do not hide it."""

import pytest

from bastion.masking import Engine, MaskPlan

PLAN = MaskPlan(frozenset({"cpf", "cnpj"}))


@pytest.mark.parametrize("value", ["529.982.247-25", "11.222.333/0001-81"])
@pytest.mark.parametrize("shape", ["{0}1", "98765{0}", "{0}{0}{0}"])
def test_wherever_the_stream_is_cut(value, shape):
    masker, text = Engine(PLAN).masker(PLAN), shape.format(value).encode()
    for cut in range(len(text)):
        stream = masker.stream(False)
        assert stream.feed(text[:cut])[0] + stream.close(text[cut:])[0] == shape.format("*" * len(value)).encode()
