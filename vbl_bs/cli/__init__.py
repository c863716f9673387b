"""The ``vbl-bs`` command."""
