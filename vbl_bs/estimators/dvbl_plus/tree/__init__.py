"""The prior of channels that are sparse on the DFT grid."""
