import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # before NumPy loads

import psutil
import pytest
from hypothesis import HealthCheck, settings

import vbl_bs
from vbl_bs.estimators import registry

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def plug_ins_end_with_their_test(monkeypatch):
    for name in ("_registered", "_sources", "plugins"):
        monkeypatch.setattr(registry, name, getattr(registry, name).copy())


@pytest.fixture(scope="session", autouse=True)
def no_station_outlives_the_tests():
    yield
    children = psutil.Process().children(recursive=True)
    running = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    assert not [child for child in running if "vbl_bs.station.supervisor" in child.cmdline()]


@pytest.fixture(scope="session")
def station(no_station_outlives_the_tests):
    """Four PUs that the tests share. A test that harms processes makes its own."""
    with vbl_bs.BaseStation(pus=4) as shared:
        yield shared
