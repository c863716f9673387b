"""What a real radio adds to a sample: its ports, its soundings, and uneven noise."""
