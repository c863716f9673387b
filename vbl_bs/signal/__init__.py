"""The signal model: array bases, pilots, channels, the quantizer and metrics."""
