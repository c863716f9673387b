"""Estimators from the literature, for comparison. docs/algorithms.md describes each."""
