"""Sweeps and ablations of debiasing methods for visual question answering.

The public names are in `raygge.api` and `raygge.testing`; every other module is internal.
Importing this package loads none of torch, Ray and MLflow.
"""

__version__ = "0.2.0"
