"""The prior of physical channels: a Gaussian field over time, frequency and the array."""
