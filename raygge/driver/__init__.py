"""Runs any `Experiment`: a scheduler decides, an executor trains, and callbacks look on."""
