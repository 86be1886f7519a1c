"""What to run. Each command checks its request and builds an `Experiment`, and starts nothing."""
