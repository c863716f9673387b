"""A plug-in that is a plain function, ``f(R, Q, noise_var) -> H_hat``, as a node."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, ClassVar

import numpy as np
from msgspec import defstruct
from msgspec.structs import asdict

from vbl_bs.errors import InputError
from vbl_bs.estimators.node import Node, Options, Outcome, Step
from vbl_bs.signal.algebra import Array, hermitian
from vbl_bs.signal.arrays import Basis, to_angles

_PRIORS = ("covariances", "subband_covariances", "uplink")


class FunctionNode(Node):
    """It undoes eq. 4 and the scaling, so that the function sees the frame as its user gave it."""

    centralized = True
    function: ClassVar[Callable[..., Any]]
    keywords: ClassVar[list[str]]
    needs: ClassVar[list[str]]  # the priors whose parameters have no default

    def step(self) -> Step:
        problem, sensing = self.problem, self.problem.sensing
        basis, order = Basis(sensing.grid), np.concatenate(problem.job.clusters)
        given = np.argsort(order)
        scale = np.where(problem.live, problem.scale, 1)
        R = to_angles(problem.Y * scale[:, None, None, None])[given]
        sent = sensing.of_users(given)
        Q = basis.pilots(sent.Phi * sent.gain[:, None, None, None])
        if R.shape[1] == 1:
            R, Q = R[:, 0], Q[:, 0]
        while Q.ndim > 2 and len(Q) == 1:
            Q = Q[0]
        H_hat = self._call(R, Q, (problem.noise * scale**2)[given], self._priors(basis, given))
        X = basis.from_channel(H_hat[order].reshape(*problem.Y.shape[:-1], -1))
        self.X = X * (sensing.gain / scale)[:, None, None, None]
        return Step(np.ones(len(problem.sizes), bool))

    def result(self) -> Outcome:
        return Outcome(self.X)

    def _priors(self, basis: Basis, given: Array) -> dict[str, Array]:
        """Those that the caller gave and the function has a parameter for, at the antennas."""
        problem, priors = self.problem, {}

        def as_given(covariances: Array) -> Array:
            return np.asarray(covariances[0] if len(covariances) == 1 else covariances[given])

        if problem.covariances is not None:
            A = basis.analyse(np.eye(problem.sensing.rows))
            priors["covariances"] = A @ as_given(problem.covariances) @ hermitian(A)
        if problem.subband_covariances is not None:
            priors["subband_covariances"] = as_given(problem.subband_covariances)
        if problem.uplink is not None:
            uplink = basis.to_channel(problem.uplink[given])
            priors["uplink"] = uplink[:, 0] if uplink.shape[1] == 1 else uplink
        if lacking := [name for name in self.needs if name not in priors]:
            raise InputError(
                f"{problem.job.algorithm} needs {lacking[0]}: give that, or give its parameter a "
                "default"
            )
        return priors

    def _call(self, R: Array, Q: Array, noise_var: Array, priors: dict[str, Array]) -> Array:
        options = {
            key: value for key, value in asdict(self.options).items() if key in self.keywords
        }
        H_hat = np.asarray(type(self).function(R, Q, noise_var, **priors, **options))
        if H_hat.shape != (shape := (*R.shape[:-1], Q.shape[-2])):
            raise InputError(
                f"{self.problem.job.algorithm} returned shape {H_hat.shape} for an R of shape "
                f"{R.shape}: return H_hat, of shape {shape}"
            )
        return H_hat.astype(np.result_type(H_hat, R))


@cache
def node_of(function: Callable[..., Any]) -> type[Node]:
    """The node class of a function. Its further parameters with defaults become options."""
    signature = inspect.signature(function)
    further = list(signature.parameters.values())[3:]
    priors = [p for p in further if p.name in _PRIORS]
    try:
        signature.bind("R", "Q", "noise_var", **{p.name: None for p in priors})
    except TypeError:
        raise InputError(
            f"a plug-in function takes {signature}: make that (R, Q, noise_var), with a default "
            "for any further parameter"
        ) from None
    defaults = {p.name: p.default for p in further if isinstance(p.default, int | float | str)}
    fields = [(name, type(default), default) for name, default in defaults.items()]
    members = {
        "function": staticmethod(function),
        "keywords": list(defaults),
        "uses": tuple(p.name for p in priors),
        "needs": [p.name for p in priors if p.default is p.empty],
        "Options": defstruct("Options", fields, bases=(Options,), frozen=True, kw_only=True),
        "__module__": function.__module__,
        "__doc__": function.__doc__,
    }
    return type("FunctionNode", (FunctionNode,), members)
