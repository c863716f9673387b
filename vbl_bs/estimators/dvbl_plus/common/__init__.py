"""What every prior builds on: the samples, the rule for stopping, and one kind of result."""
