"""The private cluster's workers import this first, for its effect on their process."""

import gc

# Searching torch's lasting objects for cycles would take a fifth of the time that imports take.
gc.set_threshold(50_000)
