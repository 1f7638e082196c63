"""Debian's rsyslog on loopback, which writes each message as the fields that it parsed."""

import json
import subprocess

from tests.harness.daemon import Daemon, free_port, listening, program
from tests.harness.postgres import make_certificate
from tests.harness.waiting import until

FIELDS = ("protocol-version", "syslogfacility", "syslogseverity", "timereported:::date-rfc3339", "hostname")
FIELDS += ("app-name", "msgid", "structured-data", "msg")
CONFIG = """
global(workDirectory="{folder}" defaultNetstreamDriverCAFile="{folder}/ca.crt"
       defaultNetstreamDriverCertFile="{folder}/server.crt" defaultNetstreamDriverKeyFile="{folder}/server.key")
module(load="imtcp" streamDriver.name="gtls" streamDriver.mode="1" streamDriver.authMode="x509/name"
       permittedPeer=["bastion.example.com"])
template(name="fields" type="string" string="{fields}\\n")
ruleset(name="keep") {{
    action(type="omfile" file="{folder}/fields.log" template="fields")
    action(type="omfile" file="{folder}/usual.log")
}}
input(type="imtcp" address="127.0.0.1" port="{port}" ruleset="keep")
"""


class Rsyslog:
    """Accepts the client certificate `bastion`. Its CA has also signed `stranger`."""

    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        make_certificate(folder)
        request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-CA", "ca.crt", "-CAkey", "ca.key"]
        for name in ("bastion", "stranger"):
            own = ["-subj", f"/CN={name}.example.com", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
            own += ["-addext", "basicConstraints=CA:FALSE"]
            subprocess.run([*request, *own], cwd=folder, check=True, capture_output=True)
        fields = " ".join(f"%{field}%" for field in FIELDS)
        (folder / "rsyslog.conf").write_text(CONFIG.format(folder=folder, port=self.port, fields=fields))
        self.start()

    def start(self):
        command = [program("rsyslogd"), "-n", "-f", self.folder / "rsyslog.conf", "-i", "NONE"]
        self.daemon = Daemon(command, self.folder / "rsyslogd.log", lambda: listening(self.port))

    def entry(self, client="bastion", **keys):
        entry = {"kind": "syslog", "url": f"tls://127.0.0.1:{self.port}", "ca_file": str(self.folder / "ca.crt")}
        own = {"cert_file": f"{self.folder}/{client}.crt", "key_file": f"{self.folder}/{client}.key"} if client else {}
        return entry | own | keys

    def lines(self, name="fields.log"):
        path = self.folder / name
        return path.read_text().split("\n")[:-1] if path.exists() else []

    def forget(self):
        for name in ("fields.log", "usual.log"):
            (self.folder / name).write_text("")

    def messages(self):
        return [json.loads(line.split(" ", len(FIELDS) - 1)[-1]) for line in self.lines()]

    def wait(self, **keys):
        """The first message with these values."""

        def found():
            return [message for message in self.messages() if keys.items() <= message.items()]

        return until(found, lambda: f"{keys} among {self.lines()[-5:]}\n{self.daemon.output}", deadline=20)[0]
