"""dvbl-plus, the default estimator. Start at ``node.py``, with docs/dvbl-plus.md beside it."""

from vbl_bs.estimators.dvbl_plus.node import DvblPlus

__all__ = ["DvblPlus"]
