"""Public data sets that live beside the checkout. Tests that use one skip when it is absent."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2] / "shared" / "datasets"


def dataset(name):
    path = ROOT / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is not beside the checkout")
    return path
