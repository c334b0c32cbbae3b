"""Events as standard ROS messages. Duck-typed, so that rclpy and rosbags share one codec."""

import array
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.cloud import Make, make_cloud, read_columns
from ros2_gbp_slam.formats.trajectory import SECOND
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.matrices import Floats
from ros2_gbp_slam.graph.events import Event, Keyframe, Loop, Observations

_OPTIONAL_FIELDS = ("depth", "right_u", "sigma")
_LANDMARK_FIELDS = ("id", "u", "v", *_OPTIONAL_FIELDS, "x", "y", "z")


def decode_stamp(header: Any) -> int:
    """A header's stamp in nanoseconds."""
    return int(header.stamp.sec) * SECOND + int(header.stamp.nanosec)


def decode_pose(pose: Any) -> Floats:
    """A `geometry_msgs/Pose` as x y z qx qy qz qw."""
    p, q = pose.position, pose.orientation
    return np.array([p.x, p.y, p.z, q.x, q.y, q.z, q.w], np.float64)


def _decode_camera(info: Any) -> Camera:
    fx, _, cx, shift, _, fy, cy = map(float, info.p[:7])
    if fx == 0:
        raise InputError("P[0] is 0: the projection matrix P must hold the rectified intrinsics")
    return Camera(fx, fy, cx, cy, baseline=0.0 - shift / fx)


def _decode_keyframe(odometry: Any) -> Keyframe:
    covariance = np.array(odometry.pose.covariance, np.float64).reshape(6, 6)
    given = covariance.any() and covariance[0, 0] != -1  # ROS's two ways to say "unknown".
    pose = decode_pose(odometry.pose.pose)
    return Keyframe(decode_stamp(odometry.header), pose, covariance if given else None)


def _decode_loop(odometry: Any) -> Loop:
    return Loop(
        _named_stamp("header.frame_id", odometry.header.frame_id),
        _named_stamp("child_frame_id", odometry.child_frame_id),
        decode_pose(odometry.pose.pose),
        np.array(odometry.pose.covariance, np.float64).reshape(6, 6),
    )


def _named_stamp(field: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text.strip()):
        raise InputError(f"{field} must be a keyframe's stamp in nanoseconds, not {text[:40]!r}")
    return int(text)


def _decode_observations(cloud: Any) -> Observations:
    stamp, columns = decode_stamp(cloud.header), read_columns(cloud, _LANDMARK_FIELDS)
    if cloud.width * cloud.height == 0:
        return Observations(stamp, np.empty(0, np.int64), np.empty((0, 2)))

    def stack(*names: str) -> NDArray[Any]:
        if missing := [name for name in names if name not in columns]:
            present = ", ".join(repr(field.name[:20]) for field in cloud.fields[:12]) or "none"
            raise InputError(f"the field '{missing[0]}' is missing (the cloud has {present})")
        return np.column_stack([columns[name] for name in names])

    ids = stack("id").ravel()
    if ids.dtype.kind == "f":
        raise InputError(f"the field 'id' must be an integer such as uint32, not {ids.dtype}")
    points = stack("x", "y", "z") if columns.keys() & {"x", "y", "z"} else None
    optional = {name: columns.get(name) for name in _OPTIONAL_FIELDS}
    return Observations(stamp, ids, stack("u", "v"), points=points, **optional)


class Topic(NamedTuple):
    """One of the node's inputs."""

    name: str
    type_name: str
    decode: Callable[[Any], Event]


TOPICS: dict[type[Event], Topic] = {
    Camera: Topic("camera_info", "sensor_msgs/msg/CameraInfo", _decode_camera),
    Keyframe: Topic("keyframe", "nav_msgs/msg/Odometry", _decode_keyframe),
    Observations: Topic("landmarks", "sensor_msgs/msg/PointCloud2", _decode_observations),
    Loop: Topic("loop", "nav_msgs/msg/Odometry", _decode_loop),
}


@dataclass(frozen=True)
class Encoder:
    """Builds messages with `make`, giving every field, as rosbags requires."""

    make: Make
    odom_frame: str = "odom"
    camera_frame: str = "camera_optical"

    def event(self, event: Event, stamp: int = 0) -> Any:
        """The message for `TOPICS[type(event)]`. `stamp` is for a camera, which has none."""
        if isinstance(event, Camera):
            return self._camera_info(event, stamp)
        if isinstance(event, Observations):
            return self._landmarks(event)
        if isinstance(event, Keyframe):
            header = self.header(event.stamp, self.odom_frame)
            return self._odometry(header, self.camera_frame, event.pose, event.step_covariance)
        header = self.header(max(event.from_stamp, event.to_stamp), str(event.from_stamp))
        return self._odometry(header, str(event.to_stamp), event.pose, event.covariance)

    def time(self, stamp: int) -> Any:
        """A `builtin_interfaces/Time` from nanoseconds."""
        sec, nanosec = divmod(int(stamp), SECOND)
        if sec >= 2**31:
            raise InputError(f"the stamp {stamp} ns does not fit a ROS message")
        return self.make("builtin_interfaces/msg/Time", sec=sec, nanosec=nanosec)

    def header(self, stamp: int, frame: str) -> Any:
        """A `std_msgs/Header`."""
        return self.make("std_msgs/msg/Header", stamp=self.time(stamp), frame_id=frame)

    def geometry(self, name: str, values: Any) -> Any:
        """A Point, Vector3 or Quaternion. rclpy silently corrupts anything but Python floats."""
        fields = dict(zip("xyzw", map(float, values), strict=False))
        return self.make(f"geometry_msgs/msg/{name}", **fields)

    def pose(self, pose: Floats) -> Any:
        """A `geometry_msgs/Pose`."""
        position, turn = self.geometry("Point", pose[:3]), self.geometry("Quaternion", pose[3:])
        return self.make("geometry_msgs/msg/Pose", position=position, orientation=turn)

    def pose_stamped(self, stamp: int, frame: str, pose: Floats) -> Any:
        """A `geometry_msgs/PoseStamped`."""
        header = self.header(stamp, frame)
        return self.make("geometry_msgs/msg/PoseStamped", header=header, pose=self.pose(pose))

    def pose_with_covariance(self, pose: Floats, covariance: Floats | None) -> Any:
        """A `geometry_msgs/PoseWithCovariance`; zeros stand for no covariance."""
        flat = np.zeros(36) if covariance is None else covariance.astype(np.float64).ravel()
        name = "geometry_msgs/msg/PoseWithCovariance"
        return self.make(name, pose=self.pose(pose), covariance=flat)

    def _odometry(
        self,
        header: Any,
        child: str,
        pose: Floats,
        covariance: Floats | None,
    ) -> Any:
        linear, angular = (self.geometry("Vector3", (0, 0, 0)) for _ in range(2))
        twist = self.make("geometry_msgs/msg/Twist", linear=linear, angular=angular)
        return self.make(
            "nav_msgs/msg/Odometry",
            header=header,
            child_frame_id=child,
            pose=self.pose_with_covariance(pose, covariance),
            twist=self.make(
                "geometry_msgs/msg/TwistWithCovariance", twist=twist, covariance=np.zeros(36)
            ),
        )

    def _landmarks(self, seen: Observations) -> Any:
        columns: dict[str, Any] = {"id": seen.ids.astype(np.uint32)}
        columns.update(zip("uv", seen.pixels.T, strict=True))
        columns.update((name, getattr(seen, name)) for name in _OPTIONAL_FIELDS)
        if seen.points is not None:
            columns.update(zip("xyz", seen.points.T, strict=True))
        given = {name: column for name, column in columns.items() if column is not None}
        return make_cloud(self.make, self.header(seen.stamp, self.camera_frame), given)

    def _camera_info(self, camera: Camera, stamp: int) -> Any:
        k = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]], np.float64)
        whole = {"x_offset": 0, "y_offset": 0, "height": 0, "width": 0, "do_rectify": False}
        return self.make(
            "sensor_msgs/msg/CameraInfo",
            header=self.header(stamp, self.camera_frame),
            height=0,
            width=0,
            distortion_model="plumb_bob",
            d=array.array("d", [0.0] * 5),
            k=k.ravel(),
            r=np.eye(3).ravel(),
            p=np.column_stack([k, [-camera.fx * camera.baseline, 0, 0]]).ravel(),
            binning_x=0,
            binning_y=0,
            roi=self.make("sensor_msgs/msg/RegionOfInterest", **whole),
        )
