from typing import NamedTuple

import pytest

from ros2_gbp_slam.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def error(self):
        """The message of a command that failed as every command must."""
        assert self.status != 0
        assert self.out == ""
        (line,) = [line for line in self.err.splitlines() if "compiling" not in line]
        assert line.startswith("gbp-slam: error: ")
        return line


@pytest.fixture
def gbp_slam(capsys, monkeypatch, tmp_path):
    """Run the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        return Outcome(main(list(map(str, arguments))), *capsys.readouterr())

    return run
