from pathlib import Path

import pytest

import vbl_bs
from vbl_bs.estimators import registry
from vbl_bs.station.in_process import InProcess

PROBES = [
    str(Path(__file__).parents[1] / "support" / f"{name}.py") for name in ("probe", "radio_probe")
]


@pytest.fixture
def probes():
    for probe in PROBES:
        vbl_bs.load_plugin(probe)


@pytest.fixture
def seen(probes):
    """The problems that radio-probe is given in this process."""
    problems = registry.lookup("radio-probe").__init__.__globals__["SEEN"]
    problems.clear()
    return problems


@pytest.fixture(scope="module", params=["in process", "station"])
def driver(request):
    """Either driver, with the probes loaded."""
    if request.param == "in process":
        yield InProcess()
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "plugins", PROBES)
        station = vbl_bs.BaseStation(pus=2)
    with station:
        yield station
