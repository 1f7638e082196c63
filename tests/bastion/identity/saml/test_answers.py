"""Answers that SimpleSAMLphp will not make: each is a real one, changed and signed again."""

import base64
import random
import re
import time
from dataclasses import replace

import pytest
from onelogin.saml2.utils import OneLogin_Saml2_Utils as Signer

from bastion.identity.saml_messages import SamlExchange
from bastion.identity.saml_metadata import Idp, sp_metadata
from protocols.contract import Refused
from tests.harness.simplesaml import Browser

CALLBACK = "https://bastion.test:8443/login/callback"
ASSERTION = r"(?s)<saml:Assertion .*</saml:Assertion>"
SIGNATURE = r"(?s)<ds:Signature.*?</ds:Signature>"
CONFIRMATION = r"(<saml:SubjectConfirmationData[^>]*)"


@pytest.fixture(scope="module")
def exchange(idp):
    known = Idp(idp.issuer, f"{idp.url}/saml2/idp/SSOService.php", (idp.pair.base64,))
    return SamlExchange(known, "urn:bastion:answers", CALLBACK, "_asked", None)


@pytest.fixture(scope="module")
def real(idp, exchange):
    idp.register(sp_metadata(exchange.entity_id, CALLBACK, None).decode(), {"saml20.sign.response": False})
    idp.account("ana", email="ana@example.com.partner.test", groups=["a", "b"])
    with Browser() as browser:
        _, form = browser.answer_for(exchange.request_url(time.time()), "ana")
    return base64.b64decode(form["SAMLResponse"]).decode()


def read(exchange, text, shift=0):
    return exchange.read(base64.b64encode(text.encode()).decode(), time.time() + shift)


def changed(text, pattern, new):
    text, count = re.subn(pattern, new, text, count=1)
    assert count, pattern
    return text


def signed(text, pair):
    bare = re.sub(SIGNATURE, "", re.search(ASSERTION, text)[0])
    bare = bare.replace("<saml:Assertion ", '<saml:Assertion xmlns:saml="urn:oasis:names:tc:SAML:2.0:assertion" ')
    assertion = Signer.add_sign(bare, pair.key.read_text(), pair.certificate.read_text()).decode()
    return re.sub(ASSERTION, lambda _: assertion, text)


def test_the_answer_passes_as_it_came_and_signed_again(exchange, real, idp):
    for text in (real, signed(real, idp.pair)):
        claims = read(exchange, text).claims
        assert (claims["NameID"], claims["groups"]) == ("ana", ["a", "b"])


@pytest.mark.parametrize(
    ("pattern", "new", "words"),
    [
        (r"<saml:AudienceRestriction>.*</saml:AudienceRestriction>", "", "audience is missing"),
        (
            r"</saml:Conditions>",
            r"<saml:AudienceRestriction><saml:Audience>urn:b</saml:Audience></saml:AudienceRestriction>\g<0>",
            "audience is urn:b",
        ),
        (r"</saml:Conditions>", r"<saml:Condition/>\g<0>", "does not understand"),
        (r' Recipient="[^"]*"', "", "recipient"),
        (r' Recipient="', ' Recipient="https://other.test/?', "recipient"),
        (r'( Destination="[^"]*)', r"\1/more", "destination"),
        (CONFIRMATION + r' InResponseTo="\w+"', r"\1", "not started in this browser"),
        (CONFIRMATION + r' InResponseTo="\w+"', r'\1 InResponseTo="_other"', "not started in this browser"),
        (CONFIRMATION + r' NotOnOrAfter="[^"]*"', r"\1", "does not say when"),
        (r'(<saml:Conditions[^>]* NotOnOrAfter=")\d+', r"\g<1>2001", "expired at 2001"),
        (r"cm:bearer", "cm:holder-of-key", "recipient"),
        (r"(<saml:Assertion [^>]*><saml:Issuer>)", r"\1x", "is from 'xhttp"),
        (r"status:Success", "status:AuthnFailed", "did not sign you in"),
    ],
)
def test_a_good_signature_is_not_enough(exchange, real, idp, pattern, new, words):
    with pytest.raises(Refused, match=words):
        read(exchange, signed(changed(real, pattern, new), idp.pair))


@pytest.mark.parametrize(
    ("pattern", "new", "words"),
    [
        (r">ana@", ">rita@", "was altered"),
        (ASSERTION, r"\g<0>\g<0>", "exactly one assertion"),
        (ASSERTION, r"<samlp:Extensions>\g<0></samlp:Extensions>", "exactly one assertion"),
        (r"<samlp:Response", r'<!DOCTYPE r [<!ENTITY e "x">]>\g<0>', "DOCTYPE"),
        (r'<ds:Reference URI="#', '<ds:Reference URI="elsewhere#', "refers to more"),
        (r"(?s)<ds:Reference .*</ds:Reference>", r"\g<0>\g<0>", "refers to more"),
        (r"2000/09/xmldsig#enveloped-signature", "TR/1999/REC-xslt-19991116", "refers to more"),
        (ASSERTION, "<saml:EncryptedAssertion/>", "set `sp_key`"),
    ],
)
def test_an_answer_that_was_changed_is_refused(exchange, real, pattern, new, words):
    with pytest.raises(Refused, match=words):
        read(exchange, changed(real, pattern, new))


def test_only_listed_certificates_count(exchange, real, other):
    with pytest.raises(Refused, match="not signed by any certificate"):
        read(exchange, signed(real, other))
    both = replace(exchange.idp, certificates=(*exchange.idp.certificates, other.base64))
    assert read(replace(exchange, idp=both), signed(real, other)).claims["NameID"] == "ana"


def test_a_comment_does_not_cut_a_name_short(exchange, real):
    text = changed(real, r"ana@example\.com", r"\g<0><!-- -->")
    assert read(exchange, text).claims["email"] == "ana@example.com.partner.test"


@pytest.mark.parametrize(("shift", "words"), [(3600, "expired at"), (-3600, "not valid until")])
def test_a_wrong_time_shows_both_clocks(exchange, real, shift, words):
    with pytest.raises(Refused, match=f"{words} .*Z; the bastion's clock says"):
        read(exchange, real, shift)


def test_damage_is_refused_or_changes_nothing(exchange, real):
    chance, whole, refused = random.Random(5), read(exchange, real), 0
    for _ in range(150):
        at = chance.randrange(len(real))
        text = real[:at] + chance.choice(["", "<", "é", "0", '"', "\0", " "]) + real[at + chance.randrange(4) :]
        try:
            assert read(exchange, text) == whole
        except Refused:
            refused += 1
    assert refused > 75
    for posted in ("", "é", "A", "AAAA"):
        with pytest.raises(Refused, match="cannot be read"):
            exchange.read(posted, time.time())
