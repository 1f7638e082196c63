"""The ways in which `enroll` fails, each with its exit status."""

import click


class EnrolmentError(click.ClickException):
    """On this host."""


class EnrolmentDenied(click.ClickException):
    """By the bastion. Asking again will not help."""

    exit_code = 3

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class BastionUnreachable(click.ClickException):
    """It may pass."""

    exit_code = 4
