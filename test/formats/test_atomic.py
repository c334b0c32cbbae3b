import os
import threading
from pathlib import Path

import pytest

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.atomic import atomic_file, atomic_folder, check_output, write_text


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "map.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_file(path) as staged:
        staged.write_text("half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_replacing_keeps_the_mode_and_writes_through_a_link(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    write_text(link, "new")
    assert link.is_symlink()
    assert target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o640


def test_missing_folders_are_made_by_the_write_and_not_by_the_check(tmp_path):
    path = tmp_path / "a" / "b" / "c.txt"
    check_output(path)
    assert not list(tmp_path.iterdir())
    write_text(path, "text")
    assert path.read_text() == "text"


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    write_text(pipe, "text")
    reader.join(10)
    assert received == ["text"]
    assert pipe.is_fifo()


def test_outputs_that_cannot_or_must_not_be_written(tmp_path):
    source, alias = tmp_path / "input", tmp_path / "alias"
    source.write_text("data")
    alias.symlink_to(source)
    causes = {tmp_path: "is a folder", alias: "also an input", source / "x": "Not a directory"}
    for path, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            check_output(path, [source])


def test_a_folder_takes_the_place_of_an_empty_one_only(tmp_path):
    folder = tmp_path / "bag"
    folder.mkdir()
    with atomic_folder(folder) as staged:
        staged.mkdir()
        (staged / "part").write_text("data")
    with pytest.raises(InputError, match="already exists"), atomic_folder(folder):
        pass
    assert (folder / "part").read_text() == "data"


def test_a_full_device_is_an_input_error():
    with pytest.raises(InputError, match="cannot write /dev/full: No space"):
        write_text(Path("/dev/full"), "text")
