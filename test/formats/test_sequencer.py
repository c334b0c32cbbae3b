import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.formats.sequencer import QueueSettings, Sequencer
from ros2_gbp_slam.geometry.camera import Camera
from ros2_gbp_slam.geometry.se3 import IDENTITY
from ros2_gbp_slam.graph.events import Keyframe, Loop, Observations

CAMERA = Camera(500, 500, 320, 240)
KEYFRAMES = [Keyframe(stamp, IDENTITY) for stamp in range(8)]
SEEN = [Observations(stamp, [0], [[1, 2]]) for stamp in range(8)]
SETTINGS = QueueSettings(landmark_timeout=1.0, keyframe_timeout=5.0)


def loop(first, second):
    return Loop(first, second, IDENTITY, np.eye(6))


def drain(sequencer, now):
    return list(iter(lambda: sequencer.take(now), []))


def started():
    """A sequencer that has handed out the camera and keyframe 0."""
    sequencer = Sequencer(SETTINGS)
    for event in (CAMERA, KEYFRAMES[0], SEEN[0]):
        sequencer.put(event, 0)
    assert drain(sequencer, 0) == [[CAMERA], [KEYFRAMES[0], SEEN[0]]]
    return sequencer


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.permutations("c" + "k" * 8 + "s" * 7))
def test_any_interleaving_of_topics_gives_the_same_batches(order):
    closing = loop(5, 1)
    seen = [event for event in SEEN if event.stamp != 3]
    topics = {"c": iter([CAMERA]), "k": iter(KEYFRAMES), "s": iter(seen)}
    sequencer, batches = Sequencer(SETTINGS), []
    for event in (closing, *(next(topics[topic]) for topic in order)):
        sequencer.put(event, 0)
        batches += drain(sequencer, 0)
    expected = [[keyframe, SEEN[keyframe.stamp]] for keyframe in KEYFRAMES]
    expected[3].pop()
    expected[5].append(closing)
    assert batches == [[CAMERA], *expected]
    assert len(sequencer) == 0


def test_a_keyframe_goes_on_alone_and_its_landmarks_follow():
    sequencer = started()
    sequencer.put(KEYFRAMES[1], 10)
    assert drain(sequencer, 10.9) == []
    assert drain(sequencer, 11.1) == [[KEYFRAMES[1]]]
    sequencer.put(SEEN[1], 12)
    assert drain(sequencer, 12) == [[SEEN[1]]]


def test_a_keyframe_waits_while_the_landmarks_are_catching_up():
    sequencer, batches = started(), []
    for keyframe in KEYFRAMES[1:]:
        sequencer.put(keyframe, 0)
    for seen in SEEN[1:]:
        batches += drain(sequencer, 0.9 * seen.stamp)
        sequencer.put(seen, 0.9 * seen.stamp)
        batches += drain(sequencer, 0.9 * seen.stamp)
    assert batches == [list(pair) for pair in zip(KEYFRAMES[1:], SEEN[1:], strict=True)]


def test_a_stream_of_landmarks_with_wrong_stamps_cannot_block_keyframes():
    sequencer, released = started(), []
    sequencer.put(KEYFRAMES[7], 0)
    for now in np.arange(0, 40, 0.5):
        sequencer.put(SEEN[1], now)
        released += [event for batch in drain(sequencer, now) for event in batch]
    assert KEYFRAMES[7] in released


def test_a_front_end_without_landmarks_waits_only_once():
    sequencer = Sequencer(SETTINGS)
    sequencer.put(KEYFRAMES[0], 0)
    assert drain(sequencer, 0.5) == []
    assert drain(sequencer, 1.5) == [[KEYFRAMES[0]]]
    sequencer.put(KEYFRAMES[1], 2)
    assert drain(sequencer, 2) == [[KEYFRAMES[1]]]


def test_what_names_a_keyframe_that_never_comes_is_let_go():
    sequencer, orphan = started(), loop(0, 99)
    sequencer.put(orphan, 1)
    assert drain(sequencer, 5.9) == []
    assert drain(sequencer, 6.1) == [[orphan]]


def test_landmarks_wait_for_the_camera_however_long_it_takes():
    sequencer = Sequencer(SETTINGS)
    for event in (KEYFRAMES[0], SEEN[0], KEYFRAMES[1], SEEN[1]):
        sequencer.put(event, 0)
    assert drain(sequencer, math.inf) == []
    assert sequencer.needs_camera
    sequencer.put(CAMERA, 1e6)
    assert [len(batch) for batch in drain(sequencer, 1e6)] == [1, 2, 2]


def test_a_repeated_camera_is_passed_on_once():
    sequencer = started()
    sequencer.put(Camera(500, 500, 320, 240), 1)
    assert drain(sequencer, 1) == []


def test_a_full_queue_rejects_the_newest_and_recovers():
    sequencer = Sequencer(QueueSettings(queue_megabytes=1))
    for stamp in range(1024):
        sequencer.put(Keyframe(stamp, IDENTITY), 0)
    with pytest.raises(InputError, match="queue is full"):
        sequencer.put(Keyframe(1024, IDENTITY), 0)
    assert [batch[0].stamp for batch in drain(sequencer, 9)] == list(range(1024))
    sequencer.put(Keyframe(1024, IDENTITY), 9)
    assert len(sequencer) == 1
