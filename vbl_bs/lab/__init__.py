"""Monte-Carlo sweeps, figures and the report."""
