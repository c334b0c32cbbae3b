from ros2_gbp_slam.formats.bundle import write_bundle
from ros2_gbp_slam.formats.g2o import write_g2o
from ros2_gbp_slam.formats.image_bag_writer import write_image_bag
from ros2_gbp_slam.simulation.pose_graph import simulate_pose_graph
from ros2_gbp_slam.simulation.robot import film_robot
from ros2_gbp_slam.simulation.scene import simulate_bundle
from ros2_gbp_slam.simulation.stages import ring


def test_nothing_is_left_to_compile_afterwards(gbp_slam):
    assert gbp_slam("compile").status == 0
    write_bundle("problem.txt", simulate_bundle(keyframes=8, landmarks=200)[0])
    write_g2o("graph.g2o", simulate_pose_graph(500, planar=True, seed=1)[0])
    robot = film_robot(ring(laps=0.1), size=(320, 240), rate=5)
    write_image_bag("robot", robot, compressed=True)
    for command in (
        "run robot -o mapped --solver cgnr --no-picture",
        "demo --keyframes 60",
        "ba problem.txt -o out --stop-error 2",
        "pgo graph.g2o -o out --precision float32 --robust",
    ):
        status, _, err = gbp_slam(*command.split())
        assert status == 0 and "compiling" not in err
