"""What dvbl-plus carries from frame to frame, and what it does with that."""
