"""The X.509 certificates of the `tls` CA. A CA is kept as its key and its certificate, in one PEM text."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_PEM = serialization.Encoding.PEM
# Every generation of the CA has this name. A link between two is then self-issued, and counts against no path length
# (RFC 5280, section 6.1.4).
_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Bastion TLS CA")])
_DAYS = 30


def private_pem(key: PrivateKeyTypes) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def key_of(stored: str) -> ec.EllipticCurvePrivateKey:
    key = serialization.load_pem_private_key(stored.encode(), None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("the key is not on an elliptic curve")
    return key


def public(stored: str) -> str:
    return x509.load_pem_x509_certificate(stored.encode()).public_bytes(_PEM).decode().strip()


def fingerprint(stored: str) -> str:
    """As `openssl x509 -fingerprint -sha256` prints it."""
    return x509.load_pem_x509_certificate(stored.encode()).fingerprint(hashes.SHA256()).hex(":").upper()


def new_authority(now: float) -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    return private_pem(key) + _signed(_as_authority(key, now, days=3650), key)


def listener_chain(signer: str, former: str | None, names: Sequence[str], now: float) -> bytes:
    """A new key and its certificates. With `former`, a client that has only that CA is led to it."""
    key, authority = ec.generate_private_key(ec.SECP256R1()), key_of(signer)
    certificate = (
        _builder(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, names[0][:64])]), key, now, _DAYS)
        .add_extension(x509.SubjectAlternativeName(map(_general_name, names)), False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
    )
    link = _signed(_as_authority(authority, now, _DAYS), key_of(former)) if former else b""
    return private_pem(key) + _signed(certificate, authority) + link


def _builder(subject: x509.Name, key: ec.EllipticCurvePrivateKey, now: float, days: int) -> x509.CertificateBuilder:
    today = datetime.fromtimestamp(now, UTC)
    return x509.CertificateBuilder(
        _AUTHORITY,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        today - timedelta(1),
        today + timedelta(days),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)


def _as_authority(key: ec.EllipticCurvePrivateKey, now: float, days: int) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    builder = _builder(_AUTHORITY, key, now, days).add_extension(usage, True)
    return builder.add_extension(x509.BasicConstraints(True, 0), True)


def _signed(builder: x509.CertificateBuilder, issuer: ec.EllipticCurvePrivateKey) -> bytes:
    """Only the key identifier tells the generations of the CA apart."""
    identifier = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.public_key())
    return builder.add_extension(identifier, False).sign(issuer, hashes.SHA256()).public_bytes(_PEM)


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
