"""Text as a pattern, for Hyperscan and `re` alike."""


def _bytes(character: str) -> bytes:
    return b"".join(b"\\x%02x" % byte for byte in character.encode())


def any_case(text: str) -> bytes:
    """In any letter case, in any script."""
    pieces = []
    for character in text:
        forms = sorted({form for form in (character, character.lower(), character.upper()) if len(form) == 1})
        if character.isascii():
            pieces.append(b"[%b]" % b"".join(map(_bytes, forms)))
        else:
            pieces.append(b"(?:%b)" % b"|".join(map(_bytes, forms)))
    return b"".join(pieces)
