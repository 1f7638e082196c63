"""SAML metadata (OASIS saml-metadata-2.0): reading the provider's, and writing our own."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from lxml import etree
from onelogin.saml2.constants import OneLogin_Saml2_Constants as Names
from onelogin.saml2.xml_utils import OneLogin_Saml2_XML as Xml

from bastion.base.clock import microseconds, stamp
from bastion.config.providers import SamlProvider
from bastion.identity.web import MAX_REPLY_BYTES
from protocols.settings.values import safe_url

NAMESPACES = {"md": Names.NS_MD, "ds": Names.NS_DS, "saml": Names.NS_SAML, "xenc": Names.NS_XENC}


@dataclass(frozen=True)
class Idp:
    """A SAML identity provider, as its metadata describes it."""

    issuer: str
    sso_url: str
    # These are in base64. Any of them may sign, which is how a provider changes keys without a gap.
    certificates: tuple[str, ...]
    valid_until: float | None = None

    def check_current(self, now: float) -> None:
        if self.valid_until is not None and now >= self.valid_until:
            raise ValueError(f"the metadata expired at {stamp(self.valid_until)}")


@dataclass(frozen=True)
class SpKey:
    """The bastion's own key and certificate, which sign requests and decrypt assertions."""

    key: RSAPrivateKey
    certificate: str


def parse(data: bytes) -> Any:
    """Parses XML with no DTD, and so with no entities."""
    try:
        return Xml.to_etree(data)
    except (etree.LxmlError, ValueError):
        raise ValueError("it is not well-formed XML, or has a DOCTYPE") from None


def _encoded(certificate: x509.Certificate) -> str:
    return base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_REPLY_BYTES + 1)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_REPLY_BYTES:
        raise ValueError(f"{path} is larger than {MAX_REPLY_BYTES >> 20} MB")
    return data


def _certificates(path: Path) -> list[x509.Certificate]:
    data = _read(path)
    try:
        return x509.load_pem_x509_certificates(data) if b"-----" in data else [x509.load_der_x509_certificate(data)]
    except ValueError:
        raise ValueError(f"{path} holds no certificate, in PEM or DER") from None


def read_idp(data: bytes, issuer: str | None) -> Idp:
    """Raises ValueError. `issuer` picks one provider where the document lists several."""
    roles = parse(data).xpath("//md:EntityDescriptor[@entityID]/md:IDPSSODescriptor", namespaces=NAMESPACES)
    roles = [role for role in roles if Names.NS_SAMLP in role.get("protocolSupportEnumeration", "").split()]
    roles = [role for role in roles if issuer in (None, role.getparent().get("entityID"))]
    if not roles:
        raise ValueError("the metadata describes no SAML 2.0 identity provider" + (f" {issuer!r}" if issuer else ""))
    if len(roles) > 1:
        raise ValueError(f"the metadata describes {len(roles)} identity providers; name one in `issuer`")
    role = roles[0]
    urls = role.xpath(
        "md:SingleSignOnService[@Binding=$by]/@Location", namespaces=NAMESPACES, by=Names.BINDING_HTTP_REDIRECT
    )
    if not urls:
        raise ValueError("the metadata has no SingleSignOnService with the HTTP-Redirect binding")
    listed = role.xpath("md:KeyDescriptor[not(@use) or @use='signing']//ds:X509Certificate", namespaces=NAMESPACES)
    if not listed:
        raise ValueError("the metadata has no signing certificate")
    try:
        found = [x509.load_der_x509_certificate(base64.b64decode(node.text or "")) for node in listed]
    except (ValueError, x509.InvalidVersion):
        raise ValueError("a certificate in the metadata cannot be read") from None
    ends = [microseconds(text) / 1e6 for text in role.xpath("ancestor-or-self::*/@validUntil")]
    entity = role.getparent().get("entityID")
    return Idp(entity, safe_url(str(urls[0])), tuple(map(_encoded, found)), min(ends, default=None))


def idp_from_files(provider: SamlProvider) -> Idp:
    """For a provider without `metadata_url`. Blocks, and raises ValueError."""
    if provider.metadata_file:
        return read_idp(_read(provider.metadata_file), provider.issuer)
    assert provider.issuer and provider.sso_url and provider.certificates
    found = [certificate for path in provider.certificates for certificate in _certificates(path)]
    return Idp(provider.issuer, provider.sso_url, tuple(map(_encoded, found)))


def read_sp_key(provider: SamlProvider) -> SpKey | None:
    """Blocks, and raises ValueError."""
    if not (provider.sp_key and provider.sp_certificate):
        return None
    certificate, data = _certificates(provider.sp_certificate)[0], _read(provider.sp_key)
    try:
        key = serialization.load_pem_private_key(data, None)
    except (ValueError, TypeError):
        raise ValueError(f"{provider.sp_key} is not a private key in PEM, without a passphrase") from None
    if not isinstance(key, RSAPrivateKey) or key.public_key() != certificate.public_key():
        raise ValueError(f"{provider.sp_key} is not the RSA key of {provider.sp_certificate}")
    return SpKey(key, _encoded(certificate))


def sp_metadata(entity_id: str, callback: str, sp_key: SpKey | None) -> bytes:
    def add(parent: Any, name: str, **attributes: str) -> Any:
        space, tag = name.split(":")
        return etree.SubElement(parent, etree.QName(NAMESPACES[space], tag), attributes)

    spaces = {"md": Names.NS_MD, "ds": Names.NS_DS}
    root = etree.Element(etree.QName(Names.NS_MD, "EntityDescriptor"), entityID=entity_id, nsmap=spaces)
    role = add(
        root,
        "md:SPSSODescriptor",
        AuthnRequestsSigned="true" if sp_key else "false",
        WantAssertionsSigned="true",
        protocolSupportEnumeration=Names.NS_SAMLP,
    )
    if sp_key:
        for use in ("signing", "encryption"):
            info = add(add(role, "md:KeyDescriptor", use=use), "ds:KeyInfo")
            add(add(info, "ds:X509Data"), "ds:X509Certificate").text = sp_key.certificate
    add(role, "md:AssertionConsumerService", Binding=Names.BINDING_HTTP_POST, Location=callback, index="0")
    return bytes(etree.tostring(root, xml_declaration=True, encoding="UTF-8", pretty_print=True))
