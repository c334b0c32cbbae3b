"""The names of a camera's topics, as RTAB-Map has them."""

IMAGE_TOPICS = {
    "rgbd": ("rgb/image", "depth/image"),
    "stereo": ("left/image_rect", "right/image_rect"),
}
INFO_TOPICS = {"rgbd": ("rgb/camera_info",), "stereo": ("left/camera_info", "right/camera_info")}
