import pytest

CPF = b"529.982.247-25"


def keys(text):
    return [(bytes([key]), bytes([key])) for key in text]


def converse(masker, turns):
    """Checks that each echo passes at once and unchanged, and returns the stream and the recording."""
    stream = masker.stream(True)
    stored = stream.feed(b"$ ")[1]
    for key, echo in [*turns, (b"\r", b"\r\n")]:
        stream.typed(key)
        outputs = stream.feed(echo)
        assert outputs[0] == echo
        assert not stream.is_buffering
        stored += outputs[1]
    assert stream.slips == 0
    return stream, stored


@pytest.mark.parametrize("value", [CPF, b"ana@example.com.br", b"4111 1111 1111 1111"])
def test_a_typed_value_is_echoed_at_once_and_stored_masked(masker, value):
    stream, stored = converse(masker, keys(b"grep " + value + b" f"))
    assert stored == b"$ grep " + b"*" * len(value) + b" f\r\n"
    assert sum(stream.counts.values()) == 1
    assert not stream.altered


@pytest.mark.parametrize("rubout", [b"\b \b", b"\b\x1b[K"])
def test_corrections_are_followed(masker, rubout):
    stream, stored = converse(masker, [*keys(b"529.982.33"), *[(b"\x7f", rubout)] * 2, *keys(b"247-25")])
    assert stored == b"$ " + b"*" * 10 + rubout * 2 + b"*" * 6 + b"\r\n"
    assert stream.counts == {"cpf": 1}


def test_a_value_that_is_rubbed_out_and_retyped_is_one_value(masker):
    stream, stored = converse(masker, [*keys(CPF), (b"\x7f", b"\b \b"), *keys(b"5")])
    assert stored == b"$ " + b"*" * 14 + b"\b \b*\r\n"
    assert stream.counts == {"cpf": 1}


@pytest.mark.parametrize(
    "turns",
    [
        [(b"l", b"\x1b[32ml\x1b[0m"), (b"s", b"\b\x1b[32mls\x1b[0m")],
        [(b"l", b"\r$ l"), (b"s", b"\r$ ls\x1b[K")],
        [*keys(b"ac"), (b"\x1b[D", b"\b"), (b"b", b"bc\b")],
        [(b"\x1b[200~ls dir\x1b[201~", b"\x1b[7mls dir\x1b[27m")],
        [(b"abc", b"a"), (b"", b"bc")],
        [("é".encode(), "é".encode())],
    ],
    ids=["colours", "redraw", "insert", "paste", "lag", "accent"],
)
def test_shells_that_do_more_than_echo(masker, turns):
    converse(masker, turns)


def test_a_pasted_value_passes_at_once_and_masked(masker):
    stream = masker.stream(True)
    stream.typed(CPF)
    assert stream.feed(CPF) == (b"*" * 14, b"")


@pytest.mark.parametrize("typed", [b"x", b"5", b"2", b"\r", b"\x1b[A"])
def test_typing_does_not_hurry_real_output(masker, typed):
    stream = masker.stream(True)
    stream.typed(typed)
    assert stream.feed(b"529.982")[0] == b""
    assert stream.feed(b".247-25\n")[0] == b"*" * 14 + b"\n"


@pytest.mark.parametrize(("key", "echo"), [(b".", b"."), (b"\x1b[A", b"\x1b[m")])
def test_an_echo_does_not_push_out_held_output(masker, key, echo):
    stream = masker.stream(True)
    stream.feed(b"529.982")
    stream.typed(key)
    assert stream.feed(echo)[0] == b""


def test_keys_that_were_not_echoed_are_forgotten(masker):
    stream = masker.stream(True)
    stream.typed(b"529.982\r")
    stream.feed(b"\r\n")
    assert stream.feed(b"529.982")[0] == b""


def test_there_is_no_echo_without_a_terminal(masker):
    stream = masker.stream(False)
    stream.typed(b"529")
    assert stream.feed(b"529")[0] == b""
