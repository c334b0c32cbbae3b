"""People who walk through a camera's view."""

import numpy as np

from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.simulation.panels import Finish, Panels, box, moved, standing
from ros2_gbp_slam.simulation.stages import Stage

_REACH, _SPEED, _AHEAD = 1.2, 0.8, 1.5  # m to each side, m/s, m


class Walker:
    """Paces to and fro, and at the time `crossing` passes right in front of the camera."""

    def __init__(self, random: np.random.Generator, stage: Stage, crossing: float) -> None:
        camera = stage.poses(np.array(crossing))
        x, y, _ = se3.rotation_matrix(camera)[:, 2]
        self._crossing = crossing
        self._world_T_beat = se3.compose(
            standing(camera[:2], np.arctan2(y, x)), standing([_AHEAD, 0], 0)
        )
        red, green, blue = random.uniform(70, 200, 3)
        shirt = Finish(
            (red, green, blue), 0.3, 0.3, 0.3
        )  # Bolder than the walls, to tempt a tracker.
        self._body = np.concatenate(
            [
                box(random, [0, 0, 0], [0.35, 0.25, 0.85], Finish((70, 85, 130), 0.3, 0.25)),
                box(random, [0, 0, 0.85], [0.5, 0.45, 0.65], shirt),
                box(random, [0, 0, 1.5], [0.18, 0.2, 0.25], Finish((200, 160, 130), 0.2, 0.1)),
            ]
        )

    def at(self, seconds: float) -> Panels:
        aside = _REACH * np.sin(_SPEED / _REACH * (seconds - self._crossing))
        return moved(se3.compose(self._world_T_beat, standing([0, aside], 0)), self._body)
