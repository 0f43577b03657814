import errno
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from support.synthetic import make_cache

from dhd.base import locks
from dhd.base.locks import file_lock, folder_lock

fcntl = pytest.importorskip("fcntl")


@pytest.fixture(params=["flock", "ENOLCK", "ENOSYS", "EOPNOTSUPP", "local to each machine"])
def file_system(request, monkeypatch):
    def flock(*_):
        if code := getattr(errno, request.param, None):
            raise OSError(code, os.strerror(code))

    if request.param != "flock":
        monkeypatch.setattr(fcntl, "flock", flock)


def enter(lock):
    with lock as is_held:
        return is_held


def test_one_process_has_a_lock_at_a_time(file_system, tmp_path):
    path = tmp_path / "run" / ".lock"
    with ThreadPoolExecutor(1) as other:
        with file_lock(path, wait=False) as is_held:
            assert is_held
            assert not other.submit(enter, file_lock(path, wait=False)).result()
            waiting = other.submit(enter, file_lock(path, wait=True))
            assert not wait([waiting], 0.05).done
        assert waiting.result()


def test_compaction_and_writers_exclude_each_other(file_system, tmp_path, cli):
    cache = make_cache(tmp_path / "cache", pairs={"test": [("open", "lid")]}).path
    with folder_lock(cache, shared=True), folder_lock(cache, shared=True):
        assert "Another process" in cli("cache", "compact", cache, fails=True).stderr
    with ThreadPoolExecutor(1) as other:
        with folder_lock(cache, shared=False) as is_alone:
            writer = other.submit(enter, folder_lock(cache, shared=True))
            assert is_alone
            assert not wait([writer], 0.05).done
        assert writer.result()


def test_the_first_writer_of_a_folder_counts_and_leaves_nothing(tmp_path):
    with folder_lock(tmp_path / "a" / "b", shared=True):
        assert not enter(folder_lock(tmp_path / "a" / "b", shared=False))
    with folder_lock(tmp_path / "c" / "d", shared=True):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["a"]


def test_a_killed_process_frees_its_locks(tmp_path, monkeypatch):
    program = """if True:
        import os, pathlib
        from dhd.base.locks import file_lock, folder_lock
        with file_lock(pathlib.Path(".lock"), wait=True):
            with folder_lock(pathlib.Path("cache"), shared=True):
                os._exit(0)
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    (own,) = (tmp_path / "cache").glob("*.lease")
    elsewhere = own.read_text().replace(socket.gethostname(), "another-machine")
    assert enter(file_lock(tmp_path / ".lock", wait=False))
    assert enter(folder_lock(tmp_path / "cache", shared=False))

    own.write_text(elsewhere)
    assert not enter(folder_lock(tmp_path / "cache", shared=False))
    os.utime(own, (time.time() - 600,) * 2)
    assert enter(folder_lock(tmp_path / "cache", shared=False))
    assert not list((tmp_path / "cache").glob(".writer*"))

    monkeypatch.setattr(locks, "_LEASE_SECONDS", 0.1)
    (tmp_path / ".lock.lease").write_text(elsewhere.replace("duration=60", "duration=0.1"))
    assert not enter(file_lock(tmp_path / ".lock", wait=False))
    assert enter(file_lock(tmp_path / ".lock", wait=True))


def test_a_lock_that_cannot_be_taken_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"file/\.lock cannot be written"):
        enter(file_lock(tmp_path / "file" / ".lock", wait=True))
