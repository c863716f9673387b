"""dvbl-plus, the default estimator. Start at ``node.py``, with docs/dvbl-plus.md beside it."""
