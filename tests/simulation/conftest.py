import pytest

from tests.simulation.crowd import Crowd


@pytest.fixture
def crowd(world):
    return Crowd(world)
