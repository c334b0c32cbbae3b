import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ros2_gbp_slam.formats import bundle
from ros2_gbp_slam.formats.atomic import atomic_file

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "arguments", [["--help"], ["ba", "missing", "-o", "out"], ["run", "missing", "-o", "out"]]
)
def test_help_and_early_errors_import_nothing_slow(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "ros2_gbp_slam", *arguments]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == ("missing" in arguments)
    assert "typer" in imported
    assert not imported & {"numba", "matplotlib", "rclpy", "scipy"}


def test_no_arguments_lists_the_commands(gbp_slam):
    status, out, _ = gbp_slam()
    assert status == 0
    assert all(name in out for name in ("demo", "run", "convert", "play", "ba", "compile"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fly", "No such command"),
        ("ba problem.txt", "--output"),
        ("ba problem.txt -o out --repeat 0", "--repeat"),
        ("ba problem.txt -o out --stop-error nan", "--stop-error"),
        ("ba problem.txt -o out", "cannot read problem.txt: No such file"),
        ("run nowhere -o out", "nowhere does not exist"),
        ("run . -o out --set speed=11", "no setting 'speed'"),
        ("run . -o out --set iterations=many", "iterations must be of type int"),
        ("run . -o out --set iterations:=0", "outside its range"),
        ("convert . bag", "is no bag"),
        ("play bag --rate 0", "--rate"),
        ("demo -o .", "it is a folder"),
    ],
)
def test_mistakes_take_one_line_and_write_nothing(gbp_slam, tmp_path, arguments, cause):
    assert cause in gbp_slam(*arguments.split()).error
    assert not list(tmp_path.iterdir())


def test_a_file_name_stays_text(gbp_slam):
    assert r"[/red] \x1b[2J" in gbp_slam("ba", "[/red]\n\x1b[2J", "-o", "out").error


@pytest.mark.parametrize("arguments", [["demo", "--ros"], ["play", "."]])
def test_missing_ros_is_named(arguments, tmp_path):
    hide = "import sys; sys.modules['rclpy'] = None"
    script = f"{hide}; from ros2_gbp_slam.cli.main import main; sys.exit(main())"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", script, *arguments]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "rclpy is missing" in line


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_removes_what_was_being_written(gbp_slam, monkeypatch, tmp_path, stop):
    def stopped_while_writing(_):
        with atomic_file(Path("out")) as staged:
            staged.write_text("half")
            signal.raise_signal(stop)

    monkeypatch.setattr(bundle, "read_bundle", stopped_while_writing)
    outcome = gbp_slam("ba", "problem.txt", "-o", "out")
    assert "interrupted" in outcome.error
    assert outcome.status == 130
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("aftermath", [lambda: 1 / 0, lambda: time.sleep(0.01)])
def test_ctrl_c_inside_a_callback_from_c_is_not_lost(gbp_slam, monkeypatch, aftermath):
    finished = []

    def compiling(_):
        ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()
        for _ in range(1000):
            aftermath()
        finished.append(True)

    monkeypatch.setattr(bundle, "read_bundle", compiling)
    assert "interrupted" in gbp_slam("ba", "problem.txt", "-o", "out").error
    assert not finished


def test_a_bug_takes_one_line_unless_its_traceback_is_asked_for(gbp_slam, monkeypatch):
    monkeypatch.setattr(bundle, "read_bundle", lambda _: 1 / 0)
    monkeypatch.delenv("GBP_SLAM_TRACEBACK", raising=False)
    assert "ZeroDivisionError" in gbp_slam("ba", "problem.txt", "-o", "out").error
    monkeypatch.setenv("GBP_SLAM_TRACEBACK", "1")
    with pytest.raises(ZeroDivisionError):
        gbp_slam("ba", "problem.txt", "-o", "out")
