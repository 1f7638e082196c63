"""The console over TLS, with the bastion's own CA and with an operator's certificate."""

import ssl
import subprocess

import httpx

from tests.harness.askpass import run_asking
from tests.harness.provider import browse, code_on, link_in
from tests.harness.sign_in import account


def test_the_console_speaks_tls_by_its_own_ca_and_then_by_the_operators(start_bastion, provider):
    bastion = start_bastion(serve=False)
    address = bastion.console.removeprefix("http://")
    url, own, given = f"https://{address}", bastion.folder / "ca.pem", bastion.folder / "given.pem"
    bastion.configure({"listen": {"console": address}, "identity": {"people": provider.identity(url)}})
    own.write_text(bastion.local("ca", "show", "tls"))
    assert "PRIVATE" not in own.read_text()
    trust = ssl.create_default_context(cafile=own)
    trust.verify_flags |= ssl.VERIFY_X509_STRICT
    bastion.http.close()
    bastion.http = httpx.Client(base_url=url, verify=trust, trust_env=False, timeout=60)
    bastion.start()
    client, subject = bastion.client(), account(provider)

    def curl(*options):
        return client.run("curl", "-fsS", *options, f"{url}/v1/known_hosts").returncode

    def answer(prompt):
        cookie = bastion.http.get(link_in(prompt)).headers["Set-Cookie"]
        assert cookie.startswith("__Host-") and "Secure" in cookie
        return code_on(browse(link_in(prompt), subject, trust))

    assert (curl("--cacert", own), curl()) == (0, 60)
    assert client.run("curl", "-f", f"http://{address}/readyz").returncode != 0
    assert subject.encode() in run_asking(client, ["bastion", "whoami"], answer).stdout

    request = ["-newkey", "ed25519", "-nodes", "-subj", "/CN=given", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", bastion.folder / "given.key", "-out", given]
    subprocess.run(["openssl", "req", "-x509", *request, *files], check=True, capture_output=True)
    bastion.reload({"tls": {"certificate": "given.pem", "key": "given.key"}})
    assert (curl("--cacert", given), curl("--cacert", own)) == (0, 60)
