"""The two forms of a module that Cython compiles."""

import functools
import importlib
import importlib.util
import sys
from pathlib import Path


@functools.cache
def both_forms(name):
    """The compiled module, and its source run as plain Python."""
    compiled = importlib.import_module(name)
    path = Path(compiled.__file__)
    assert path.suffix != ".py", f"{name} is not compiled: run `make compile`"
    spec = importlib.util.spec_from_file_location(f"{name}_plain", path.with_name(f"{name.rpartition('.')[2]}.py"))
    plain = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(plain)
    return compiled, plain


def outcome(function, *arguments):
    """What a call returns, or the name and the text of what it raises, so that the two forms can be compared."""
    try:
        return function(*arguments)
    except Exception as error:
        return type(error).__name__, str(error)
