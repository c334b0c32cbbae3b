import pytest

from ros2_gbp_slam import VisualSlam, write_map
from ros2_gbp_slam.simulation.filming import film
from ros2_gbp_slam.simulation.stages import room


@pytest.fixture(scope="session")
def laps():
    """Two laps of a room, of 120 frames each."""
    return film(room(laps=2), size=(320, 240), rate=10)


@pytest.fixture(scope="session")
def half_mapped(laps, tmp_path_factory):
    """A map of the first half lap. No test may change it."""
    slam, path = VisualSlam(laps.rig), tmp_path_factory.mktemp("maps") / "map.gbp"
    for frame in laps.frames[:60]:
        slam.track(frame)
    slam.finish()
    write_map(path, slam.save())
    slam.close()
    return path
