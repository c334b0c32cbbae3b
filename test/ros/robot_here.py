"""A simulated robot's drivers beside the real node."""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache

import numpy as np
from geometry_msgs.msg import PoseWithCovarianceStamped, Transform, TransformStamped
from nav_msgs.msg import Odometry
from rclpy.qos import DurabilityPolicy, QoSProfile
from ros.node_here import node_here
from rosgraph_msgs.msg import Clock
from tf2_msgs.msg import TFMessage

from ros2_gbp_slam.formats.messages import decode_pose, decode_stamp
from ros2_gbp_slam.geometry import se3
from ros2_gbp_slam.ros.driver import CameraDriver
from ros2_gbp_slam.ros.messages import DEEP, ENCODER
from ros2_gbp_slam.simulation.robot import film_robot
from ros2_gbp_slam.simulation.stages import BASE_T_CAMERA, ring

STAGE = replace(ring(blind=False), seconds=10.0)  # 6 m: a corridor, and the start of a corner.
PATIENT = {"use_sim_time": True, "map_publish_period": 0.05, "max_frame_delay": 600}
STATIC = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)


@cache
def filmed(**camera):
    sequence = film_robot(STAGE, size=(320, 240), rate=5, **camera)
    return replace(sequence, frames=list(sequence.frames))


def transform(stamp, parent, child, pose):
    moved = Transform(
        translation=ENCODER.geometry("Vector3", pose[:3]),
        rotation=ENCODER.geometry("Quaternion", pose[3:]),
    )
    header = ENCODER.header(stamp, parent)
    stamped = TransformStamped(header=header, child_frame_id=child, transform=moved)
    return TFMessage(transforms=[stamped])


def pose_of(stamped):
    t, q = stamped.transform.translation, stamped.transform.rotation
    return np.array([t.x, t.y, t.z, q.x, q.y, q.z, q.w])


class Robot:
    """`wheels` says where its odometry goes: "tf", "topic", both or nowhere."""

    def __init__(self, client, sequence, mounting, wheels, **driver):
        self.client, self.sequence, self.wheels = client, sequence, wheels
        self.truth = se3.compose(sequence.ground_truth.poses, se3.inverse(BASE_T_CAMERA))
        self.odometry = sequence.odometry.poses.copy()
        self.odometry_covariance = np.diag([1e-4] * 6).ravel()
        self.delay = 0  # Added to each stamp.
        node = client.node
        self.clock = node.create_publisher(Clock, "clock", 1)
        self.tf = node.create_publisher(TFMessage, "tf", DEEP)
        self.tf_static = node.create_publisher(TFMessage, "tf_static", STATIC)
        self.odom = node.create_publisher(Odometry, "odom", DEEP)
        if mounting is not None:
            self.mount(mounting)
        self.camera = CameraDriver(node, sequence.rig, **driver)
        self.poses = client.listen(PoseWithCovarianceStamped, "pose")
        self.broadcast = client.listen(TFMessage, "tf")

    def mount(self, pose, parent="base_link"):
        self.tf_static.publish(transform(0, parent, ENCODER.camera_frame, pose))

    def wait_for(self, text):
        """Until the node reports it, as its state or as a problem. Returns the whole report."""

        def found():
            return [each for each in (self.client.state, *self.client.problems) if text in each]

        self.client.wait_until(found, f"report {text!r}", 30)
        return found()[0]

    def wait_for_count(self, name, least):
        self.client.wait_until(lambda: self.client.counts.get(name, 0) >= least, f"count {name}")

    def stamp(self, index):
        return self.sequence.frames[index].stamp + self.delay

    def messages(self, index, **changes):
        frame = replace(self.sequence.frames[index], stamp=self.stamp(index), **changes)
        return self.camera.encode(frame)

    def send(self, index, messages=None):
        """All that the robot publishes at one frame."""
        stamp, pose = self.stamp(index), self.odometry[index]
        self.clock.publish(Clock(clock=ENCODER.time(stamp)))
        if "tf" in self.wheels:
            self.tf.publish(transform(stamp, "odom", "base_link", pose))
        if "topic" in self.wheels:
            located = ENCODER.pose_with_covariance(pose, None)
            header = ENCODER.header(stamp, "odom")
            message = Odometry(header=header, child_frame_id="base_link", pose=located)
            message.twist.covariance = self.odometry_covariance
            self.odom.publish(message)
        self.camera.publish(messages or self.messages(index))

    def drive(self, indices, make=None):
        """Send each frame and wait for its pose. Returns the poses."""
        first = len(self.poses)
        for count, index in enumerate(indices, first + 1):
            self.send(index, make and make(index))
            self.client.wait_until(lambda n=count: len(self.poses) >= n, f"locate frame {index}")
            assert decode_stamp(self.poses[-1].header) == self.stamp(index)
        return np.array([decode_pose(each.pose.pose) for each in self.poses[first:]])

    def error(self, indices, make=None):
        """The furthest that the base is from the truth on that drive, in metres."""
        found = self.drive(indices, make)
        return np.linalg.norm(found[:, :3] - self.truth[list(indices), :3], axis=1).max()

    def settle(self):
        frames = len(self.poses)
        self.wait_for_count("frames", frames)
        self.wait_for_count("settled", 1)

    def heard(self, child):
        """The broadcasts of one frame."""
        return [t for each in self.broadcast for t in each.transforms if t.child_frame_id == child]

    def connect(self):
        self.client.wait_until(lambda: self.camera.is_heard, "subscribe")
        self.client.wait_until(lambda: "frames" in self.client.counts, "report")


@contextmanager
def robot_here(parameters=None, sequence=None, mounting=BASE_T_CAMERA, wheels=(), **driver):
    with node_here(PATIENT | (parameters or {})) as client:
        robot = Robot(client, sequence or filmed(), mounting, wheels, **driver)
        robot.connect()
        if mounting is not None:
            robot.wait_for_count("received_tf_static", 1)
        yield robot
