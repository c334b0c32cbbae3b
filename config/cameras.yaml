# Presets for `slam.launch.py camera:=NAME`. docs/ros.md says how to start each driver.
realsense:
  topics:
    rgb/image: /camera/camera/color/image_raw
    rgb/camera_info: /camera/camera/color/camera_info
    depth/image: /camera/camera/aligned_depth_to_color/image_raw
    imu: /camera/camera/imu
  parameters: {input: rgbd}
realsense_stereo:
  topics:
    left/image_rect: /camera/camera/infra1/image_rect_raw
    left/camera_info: /camera/camera/infra1/camera_info
    right/image_rect: /camera/camera/infra2/image_rect_raw
    right/camera_info: /camera/camera/infra2/camera_info
    imu: /camera/camera/imu
  parameters: {input: stereo}
zed:
  topics:
    rgb/image: /zed/zed_node/rgb/color/rect/image
    rgb/camera_info: /zed/zed_node/rgb/color/rect/camera_info
    depth/image: /zed/zed_node/depth/depth_registered
    imu: /zed/zed_node/imu/data
  parameters: {input: rgbd}
zed_4:
  topics:
    rgb/image: /zed/zed_node/rgb/image_rect_color
    rgb/camera_info: /zed/zed_node/rgb/camera_info
    depth/image: /zed/zed_node/depth/depth_registered
    imu: /zed/zed_node/imu/data
  parameters: {input: rgbd}
oak:
  topics:
    rgb/image: /oak/rgb/image_rect
    rgb/camera_info: /oak/rgb/camera_info
    depth/image: /oak/stereo/image_raw
    imu: /oak/imu/data
  parameters: {input: rgbd}
gazebo:
  topics:
    rgb/image: /rgbd_camera/image
    rgb/camera_info: /rgbd_camera/camera_info
    depth/image: /rgbd_camera/depth_image
  parameters: {input: rgbd, camera_axes: body, readout: 0.0, use_sim_time: true}
