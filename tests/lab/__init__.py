"""A throwaway host and a stand-in for the outside world. docs/testing.md describes both."""

from tests.lab.commands import CommandFailed, LabError
from tests.lab.lab import Lab

__all__ = ["CommandFailed", "Lab", "LabError"]
