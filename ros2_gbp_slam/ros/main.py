"""The `slam_node` executable."""

import os
import signal
import sys
from collections.abc import Callable

from ros2_gbp_slam.errors import InputError

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
STOP_TIMEOUT = 1.0
SWITCH_INTERVAL = 0.001  # Python's own 5 ms would slow each callback while kernels compile.


def main() -> int:
    """Run until SIGINT or SIGTERM. The status is 0 unless the node failed."""
    caught: list[int] = []
    for number in STOP_SIGNALS:  # Before the slow imports, so that an early signal is clean too.
        signal.signal(number, lambda number, _: caught.append(number))
    sys.setswitchinterval(SWITCH_INTERVAL)
    try:
        return _spin(lambda: bool(caught))
    except InputError as error:
        print(f"slam_node: error: {error}", file=sys.stderr)
        return 1
    finally:
        for number in STOP_SIGNALS:  # Ctrl-C under `ros2 launch` may arrive twice.
            signal.signal(number, signal.SIG_IGN)


def _spin(should_stop: Callable[[], bool]) -> int:
    from ros2_gbp_slam.ros.context import require_rclpy

    require_rclpy()
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    from ros2_gbp_slam.ros.node import SlamNode

    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node, executor = SlamNode(), SingleThreadedExecutor()
        executor.add_node(node)
        try:
            while node.is_alive and not should_stop():
                executor.spin_once()
        finally:
            status = 0 if should_stop() else 1  # A thread that died has printed why.
            has_stopped = node.stop(STOP_TIMEOUT)
        if has_stopped:
            node.destroy_node()
    finally:
        rclpy.shutdown(uninstall_handlers=False)
    if not has_stopped:
        os._exit(status)  # Python would crash if it cleaned up under a running compiler.
    return status


if __name__ == "__main__":
    sys.exit(main())
