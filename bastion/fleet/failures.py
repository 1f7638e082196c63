"""The ways in which `enroll` fails, each with its exit status."""

import click


class EnrolmentError(click.ClickException):
    """A failure on this host."""


class EnrolmentDenied(click.ClickException):
    """A refusal by the bastion. Asking again will not help."""

    exit_code = 3

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class BastionUnreachable(click.ClickException):
    """A failure to get an answer, which may be temporary."""

    exit_code = 4
