"""Whether there is a GPU. Modules that import `numba.cuda` are loaded only after this check."""

from importlib.util import find_spec

from ros2_gbp_slam.errors import InputError

DEVICES = "cpu", "cuda"


def check_device(device: str) -> None:
    if device not in DEVICES:
        raise InputError(f"device must be one of {', '.join(DEVICES)}, not {device!r}")
    if device == "cpu":
        return
    if not find_spec("numba_cuda"):
        raise InputError("the device cuda needs numba-cuda: see docs/gpu.md for the install")
    from numba import cuda

    if not cuda.is_available():
        raise InputError("the device cuda needs an NVIDIA GPU and its driver, and none was found")
