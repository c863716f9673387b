"""The two drivers: ``estimate`` in this process, and ``BaseStation`` on CCU and PU processes."""
