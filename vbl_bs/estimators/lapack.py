"""LAPACK's routines, with the one place that reads their status."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import get_lapack_funcs


@cache
def routine(name: str, dtype: DTypeLike) -> Callable[..., Any]:
    """The routine for ``dtype``. It returns its last result, or raises ``LinAlgError``."""
    call = get_lapack_funcs(name, dtype=dtype)

    def checked(*arguments: Any, **options: Any) -> Any:
        *_, result, status = call(*arguments, **options)
        if status:
            raise np.linalg.LinAlgError(f"LAPACK's {name} failed with status {status}")
        return result

    return checked
