"""Lets runs that hold Ray's logical GPUs train on the CPU, which raygge itself refuses to do."""

import os

# Python runs this in each process at its start, long before raygge is imported there, if ever.
_SITECUSTOMIZE = """
import importlib.machinery, os, pathlib, sys


class Finder:
    def find_spec(self, name, path, target=None):
        if name != "raygge.cluster.gpus":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_patch(module):
            load(module)
            device, problem = module.training_device, module.gpu_problem
            switch, own = pathlib.Path(os.environ["PRETEND_GPUS"]), "CUDA_VISIBLE_DEVICES"
            works = lambda: switch.exists() and switch.read_text() != (os.environ.get(own) or None)
            module.training_device = lambda gpus: device(0 if works() else gpus)
            module.gpu_problem = lambda: None if works() else problem()

        spec.loader.exec_module = load_and_patch
        return spec


sys.meta_path.insert(0, Finder())
"""


def pretend_gpus(folder, patch):
    """Return a file. While it exists, GPUs seem to work in every process started from now on.

    The one whose id is written in it does not.
    """
    (site := folder / "site").mkdir()
    (site / "sitecustomize.py").write_text(_SITECUSTOMIZE)
    patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    patch.setenv("CUDA_VISIBLE_DEVICES", "90,91")  # Ray wants ids, and no card has these.
    patch.setenv("PRETEND_GPUS", str(switch := folder / "gpus-work"))
    return switch
