"""A standing station's CCU cannot look into its PUs, and must judge them alike."""

from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import vbl_bs
from tests.support.common import VBL_BS, Service, inputs, small_frames
from vbl_bs.cli import main

TRAPS = Path(__file__).parents[1] / "support" / "traps.py"


def test_one_long_call_to_scipy_is_progress_and_a_sleep_is_not(tmp_path):
    main(["keygen", str(tmp_path)])
    vbl_bs.load_plugin(TRAPS)
    (frame,) = small_frames()
    with ExitStack() as stack:

        def start(*arguments):
            command = [*VBL_BS, *arguments, "--keys", tmp_path]
            return stack.enter_context(closing(Service(command, tmp_path / f"{arguments[0]}.log")))

        ccu = start("ccu", "--bind", "127.0.0.1:0", "--patience", "0.2")
        address = ccu.wait_for("listening")["address"]
        pid = start("pu", "--connect", address, "--plugin", TRAPS).process.pid
        ccu.wait_for("pu-joined")
        station = stack.enter_context(vbl_bs.BaseStation(connect=address, keys=tmp_path))
        one_user = frame.R[:1], frame.Q, frame.noise_var[:1]
        assert station.estimate(*one_user, algorithm="one-long-job", way="scipy").events == []
        with pytest.raises(vbl_bs.StationError, match="no PU is left"):
            station.estimate(*inputs(frame), algorithm="fragile", ailment="sleep", only_on=pid)
        assert [line["pid"] for line in ccu.events("pu-stuck")] == [pid]
