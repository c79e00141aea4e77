"""A launch that hangs, as one does when its workspace is paused half way through."""

import ctypes

import psutil
import pytest

from appliance.errors import Unavailable
from daemons.hostd import runc
from tests.e2e.driving import eventually

PR_SET_CHILD_SUBREAPER = 36


def test_it_leaves_no_child_that_would_keep_its_workspace_from_stopping(tmp_path, monkeypatch, request):
    prctl, child = ctypes.CDLL(None).prctl, tmp_path / "child"
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    request.addfinalizer(lambda: prctl(PR_SET_CHILD_SUBREAPER, 0))
    monkeypatch.setattr(runc, "_RUNC", ("sh", "-c", f"sleep 20 & echo $! >{child}; wait", "sh"))
    monkeypatch.setattr(runc, "wait_for_exit", lambda *_: not eventually(lambda: child.exists() and child.read_text()))
    with pytest.raises(Unavailable, match="did not start"):
        runc.start("w", tmp_path, {})
    eventually(lambda: not psutil.pid_exists(int(child.read_text())))
