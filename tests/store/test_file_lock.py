"""The one kind of lock."""

import errno
import fcntl

import filelock
import pytest

from cagl_bench.atomic import file_lock
from cagl_bench.commands.cli import CommandParser, run_command


def test_a_held_lock_keeps_others_out_and_a_file_left_behind_does_not(tmp_path):
    with file_lock(tmp_path / "lock"), pytest.raises(filelock.Timeout), file_lock(tmp_path / "lock", timeout=0):
        pass
    (tmp_path / "lock").touch()
    with file_lock(tmp_path / "lock", timeout=0) as lock:
        assert lock.is_locked


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_refused(tmp_path, monkeypatch, capsys, code):
    def flock(*_):
        raise OSError(code, "no locks")

    monkeypatch.setattr(fcntl, "flock", flock)
    lock = file_lock(tmp_path / "lock")
    assert run_command(lambda: CommandParser("lock", "", ""), lambda _: lock.acquire(), []) == 2
    assert "no file locks" in capsys.readouterr().err
