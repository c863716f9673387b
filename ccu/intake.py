"""Check a submitted job against its data, and quantize it."""

import numpy as np

from vbl_bs.estimators.payloads import unpack
from vbl_bs.estimators.sensing import Sensing
from vbl_bs.rounds import observations
from vbl_bs.wire.messages import Submit


def observations_of(submit: Submit, parts: dict[bytes, bytes]) -> list[bytes]:
    """The payload for each cluster of each frame. Raises if the job's parts disagree."""
    job, inputs = submit.job, submit.inputs
    Y, noise_var = unpack(submit.samples)
    users = sorted(user for members in job.clusters for user in members)
    clusters = len(job.clusters)
    subbands, _, slots = job.shape
    own, bands, sent, _ = Sensing.from_payload(parts[inputs.pilots[0]]).Phi.shape
    checks = {
        "clusters": users == list(range(len(users))),
        "samples": Y.shape == (job.frames, len(users), *job.shape)
        and Y.dtype == (float if job.is_real else complex)
        and not np.isinf(Y).any(),
        "noise": noise_var.shape == Y.shape[:2]
        and noise_var.dtype == float
        and (noise_var >= 0).all(),
        "pilots": own in (1, len(users)) and bands in (1, subbands) and sent == slots,
        "priors": len(inputs.priors) == job.frames * clusters,
        "history": len(inputs.pilots) == 1 + len(job.history)
        and list(map(len, inputs.history)) == [clusters] * len(job.history),
        "states": list(map(len, inputs.states)) == [len(c) for c in job.clusters if job.track],
        "graph": job.graph is None
        or (len(job.graph) == clusters and all(j < clusters for row in job.graph for j in row)),
    }
    for part, fits in checks.items():
        if not fits:
            raise ValueError(f"the job does not fit its {part}")
    return observations.encode(job, Y, noise_var)
