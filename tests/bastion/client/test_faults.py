"""What the laptop's commands say when its own files or programs, or the bastion's answer, are amiss."""

import json

import click
import pytest
import trio

from bastion.cli import starter
from bastion.client import connect, laptop, ssh_config
from bastion.client.openssh import Ssh, supervise
from bastion.client.profile import Profile
from bastion.client.tunnel import Tunnel


def refused(text):
    return pytest.raises(click.ClickException, match=text)


@pytest.mark.parametrize(
    "listing", [b"<html>", b"[{}]", json.dumps([{"target": "db", "protocol": "postgres", "logins": ["a\nb"]}]).encode()]
)
def test_a_list_of_targets_that_is_not_one_or_holds_a_line_break_is_refused(listing):
    with refused("list of targets cannot be read"):
        connect._choose(listing, "db", None)


def test_a_word_that_would_start_another_line_is_not_rendered():
    with pytest.raises(ValueError, match="cannot be written in an ssh_config"):
        ssh_config.render("bastion.example.com", 22, {"web-1": "deploy\n  LocalCommand true"}, [])


def test_a_file_or_a_program_that_is_missing_or_wrong_is_named(tmp_path):
    config = tmp_path / "config"
    with refused("config does not exist"):
        connect.connect("db", (), None, config)
    with refused("config does not exist"):
        laptop.send(["ls"], config, False)
    with refused("Install the OpenSSH client"):
        trio.run(supervise, [str(tmp_path / "ssh")])
    config.write_text("NoSuchOption yes\n")
    with refused("ssh cannot work out its settings"):
        trio.run(Ssh(config).resolve, "bastion")
    with refused("Not a directory"):
        starter.write(config / "below/bastion.toml")


def test_a_damaged_profile_and_a_connection_that_has_gone_are_named(tmp_path):
    profile = Profile(tmp_path)
    profile.root.mkdir()
    (profile.root / "included.json").write_text("{")
    with refused("included.json is damaged"):
        profile.erase()
    with refused("did not open the tunnel"):
        trio.run(Tunnel(tmp_path, None).ask, "ls")
