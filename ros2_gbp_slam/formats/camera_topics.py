"""Which of a bag's topics stand for the node's camera inputs. Every driver names its own."""

import re
from collections.abc import Iterator, Mapping
from itertools import product, takewhile
from typing import Any, NamedTuple

from ros2_gbp_slam.errors import InputError

IMAGES = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
INFO = "sensor_msgs/msg/CameraInfo"
ODOMETRY, IMU, TF = "nav_msgs/msg/Odometry", "sensor_msgs/msg/Imu", "tf2_msgs/msg/TFMessage"

# The two images, then their calibrations.
RGBD = "rgb/image", "depth/image", "rgb/camera_info"
STEREO = "left/image_rect", "right/image_rect", "left/camera_info", "right/camera_info"
INPUTS = {
    **{name: (INFO,) if name.endswith("info") else IMAGES for name in RGBD + STEREO},
    "odom": (ODOMETRY,),
    "imu": (IMU,),
}
_TWINS = {"left": "right", "infra1": "infra2", "cam0": "cam1", "fisheye1": "fisheye2"}
_NO_CAMERA = re.compile("confidence|disparity|/(zstd|theora)$")
_NO_AID = re.compile("truth|mocap|slam|rtabmap|visual|zed.*odom")
_MOST_IMAGE_TOPICS = 200

Remapping = dict[str, str]  # From the node's name for an input to the bag's.


class _Stream(NamedTuple):
    topic: str
    frame: str
    is_depth: bool


def check_remapping(given: Remapping, types: Mapping[str, str]) -> None:
    """`types` has the type of each topic that holds messages."""
    for name, topic in given.items():
        if name not in INPUTS:
            raise InputError(f"there is no input {name!r}; there are {', '.join(INPUTS)}")
        if types.get(topic) not in INPUTS[name]:
            fitting = [each for each in sorted(types) if types[each] in INPUTS[name]]
            raise InputError(
                f"{topic} has no {INPUTS[name][0]} for {name}; "
                f"the topics that do: {', '.join(fitting) or 'none'}"
            )
    if given.keys() & set(RGBD) and given.keys() & set(STEREO):
        raise InputError("name the topics of either an RGB-D or a stereo camera, not both")


def find_camera_topics(firsts: Mapping[str, Any], given: Remapping) -> Remapping:
    """All of `RGBD` or of `STEREO`, from the first message on each image and calibration topic.

    Registered depth is preferred to a stereo pair, and that to depth in another frame. Between
    two cameras that are equally good, only the user can choose.
    """
    infos = {topic: m.header.frame_id for topic, m in firsts.items() if hasattr(m, "binning_x")}
    streams = [
        _Stream(topic, message.header.frame_id, _is_depth(topic, message))
        for topic, message in sorted(firsts.items())
        if topic not in infos and (topic in given.values() or not _NO_CAMERA.search(topic))
    ]
    if len(streams) > _MOST_IMAGE_TOPICS:
        raise InputError(f"it has more than {_MOST_IMAGE_TOPICS} image topics")
    ranked = []
    for names, first, second in _pairs(streams, given):
        calibrations = [
            given.get(name) or _info_of(stream, infos)
            for name, stream in zip(names[2:], (first, second), strict=False)
        ]
        if all(calibrations):
            home = _shared_namespace(first.topic, second.topic)
            kind = 1 if names is STEREO else 0 if first.frame == second.frame else 2
            found = dict(zip(names, [first.topic, second.topic, *calibrations], strict=True))
            ranked.append(
                (kind, -home.count("/"), _blemishes(first, second), first.frame, home, found)
            )
    if not ranked:
        raise InputError(_what_is_missing(streams, infos))
    ranked.sort(key=lambda entry: entry[:3])
    cameras: dict[tuple[str, str], Remapping] = {}
    for kind, _, _, frame, home, found in ranked:
        is_known = any(
            frame == old and f"{within}/".startswith(f"{home}/") for old, within in cameras
        )
        if kind == ranked[0][0] and not is_known:
            cameras[frame, home] = found
    if len(cameras) > 1:
        choices = ["--topic {}={}".format(*next(iter(found.items()))) for found in cameras.values()]
        raise InputError(f"it has several cameras; choose one with {' or '.join(choices)}")
    return ranked[0][-1]


def find_aids(types: Mapping[str, str], name: str) -> list[str]:
    """The candidates for "odom" or "imu". Other odometry may be ground truth, or a SLAM's own."""
    found = sorted(t for t, kind in types.items() if kind in INPUTS[name] and not _NO_AID.search(t))
    usual = [topic for topic in found if re.search(f"/({name}|imu/data)$", topic)]
    if f"/{name}" in found:
        return [f"/{name}"]
    return usual or [topic for topic in found if re.search("imu|wheel|filtered", topic)]


def _is_depth(topic: str, message: Any) -> bool:
    encoding = (message.format if hasattr(message, "format") else message.encoding).lower()
    is_named = "depth" in topic.lower() and not re.match("rgb|bgr|mono8|jpe?g", encoding)
    return is_named or bool(re.match("16uc1|32fc1", encoding))


def _pairs(streams: list[_Stream], given: Remapping) -> Iterator[tuple[Any, _Stream, _Stream]]:
    for names in RGBD, STEREO:
        if not given.keys() & (set(RGBD + STEREO) - set(names)):
            firsts, seconds = (
                [each for each in streams if each.topic == given[name]]
                if name in given
                else [each for each in streams if each.is_depth == (name == "depth/image")]
                for name in names[:2]
            )
            for first, second in product(firsts, seconds):
                twins = [first.topic.replace(*sides) for sides in _TWINS.items()]
                is_pair = names is RGBD or second.topic in twins or set(names[:2]) <= given.keys()
                if is_pair and first != second:
                    yield names, first, second


def _info_of(stream: _Stream, infos: Mapping[str, str]) -> str:
    """The one beside the images, where ROS puts it, or else the nearest with their frame id."""
    image = re.sub("/compressed$", "", stream.topic)
    for home in image, image.rpartition("/")[0]:
        if f"{home}/camera_info" in infos:
            return f"{home}/camera_info"
    same = [topic for topic in sorted(infos) if infos[topic] == stream.frame]
    return max(same, key=lambda topic: len(_shared_namespace(topic, image)), default="")


def _shared_namespace(first: str, second: str) -> str:
    names = zip(first.split("/")[:-1], second.split("/")[:-1], strict=False)
    return "/".join(name for name, _ in takewhile(lambda pair: pair[0] == pair[1], names))


def _blemishes(first: _Stream, second: _Stream) -> tuple[bool, ...]:
    """Between two views of one camera, the first that lacks one of these is better."""
    return (
        "rect" not in first.topic,
        not re.search("rgb|colou?r", first.topic) or bool(re.search("gr[ae]y|mono", first.topic)),
        first.topic.endswith("/compressed"),
        "/compressed" in second.topic,
        second.topic.endswith("/compressed"),
    )


def _what_is_missing(streams: list[_Stream], infos: Mapping[str, str]) -> str:
    pictures = [stream for stream in streams if not stream.is_depth]
    if not pictures:
        return "no colour or grey images, and no keyframe topic"
    if not any(_info_of(stream, infos) for stream in pictures):
        return "no camera_info for its images"
    return "no depth or right image that goes with its images; name one with --topic"
