"""Visual SLAM for ROS 2 by Gaussian belief propagation."""
