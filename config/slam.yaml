# The defaults, written by scripts/write_parameters.py. Change them in a copy.
/**:
  ros__parameters:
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
    # Seconds that a keyframe waits for its landmarks before it goes on alone.
    landmark_timeout: 0.25
    # Seconds that a loop or landmarks wait for a keyframe that they name.
    keyframe_timeout: 5.0
    # Memory for messages that wait; one that would exceed it is rejected.
    queue_megabytes: 512
    # Frame of all that the node publishes.
    map_frame: "map"
    # Frame of the front end's keyframe poses.
    odom_frame: "odom"
    # Seconds between rounds of GBP while no keyframe waits.
    round_period: 0.05
    # Seconds that such a round may take.
    round_budget: 0.02
    # Least seconds between two publications of the path, cloud and graph.
    map_publish_period: 0.5
    # Most keyframes in the path and the graph. More are thinned evenly.
    max_path_poses: 5000
    # Most landmarks in the cloud. More are thinned evenly.
    max_cloud_points: 200000
    # Seconds between broadcasts of map to odom. 0 for no tf at all.
    transform_publish_period: 0.02
    # Seconds by which map to odom is post-dated.
    transform_tolerance: 0.2
