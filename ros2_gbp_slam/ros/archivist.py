"""The thread that saves, loads and resets the map. It does one at a time, so any is safe."""

import os
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from ros2_gbp_slam.dense_maps import DenseMaps, DenseSettings
from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.grid_files import write_grid
from ros2_gbp_slam.formats.map_file import check_map_output, read_map, write_map
from ros2_gbp_slam.graph.saved import SavedMap
from ros2_gbp_slam.ros.cartographer import Cartographer
from ros2_gbp_slam.ros.mapper import Mapper, Session
from ros2_gbp_slam.ros.parameters import Parameters
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.ros.worker import Job, Worker

MOST_TIME_SHARE = 0.1  # For periodic saves. A large map is saved less often.
_PATIENCE = 0.2


class Archivist(Worker):
    """Saves that nobody asked for go only to the file that this map came from or went to.

    So neither a reset nor a new `map_file_name` can make one replace another map.
    """

    def __init__(
        self,
        mapper: Mapper,
        maps: Cartographer,
        session_for: Callable[[SavedMap], Session],
        parameters: Parameters,
        problems: Problems,
        log: Callable[[str], object],
    ) -> None:
        """Raises `InputError` if `map_file_name` cannot be used."""
        super().__init__("archivist", _PATIENCE)
        self._mapper, self._maps, self._session_for = mapper, maps, session_for
        self._parameters, self._problems, self._log = parameters, problems, log
        self._file: Path | None = None
        self._saved_changes, self._saved_at, self._cost = 0, time.monotonic(), 0.0
        named = self._named()
        if parameters.live.is_localising or (named and named.exists()):
            install = self._prepare()
            self.call(lambda: self._report(install))
        elif named:
            check_map_output(named)
            self._file = named

    def save(self) -> str:
        """These four run only on this thread."""
        return self._write(self._named() or self._own_file())

    def load(self) -> str:
        install, named, own = self._prepare(), self._named(), self._file
        is_going_back = named and own and own.exists() and own.samefile(named)
        self.keep(_new_file() if is_going_back else None)
        return install()

    def reset(self) -> str:
        self.keep()
        self._replace(lambda: self._mapper.session.reset() if self._mapper.session else None, None)
        return "the map is empty"

    def keep(self, file: Path | None = None) -> None:
        """Save what would otherwise be lost."""
        try:
            if self._is_unsaved():
                self._log(self._write(file or self._own_file()))
        except InputError as error:
            raise InputError(f"{error}. With a save_period of 0 the map may go unsaved") from error

    def finish(self) -> None:
        """From another thread, before `stop`."""
        if self.is_alive and self._mapper.is_alive and self._is_unsaved():
            self._report(lambda: self.ask(self.keep))

    def _named(self) -> Path | None:
        name = self._parameters.live.map_file_name
        return Path(os.path.expanduser(name)) if name else None  # noqa: PTH111 (it can raise)

    def _own_file(self) -> Path:
        return self._file or _new_file()

    def _is_unsaved(self) -> bool:
        is_wanted = self._parameters.live.save_period > 0
        return is_wanted and self._mapper.changes != self._saved_changes

    def _take(self) -> Job | None:
        rest = max(self._parameters.live.save_period, self._cost / MOST_TIME_SHARE)
        if not self._is_unsaved() or time.monotonic() < self._saved_at + rest:
            return None
        return lambda: self._report(lambda: self._write(self._own_file()))

    def _report(self, act: Callable[[], str | None]) -> None:
        before = self._file
        try:
            if (outcome := act()) and self._file != before:
                self._log(outcome)
        except InputError as error:
            self._problems.warn("map file", str(error))

    def _write(self, file: Path) -> str:
        start = self._saved_at = time.monotonic()
        dense = self._maps.ask(self._maps.state)  # First, so that the graph has its keyframes.
        saved, changes = self._mapper.ask(self._mapper.save)
        write_map(file, saved.with_dense(dense))
        self._file, self._saved_changes = file, changes
        try:
            return self._write_grid(file)
        finally:
            self._cost = time.monotonic() - start

    def _write_grid(self, file: Path) -> str:
        if not (grid := self._maps.ask(self._maps.grid)).cells.size:
            return f"saved {file}"
        try:
            write_grid(described := file.with_name(f"{file.stem}_grid.yaml"), grid)
        except InputError as error:
            raise InputError(f"saved {file}, but not its grid: {error}") from error
        return f"saved {file} and {described.name}"

    def _prepare(self) -> Callable[[], str]:
        """All that may refuse the named file. What it returns puts it in the map's place."""
        if (file := self._named()) is None:
            raise InputError("there is no map to load: set map_file_name")
        saved, dense = read_map(file), DenseMaps(self._parameters[DenseSettings])
        try:
            if self._parameters.live.is_localising and not saved.has_images:
                raise InputError("only a map that was made from images serves for localization")
            if saved.dense:
                dense.restore(saved.dense)
            if not self._mapper.choose(session := self._session_for(saved)):
                raise InputError("it was made from another kind of input than the node now has")
        except InputError as error:
            raise InputError(f"cannot load {file}: {error}") from error

        def install() -> str:
            self._replace(lambda: session.load(saved, dense), file)
            return f"loaded {file}: {len(saved.tables['keyframes']):,} keyframes"

        return install

    def _replace(self, change: Job, file: Path | None) -> None:
        def replace() -> int:
            change()
            if self._mapper.session:
                self._mapper.share()
            return self._mapper.changes

        self._saved_changes, self._file = self._mapper.ask(replace), file


def _new_file() -> Path:
    home = Path(os.environ.get("ROS_HOME") or "~/.ros").expanduser()
    return home / "ros2_gbp_slam" / f"{datetime.now():%Y-%m-%d-%H-%M-%S-%f}.gbp"
