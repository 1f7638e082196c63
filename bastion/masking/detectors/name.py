"""People's names."""

from bastion.masking.detectors.lexicon import folded, marks

_PARTICLES = frozenset({"da", "de", "do", "das", "dos", "del", "la", "van", "von", "der", "e", "y"})


def is_given_name(word: bytes) -> bool:
    """Whether a word, in any letter case, is a given name, and not more often an ordinary word."""
    found = marks(folded(word.decode(errors="replace").strip()))
    return "G" in found or ("g" in found and "w" not in found.lower())


def is_full_name(value: bytes) -> bool:
    """Whether a whole value, in any letter case, is a person's name of two or more words."""
    words = [word for word in folded(value.decode(errors="replace")).split() if word not in _PARTICLES]
    if not 2 <= len(words) <= 8 or not is_given_name(words[0].encode()):
        return False
    return all(word.rstrip(".").isalpha() and marks(word) not in ("w", "W") for word in words[1:])
