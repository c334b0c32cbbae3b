import os
import subprocess
import sys

from ros2_gbp_slam import simulate_bundle, write_bundle


def test_asking_for_a_gpu_that_is_not_there_takes_one_line(tmp_path):
    write_bundle(tmp_path / "in", simulate_bundle(keyframes=3, landmarks=30)[0])
    command = (
        "-m",
        "ros2_gbp_slam",
        "ba",
        tmp_path / "in",
        "-o",
        tmp_path / "out",
        "--device",
        "cuda",
    )
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, *command], env=hidden, capture_output=True, text=True)
    assert done.returncode == 1 and not (tmp_path / "out").exists()
    assert len(done.stderr.splitlines()) == 1 and "the device cuda needs" in done.stderr
