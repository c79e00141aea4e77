import subprocess

import pytest


@pytest.fixture(scope="session")
def certificate():
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout /dev/null"
    return subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout


@pytest.fixture
def machine(tmp_path):
    """Lays files out as a host has them, and returns the root."""

    def lay_out(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return lay_out
