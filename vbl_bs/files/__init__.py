"""What lies on disk: configs, observations, channels and results."""
