"""Datasets, from users' files to batches on a device.

    files -> Question records and region features -> one HDF5 store -> Dataset -> Batch

`importing` and `builtin` make records. `vocabulary` turns them into arrays, `store` writes those
and `dataset` reads them back. Only `batch`, `info` and `loading` need torch.
"""
