"""Pure functions that turn what an earlier release stored into the newest format."""
