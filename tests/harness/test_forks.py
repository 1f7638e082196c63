"""A fork stands in for the real program only where nobody could tell them apart."""

import os
import signal
import subprocess

import pytest

from tests.harness.forks import PROGRAM


@pytest.mark.sample(2)
@pytest.mark.parametrize("words", [["mask", "--counts"], ["check"]], ids=" ".join)
def test_a_fork_answers_as_a_new_interpreter_does(forks, tmp_path, words):
    command, text = [*PROGRAM, *words], "João 529.982.247-25\n"
    real = subprocess.run(command, input=text, cwd=tmp_path, capture_output=True, text=True)
    assert real.stderr
    assert vars(forks.run(command, text, cwd=tmp_path)) == vars(real)


def test_what_an_interpreter_reads_at_its_start_needs_a_new_one(forks):
    assert forks.can_run(PROGRAM, os.environ | {"A_SECRET": "x"})
    assert not forks.can_run(PROGRAM, os.environ | {"PYTHONPATH": "faults"})
    assert not forks.can_run([PROGRAM[0], "-c", "pass"], os.environ)


def test_a_forked_server_and_its_keeper_are_processes_like_any_other(start_bastion):
    bastion = start_bastion()
    assert bastion.process.ppid() != os.getpid()
    (keeper,) = bastion.process.children()
    assert bastion.stop() == 0 and not keeper.is_running()
    bastion.start()
    bastion.kill()
    assert bastion.daemon.process.returncode == -signal.SIGKILL
