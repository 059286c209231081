"""The heavy packages that only some features need, and how to install each."""

import importlib.util

from mpistream._base.errors import UsageError

# For each extra of pyproject.toml: the modules that prove it is installed, and its packages.
EXTRAS = {
    "plot": (("matplotlib", "PIL"), "matplotlib pillow"),
    "tune": (("sklearn", "chardet"), "scikit-learn chardet"),
    "torch": (("torch",), "torch"),
    "cuda12": (("cupy",), "cupy-cuda12x nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12"),
    "cuda13": (("cupy",), "cupy-cuda13x 'nvidia-cuda-nvrtc==13.*' 'nvidia-cuda-runtime==13.*'"),
    "rocm": (("cupy",), "cupy-rocm-7-0"),
}


def require(extra: str, purpose: str, error: type[Exception] = UsageError) -> None:
    """Raises if the extra is missing. It imports nothing, so it can come before a long run."""
    modules, packages = EXTRAS[extra]
    if any(importlib.util.find_spec(module) is None for module in modules):
        # The command names the packages themselves, since mpistream is on no package index.
        raise error(f"{purpose} needs the extra mpistream[{extra}]: pip install {packages}")
