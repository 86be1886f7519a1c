"""The contract that every built-in method passes, for your own methods and backbones too.

    def test_my_method():
        raygge.testing.check_method({"method.name": "my_method.py:MyMethod"})

Each check takes settings as `--set` names them, lays them over the `small` preset, trains on a toy
dataset, and raises `AssertionError` with the reason. None needs Ray, MLflow or a network.
"""

from raygge.config import Settings
from raygge.testing.checks import (
    check_config,
    check_learns,
    check_resume,
    check_two_workers,
    check_updates,
)

__all__ = [
    "check_config",
    "check_learns",
    "check_method",
    "check_resume",
    "check_two_workers",
    "check_updates",
]


def check_method(settings: Settings) -> None:
    """Run all five checks."""
    for check in (check_config, check_updates, check_resume, check_learns, check_two_workers):
        check(settings)
