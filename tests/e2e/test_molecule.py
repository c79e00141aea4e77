"""Runs the scenario in tests/molecule: converge over ssh, idempotence, reboot, verify."""

import os
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.lab import Lab
from tests.lab.commands import LabError

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.timeout(1200)
def test_a_blank_host_converges_once_and_is_as_designed_after_a_reboot(tmp_path):
    name = f"molecule-{secrets.token_hex(4)}"
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "MOLECULE_GLOB": "tests/molecule/*/molecule.yml",
        "MOLECULE_EPHEMERAL_DIRECTORY": str(tmp_path),
        "APPLIANCE_MOLECULE_LAB": name,
        "NO_COLOR": "1",
    }
    try:
        molecule = subprocess.run(
            ["molecule", "test"],
            cwd=CHECKOUT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    finally:
        # Molecule destroys its host, unless it was killed first.
        with suppress(LabError):
            Lab.attach(name).stop()
    print(molecule.stdout)
    assert molecule.returncode == 0
    assert "Compare each answer with the expected one" in molecule.stdout
