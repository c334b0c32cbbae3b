"""All that the node might map from, until one kind of input has come and is the one."""

from rclpy.node import Node

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.aiding import RobotSettings
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.graph.saved import SavedMap
from ros2_gbp_slam.ros.camera_inputs import CameraInputs
from ros2_gbp_slam.ros.camera_session import CameraSession
from ros2_gbp_slam.ros.camera_topics import IMAGE_TOPICS
from ros2_gbp_slam.ros.cartographer import Cartographer
from ros2_gbp_slam.ros.hints import listen_for_hints
from ros2_gbp_slam.ros.keyframe_inputs import KeyframeInputs
from ros2_gbp_slam.ros.keyframe_session import KeyframeSession
from ros2_gbp_slam.ros.mapper import Mapper, Session
from ros2_gbp_slam.ros.parameters import Parameters
from ros2_gbp_slam.ros.pose_outputs import PoseOutputs
from ros2_gbp_slam.ros.problems import Problems
from ros2_gbp_slam.ros.robot_inputs import RobotInputs
from ros2_gbp_slam.ros.settings import NodeSettings
from ros2_gbp_slam.ros.subscriptions import Input

MOST_SKEW = 1.0  # Seconds between an image's stamp and the node's clock.
SKEWS_IN_A_ROW = 3  # A bag that loops or seeks puts the two apart for a moment.


class Inputs:
    """Only the executor's thread may call it."""

    def __init__(
        self,
        node: Node,
        parameters: Parameters,
        problems: Problems,
        mapper: Mapper,
        poses: PoseOutputs,
        maps: Cartographer,
    ) -> None:
        self._node, self._problems, self._mapper = node, problems, mapper
        self._skews = 0
        chosen, frames = parameters[NodeSettings].input, parameters[RobotSettings]
        self._sources: list[CameraInputs | KeyframeInputs] = []
        self._robot: RobotInputs | None = None
        self.camera: CameraSession | None = None
        self._keyframes: KeyframeSession | None = None
        self._hints: list[Input] = []
        if kinds := [kind for kind in IMAGE_TOPICS if chosen in (kind, "auto")]:
            self._robot = RobotInputs(node, frames, problems, poses.transforms)
            self.camera = CameraSession(parameters, problems, self._robot, poses, maps)
            self._hints = [listen_for_hints(node, frames.map_frame, problems, self.camera.hint)]
            self._sources += [
                CameraInputs(node, kind, mapper, self.camera, parameters, problems)
                for kind in kinds
            ]
        if chosen in ("keyframes", "auto"):
            session = self._keyframes = KeyframeSession(parameters, problems, poses, maps)
            self._sources.append(KeyframeInputs(node, mapper, session, problems, frames.odom_frame))

    @property
    def is_camera_offered(self) -> bool:
        return any(isinstance(each, CameraInputs) and each.is_offered for each in self._sources)

    def session_for(self, saved: SavedMap) -> Session:
        """The one that can continue it. Any thread may ask."""
        if session := self.camera if saved.has_images else self._keyframes:
            return session
        made_from = "images" if saved.has_images else "keyframes"
        raise InputError(f"it was made from {made_from}, and the node's input is another")

    def set_open(self, is_open: bool) -> None:
        """What comes while they are not open is dropped."""
        for source in self._sources:
            source.is_open = is_open

    def attend(self, now: int) -> None:
        """Called ten times a second."""
        chosen = next((source for source in self._sources if source.is_chosen), None)
        if chosen and len(self._sources) > 1:
            self._keep_only(chosen)
        if self._robot:
            self._robot.attend()
        for topic in self._hints:
            topic.match()
        for source in self._sources:
            source.attend()
            if isinstance(source, CameraInputs) and source.latest_stamp is not None:
                self._check_clock(source.latest_stamp, now)
                source.latest_stamp = None

    def awaited(self) -> str:
        """The topics that must speak before anything can go on."""
        begun = [each for each in self._sources if any(t.received for t in each.topics)]
        return " or ".join(
            names
            for source in begun or self._sources
            if (names := " and ".join(topic.name for topic in source.awaited()))
        )

    def counts(self) -> dict[str, float]:
        counts: dict[str, float] = {
            f"received_{topic.topic.strip('/')}": topic.received for topic in self._topics()
        }
        for source in self._sources:
            counts |= source.counts()
        return counts

    def _topics(self) -> list[Input]:
        sources = [*self._sources, self._robot] if self._robot else self._sources
        return [topic for source in sources for topic in source.topics] + self._hints

    def _keep_only(self, chosen: CameraInputs | KeyframeInputs) -> None:
        before, self._sources = self._topics(), [chosen]
        if isinstance(chosen, KeyframeInputs):
            self._robot, self.camera, self._hints = None, None, []
        for topic in set(before) - set(self._topics()):
            topic.close()

    def _check_clock(self, stamp: int, now: int) -> None:
        skew = (stamp - now) / SECOND
        self._skews = self._skews + 1 if abs(skew) > MOST_SKEW else 0
        if self._skews >= SKEWS_IN_A_ROW:
            simulated = self._node.get_parameter("use_sim_time").value
            self._problems.warn(
                "clock",
                f"images are stamped {abs(skew):,.1f} s {'after' if skew > 0 else 'before'} the "
                f"node's time, and use_sim_time is {str(simulated).lower()}: it must be true "
                "for a bag or a simulator, which must publish /clock",
            )
