"""The real node on a thread of the tests' process, over real DDS: it starts far sooner."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter

from ros2_gbp_slam.ros.client import NodeClient, new_namespace, ros_arguments
from ros2_gbp_slam.ros.messages import temporary_node
from ros2_gbp_slam.ros.node import SlamNode

QUICK = {
    "input": "keyframes",
    "transform_publish_period": 0,
    "map_publish_period": 0.05,
    "round_period": 0.01,
}


class Neighbour(NodeClient):
    def __init__(self, node, slam, spinning):
        super().__init__(node)
        self.slam, self._spinning = slam, spinning

    def _check_alive(self):
        if self._spinning.done():
            self._spinning.result()
        assert self.slam.is_alive


@contextmanager
def node_here(parameters, arguments=()):
    namespace, stop = new_namespace(), threading.Event()
    with temporary_node("front_end", namespace) as node, ThreadPoolExecutor(1) as pool:
        words = ros_arguments(parameters, arguments, namespace)
        slam = SlamNode(context=node.context, cli_args=words)
        executor = SingleThreadedExecutor(context=node.context)
        executor.add_node(slam)

        def spin():
            while not stop.is_set():
                executor.spin_once(timeout_sec=0.1)

        spinning = pool.submit(spin)
        try:
            yield Neighbour(node, slam, spinning)
        finally:
            stop.set()
            spinning.result()
            assert slam.stop(60)
            slam.destroy_node()


def set_parameter(client, name, value):
    message = Parameter(name, value=value).to_parameter_msg()
    return client.call(SetParameters, "set_parameters", parameters=[message]).results[0]
