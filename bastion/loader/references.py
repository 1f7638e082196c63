"""Tries the secrets and files that the settings name, so that `check` finds a bad one before a user does."""

import ssl
import time

import asyncssh

from bastion.config.providers import SamlProvider
from bastion.config.reader import TomlReader
from bastion.config.settings import Settings
from protocols.http.declaration import HttpTarget
from protocols.settings.secret import SecretError, is_private_key


def try_references(reader: TomlReader, settings: Settings) -> None:
    for key, secret in settings.secrets():
        try:
            text = secret.read(settings.path.parent)
            if key.startswith("targets.") and is_private_key(text):
                asyncssh.import_private_key(text)
        except SecretError as error:
            reader.error(key, str(error))
        except ValueError as error:
            reader.error(key, f"the private key cannot be used: {error}")
    for section, entries in (
        ("identity", settings.providers),
        ("targets", settings.targets),
        ("directory", settings.directories),
        ("fleet", settings.fleet),
    ):
        for name, entry in entries.items():
            if ca_file := getattr(entry, "ca_file", None):
                try:
                    ssl.create_default_context(cafile=ca_file)
                except OSError as error:
                    reader.error(f"{section}.{name}.ca_file", f"{ca_file}: {error.strerror}")
    for name, target in settings.targets.items():
        if isinstance(target, HttpTarget) and target.cert_file:
            try:
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(target.cert_file, target.key_file, password="")
            except OSError as error:
                reader.error(f"targets.{name}.cert_file", f"it is not usable with its key: {error.strerror}")
    _try_saml_files(reader, settings)
    if tls := settings.server.tls:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.certificate, tls.key, password="")
        except OSError as error:
            reader.error("tls", f"{tls.certificate} and {tls.key} are not a usable pair: {error.strerror}")


def _try_saml_files(reader: TomlReader, settings: Settings) -> None:
    for name, provider in settings.providers.items():
        if isinstance(provider, SamlProvider):
            from bastion.identity.saml_metadata import idp_from_files, read_sp_key

            try:
                read_sp_key(provider)
                if not provider.metadata_url:
                    idp_from_files(provider).check_current(time.time())
            except ValueError as error:
                reader.error(f"identity.{name}", str(error))
