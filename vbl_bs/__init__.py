"""A decentralized massive-MIMO base station that estimates FDD downlink channels."""

# Nothing is imported here, not even typing: until the command's main runs, Ctrl-C is a traceback.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from vbl_bs.errors import InputError as InputError
    from vbl_bs.errors import StationError as StationError
    from vbl_bs.estimators.dvbl_plus.tracking.design import design_pilots as design_pilots
    from vbl_bs.estimators.registry import load_plugin as load_plugin
    from vbl_bs.estimators.registry import register as register
    from vbl_bs.files.sources.ray_file import read_rays as read_rays
    from vbl_bs.signal.calibration import Calibration as Calibration
    from vbl_bs.signal.frame import Frame as Frame
    from vbl_bs.signal.metrics import nmse_db as nmse_db
    from vbl_bs.signal.scenario import Scenario as Scenario
    from vbl_bs.station.base_station import BaseStation as BaseStation
    from vbl_bs.station.in_process import estimate as estimate
    from vbl_bs.station.in_process import stream as stream
    from vbl_bs.station.result import Estimate as Estimate

# Names load on first use, so that a PU or `--help` pays only for what it needs.
_HOMES = {
    "BaseStation": "station.base_station",
    "Calibration": "signal.calibration",
    "Estimate": "station.result",
    "Frame": "signal.frame",
    "InputError": "errors",
    "Scenario": "signal.scenario",
    "StationError": "errors",
    "design_pilots": "estimators.dvbl_plus.tracking.design",
    "estimate": "station.in_process",
    "load_plugin": "estimators.registry",
    "nmse_db": "signal.metrics",
    "read_rays": "files.sources.ray_file",
    "register": "estimators.registry",
    "stream": "station.in_process",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> "Any":
    from importlib import import_module

    if name not in _HOMES:
        raise AttributeError(f"module 'vbl_bs' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"vbl_bs.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
