"""Loaded into a test's server through PYTHONPATH, to cause faults that cannot be had for real."""

import errno
import os

import pyte


def _full_for_recordings(real):
    """While the file named by DISK_FULL exists, the recordings folder has no room."""

    def call(descriptor, *rest):
        if os.path.exists(os.environ["DISK_FULL"]) and "/recordings/" in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real(descriptor, *rest)

    return call


def _break(*_):
    raise RuntimeError("the emulator broke")


os.write, os.fsync = _full_for_recordings(os.write), _full_for_recordings(os.fsync)
pyte.Screen.reverse_index = _break
