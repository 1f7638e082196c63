"""A secret is a string, `{ env = ... }`, `{ file = ... }` or `{ command = [...], refresh = ... }`."""

import os
import subprocess
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from protocols.settings.model import Model, Seconds, Some, Text

COMMAND_SECONDS = 30


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    if path == Path():
        raise ValueError("the path is empty")
    return Path(info.context or "", path.expanduser())


Location = Annotated[Path, AfterValidator(_beside_the_file)]


class SecretError(Exception):
    """An error that says why a secret cannot be read, and never what it is."""


class Secret(Model):
    """Where a secret is to be read from."""

    value: Text | None = Field(None, repr=False)
    env: Text | None = None
    file: Location | None = None
    command: Some[Text] | None = Field(None, repr=False)
    refresh: Seconds = 600

    @model_validator(mode="before")
    @classmethod
    def _plain(cls, given: object) -> object:
        return {"value": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.value, self.env, self.file, self.command)) != 1:
            raise ValueError("a secret is a string, or has exactly one of env, file and command")
        return self

    def read(self, folder: Path) -> str:
        """May block. A command runs in `folder`."""
        try:
            if self.command:
                text = subprocess.run(
                    self.command, cwd=folder, input=b"", capture_output=True, timeout=COMMAND_SECONDS, check=True
                ).stdout.decode("utf-8-sig")
            elif self.file:
                text = self.file.read_text("utf-8-sig")
            else:
                text = self.value or os.environ[self.env or ""]
        except KeyError:
            raise SecretError(f"the environment variable {self.env} is not set") from None
        except OSError as error:
            raise SecretError(f"{error.filename}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise SecretError("the secret is not UTF-8") from None
        except subprocess.CalledProcessError as error:
            raise SecretError(f"{error.cmd[0]} exited with status {error.returncode}") from None
        except subprocess.TimeoutExpired as error:
            raise SecretError(f"{error.cmd[0]} took more than {COMMAND_SECONDS} seconds") from None
        if not (text := text.rstrip("\r\n")):
            raise SecretError("the secret is empty")
        return text


def is_private_key(secret: str) -> bool:
    """A login's secret is a key if it looks like one, and otherwise a password."""
    return secret.lstrip().startswith("-----BEGIN")
