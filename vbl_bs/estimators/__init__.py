"""Estimators, as nodes that take rounds and know nothing about processes."""
