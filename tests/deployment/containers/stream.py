"""A client that runs in a container. It streams the same frames again and again, until stopped.

The first pass has no fault. For each later one it prints a JSON line that compares the two.
"""

import json
import sys

import numpy as np

import vbl_bs

CELL = {"antennas": 32, "pilots": 12, "users": 6, "clusters": 6, "fresh_pilots": True}
WALKING = {"channel": "multipath", "speed_kmh": 3}

frames = list(vbl_bs.Scenario(**CELL, **WALKING).frames(6, seed=0))
settings = {"track": sys.argv[1] == "tracked"}

with vbl_bs.BaseStation(connect="ccu", keys="/keys", patience=180) as station:
    fault_free = None
    while True:
        estimates = list(station.stream(frames, **settings))
        H_hat = np.array([estimate.H_hat for estimate in estimates])
        if fault_free is None:
            fault_free = H_hat
        apart = np.sum(abs(H_hat - fault_free) ** 2, axis=-1) / np.sum(
            abs(fault_free) ** 2, axis=-1
        )
        line = {
            "event": "pass",
            "lost_frames": len(frames) - sum(bool(each.estimated.all()) for each in estimates),
            "apart": float(apart.max()),
            "kinds": [event["kind"] for each in estimates for event in each.events],
            "pus": len({pu.pu for each in estimates for pu in each.pus}),
        }
        print(json.dumps(line), flush=True)
