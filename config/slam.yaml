# The defaults, written by scripts/write_parameters.py. Change them in a copy.
/**:
  ros__parameters:

    ## Changed at any time
    # In localization the map neither grows nor moves, and its file is left alone.
    mode: "mapping"
    # The map to continue, or to create. Without one, each run saves its own under ~/.ros.
    map_file_name: ""
    # Seconds between saves of a map that has changed. 0 to save only on request.
    save_period: 60.0
    # Seconds that a frame may wait before the node skips to the newest.
    max_frame_delay: 0.15
    # Seconds that a round of GBP may take.
    round_budget: 0.02
    # Least seconds between two publications of the maps.
    map_publish_period: 0.5
    # Most keyframes in the path and the graph. More are thinned evenly.
    max_path_poses: 5000
    # Most landmarks in landmark_map. More are thinned evenly.
    max_landmarks: 200000
    # Seconds by which map to odom is post-dated.
    transform_tolerance: 0.2

    ## The node
    # What to map from. auto: whichever comes first.
    input: "auto"
    # Of colour and stereo images. auto: raw, if it is published.
    image_transport: "auto"
    # Of depth images, likewise.
    depth_transport: "auto"
    # Seconds from an image's first row to its last. -1 to estimate it.
    readout: -1.0
    # Whether to broadcast odom to base by visual odometry, for a robot that has none.
    publish_odometry: false
    # Seconds between broadcasts of map to odom. 0 for none.
    transform_publish_period: 0.02
    # Seconds between rounds of GBP while no input waits.
    round_period: 0.05
    # Whether to wait for a manager's transitions, and keep a bond with it.
    use_lifecycle_manager: false

    ## Frames and odometry
    # Frame of all that the node publishes.
    map_frame: "map"
    # Frame of the odometry, or of a front end's keyframes.
    odom_frame: "odom"
    # Frame of the robot's body. Empty for a camera without tf.
    base_frame: "base_link"
    # Frame of the camera in tf, if not that of its images.
    camera_frame: ""
    # Axes of the camera's frame: z forward, or x forward as in Gazebo.
    camera_axes: "optical"
    # Where wheel odometry comes from. auto: the topic if it is heard, else tf.
    odometry_source: "auto"

    ## Images
    # Most seconds between a colour image and its depth image.
    sync_interval: 0.02
    # Most seconds between a left image and its right image.
    stereo_sync_interval: 0.005
    # Metres in one unit of depth. 0 for millimetres in 16 bits, metres in 32.
    depth_scale: 0.0
    # Whether the images come rectified. auto: if their topic's name says rect.
    rectified: "auto"

    ## Tracking
    # Cells of the image in which to keep a landmark.
    features: 300
    # Landmarks that must agree on a pose.
    least_inliers: 15
    # Distance between keyframes, as a share of the scene's depth.
    keyframe_distance: 0.1
    # Turn between keyframes, in degrees.
    keyframe_angle: 10.0
    # An RGB-D camera's depths beyond this are ignored, in metres.
    greatest_depth: 10.0
    # Noise of a stereo disparity, as a share of a pixel position's.
    disparity_sigma: 0.5
    # Usable frames to stay lost for, before a new component starts.
    patience: 3
    # Whether to look for loops.
    close_loops: true
    # Least error of wheel odometry after 1 m or 1 rad, as a share of it.
    odometry_noise: 0.03
    # Whether the robot's base stays level on one floor.
    two_d_mode: false

    ## The cloud and the grid
    # Spacing of the dense cloud, in metres. 0 to suit the camera's reach.
    cloud_voxel: 0.0
    # The dense cloud gets coarser to stay under this. 0 for no cloud.
    max_cloud_points: 500000
    # Side of a cell of the occupancy grid, in metres.
    resolution: 0.05
    # What is lower, in metres above base_frame, counts as floor.
    min_obstacle_height: 0.05
    # What is higher, in metres above base_frame, is no obstacle.
    max_obstacle_height: 1.5
    # Most seconds between two frames that are traced into the grid.
    scan_period: 0.5

    ## The back end
    # Belief propagation on tiles, or CGNR on a sliding window.
    solver: "gbp"
    # The most iterations in one round.
    iterations: 12
    # Keyframes that the cgnr solver adjusts.
    window: 50
    # Noise of an observation that states none, in pixels.
    pixel_sigma: 1.0
    # Noise of a depth of 1 m, in metres. It grows with the depth squared.
    depth_sigma: 0.003
    # Error at which the loss turns linear, in sigmas.
    huber: 3.0
    # Error beyond which an observation is rejected, in sigmas.
    outlier_gate: 10.0
    # Depth at which the first monocular landmarks start, in metres.
    initial_depth: 1.0
    # Megabytes for the graph, beyond which old parts are thinned. 0 for any.
    memory_budget: 0.0
    # Memory of one tile, in bytes.
    tile_bytes: 262144
    # Threads that share the tiles of a large graph.
    threads: 1
    # Motion in one iteration under which a tile sleeps, in sigmas. 0 for never.
    sleep_threshold: 0.0003
    # Arithmetic of the CGNR solvers.
    precision: "mixed"

    ## Queues of another front end's topics
    # Seconds that a keyframe waits for its landmarks before it goes on alone.
    landmark_timeout: 0.25
    # Seconds that a loop or landmarks wait for a keyframe that they name.
    keyframe_timeout: 5.0
    # Memory for messages that wait; one that would exceed it is rejected.
    queue_megabytes: 512
