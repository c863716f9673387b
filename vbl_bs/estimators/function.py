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
from vbl_bs.signal.algebra import Array
from vbl_bs.signal.arrays import Basis, to_angles


class FunctionNode(Node):
    """It undoes eq. 4 and the scaling, so that the function sees the frame as its user gave it."""

    centralized = True
    function: ClassVar[Callable[..., Any]]
    keywords: ClassVar[list[str]]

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
        H_hat = self._call(R, Q, (problem.noise * scale**2)[given])
        X = basis.from_channel(H_hat[order].reshape(*problem.Y.shape[:-1], -1))
        self.X = X * (sensing.gain / scale)[:, None, None, None]
        return Step(np.ones(len(problem.sizes), bool))

    def result(self) -> Outcome:
        return Outcome(self.X)

    def _call(self, R: Array, Q: Array, noise_var: Array) -> Array:
        options = {
            key: value for key, value in asdict(self.options).items() if key in self.keywords
        }
        H_hat = np.asarray(type(self).function(R, Q, noise_var, **options))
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
    try:
        signature.bind("R", "Q", "noise_var")
    except TypeError:
        raise InputError(
            f"a plug-in function takes {signature}: make that (R, Q, noise_var), with a default "
            "for any further parameter"
        ) from None
    further = list(signature.parameters.values())[3:]
    defaults = {p.name: p.default for p in further if isinstance(p.default, int | float | str)}
    fields = [(name, type(default), default) for name, default in defaults.items()]
    members = {
        "function": staticmethod(function),
        "keywords": list(defaults),
        "Options": defstruct("Options", fields, bases=(Options,), frozen=True, kw_only=True),
        "__module__": function.__module__,
        "__doc__": function.__doc__,
    }
    return type("FunctionNode", (FunctionNode,), members)
