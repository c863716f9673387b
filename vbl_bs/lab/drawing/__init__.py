"""A finished study as a plot, tables and a page."""
