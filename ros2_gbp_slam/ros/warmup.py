"""Compile or load all that a camera's messages need, so that no live frame waits for it."""

from functools import cache

from ros2_gbp_slam.dense_maps import DenseMaps
from ros2_gbp_slam.formats.images import decode_frame, encode_frame
from ros2_gbp_slam.frontend.aids import BODY_T_OPTICAL
from ros2_gbp_slam.frontend.rehearsal import rehearsals
from ros2_gbp_slam.ros.messages import ENCODER
from ros2_gbp_slam.visual_slam import VisualSlam, compile_front_end


@cache
def compile_camera_kernels() -> None:
    compile_front_end()
    for _, rig, frames in rehearsals():
        slam, dense = VisualSlam(rig), DenseMaps(base_T_camera=BODY_T_OPTICAL)
        for frame, compressed in zip(frames, (False, True), strict=False):
            image, partner = encode_frame(ENCODER, frame, compressed)
            dense.add(slam.track(decode_frame(rig, image, partner)))
        dense.cloud.points()
        slam.close()
