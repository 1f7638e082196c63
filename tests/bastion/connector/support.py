"""Targets, the policy over them, and a user's stream to one."""

CPF = "529.982.247-25"


def tcp(address, via):
    return {"protocol": "tcp", "address": address, "via": via}


def policy(targets):
    def of(*protocols):
        return [name for name, target in targets.items() if target["protocol"] in protocols]

    grants = [
        {"id": "hosts", "targets": of("ssh"), "logins": ["deploy"]},
        {"id": "data", "targets": of("postgres", "mysql"), "logins": ["app"]},
        {"id": "rest", "targets": of("tcp", "http")},
    ]
    masked = of("ssh", "postgres", "mysql", "http")
    return {
        "roles": {"auditor": ["security"]},
        "grant": [grant | {"groups": ["engineering"]} for grant in grants if grant["targets"]],
        "mask": [{"id": "personal", "targets": masked, "detect": ["cpf"]}] if masked else [],
    }


def ask(client, target, data=b"hello", *options):
    """Sends `data`, finishes writing, and reads to the end."""
    return client.ssh(*options, "-W", f"{target}:1", "bastion", input=data)


def talking(client, target, *options):
    """An open stream to a target that echoes."""
    process = client.start("ssh", *options, "-W", f"{target}:1", "bastion")
    assert echoes(process), process.stderr.read()
    return process


def echoes(process):
    process.stdin.write(b"!")
    return process.stdout.read(1) == b"!"
