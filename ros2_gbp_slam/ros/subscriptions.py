"""Subscriptions that hear any publisher, whatever its QoS, and cost little at high rates."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rclpy.callback_groups import CallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rosgraph_msgs.msg import Clock

from ros2_gbp_slam.errors import InputError
from ros2_gbp_slam.ros.messages import message_class
from ros2_gbp_slam.ros.problems import Problems

QUIET = 1.0  # Seconds without a message, after which the publishers are looked at again.
_RELIABLE = ReliabilityPolicy.RELIABLE, DurabilityPolicy.VOLATILE
_BEST_EFFORT = ReliabilityPolicy.BEST_EFFORT, DurabilityPolicy.VOLATILE
_LATCHED = ReliabilityPolicy.RELIABLE, DurabilityPolicy.TRANSIENT_LOCAL


class _Polled(CallbackGroup):  # type: ignore[misc]
    """Left alone by the executor, which spends ten times as long on waking as on a message."""

    def can_execute(self, entity: object) -> bool:
        return False

    def beginning_execution(self, entity: object) -> bool:
        return False

    def ending_execution(self, entity: object) -> None:
        """None begins."""


_POLLED = _Polled()


class Route(NamedTuple):
    """One way in which an input may come."""

    type_name: str
    suffix: str = ""  # Of the resolved name, as image_transport has it.


class Input:
    """A topic, by the first of its routes that has a publisher.

    A reliable subscriber hears nothing of a best-effort publisher, and a best-effort one loses
    large messages of a reliable publisher, so the subscription follows the publishers' QoS.
    An InputError from `receive` rejects the message.
    """

    def __init__(
        self,
        node: Node,
        problems: Problems,
        topic: str,
        routes: Sequence[Route],
        receive: Callable[[Any], None],
        depth: int,
        *,
        may_latch: bool = False,
        is_polled: bool = False,
    ) -> None:
        self.topic, self.received, self.heard_at = topic, 0, -QUIET
        self._node, self._problems, self._receive = node, problems, receive
        self._routes, self._route = routes, routes[0]
        self._resolved: str = node.resolve_topic_name(topic)
        self._depth, self._may_latch = depth, may_latch
        self._group = _POLLED if is_polled else None
        self._subscriptions: dict[tuple[Route, Any], Any] = {}
        self._refused: Any = None
        self._lock = threading.Lock()

    @property
    def name(self) -> str:
        """As other nodes know it."""
        return self._resolved + self._route.suffix

    @property
    def is_offered(self) -> bool:
        return any(map(self._publishers, self._routes))

    def match(self) -> None:
        """Subscribe, or subscribe anew if the publishers need that. Called often."""
        if time.monotonic() < self.heard_at + QUIET:
            return
        for route in self._routes:
            if publishers := self._publishers(route):
                self._route = route
                break
        if not publishers and self._subscriptions:
            return
        for other in {each.topic_type for each in publishers} - {self._route.type_name}:
            self._problems.warn(self.topic, f"{self.name} is {other}, not {self._route.type_name}")
        offered = {(p.qos_profile.reliability, p.qos_profile.durability) for p in publishers}
        is_lossy = any(reliability == _BEST_EFFORT[0] for reliability, _ in offered)
        wanted = {_BEST_EFFORT if is_lossy else _RELIABLE}
        if self._may_latch and _LATCHED in offered:
            wanted = {_LATCHED} if len(offered) == 1 else {_LATCHED, *wanted}
        self._keep({(self._route, policies) for policies in wanted})

    def poll(self) -> None:
        """Receive what has come, if it `is_polled`. Any thread may."""
        with self._lock:
            for subscription in self._subscriptions.values():
                _drain(subscription)

    def close(self) -> None:
        self._keep(set())

    def _publishers(self, route: Route) -> list[Any]:
        return list(self._node.get_publishers_info_by_topic(self._unresolved(route)))

    def _unresolved(self, route: Route) -> str:
        """rclpy would remap a resolved name again."""
        return self._resolved + route.suffix if route.suffix else self.topic

    def _keep(self, wanted: set[tuple[Route, Any]]) -> None:
        with self._lock:
            for key in self._subscriptions.keys() - wanted:
                self._node.destroy_subscription(self._subscriptions.pop(key))
            for key in wanted - self._subscriptions.keys():
                route, (reliability, durability) = key
                self._subscriptions[key] = self._node.create_subscription(
                    message_class(route.type_name),
                    self._unresolved(route),
                    self._on_message,
                    QoSProfile(depth=self._depth, reliability=reliability, durability=durability),
                    callback_group=self._group,
                )

    def _on_message(self, message: Any) -> None:
        self.heard_at = time.monotonic()
        try:
            self._receive(message)
        except InputError as error:
            if not (self._may_latch and message == self._refused):  # A new subscription repeats it.
                self._problems.reject(self.topic, error)
            self._refused = message if self._may_latch else None
        self.received += 1


def poll_clock(node: Node) -> int:
    """The node's time. It takes /clock from the executor: a simulator may send it at 1 kHz.

    It takes rclpy's handlers of QoS events too. Fast DDS wakes those for any unread message, so the
    executor would spin, and `Input` follows the publishers' QoS anyway.
    """
    for handler in node.waitables:
        handler.callback_group = _POLLED
    for subscription in node.subscriptions:
        if subscription.msg_type is Clock:
            subscription.callback_group = _POLLED
            _drain(subscription)
    return int(node.get_clock().now().nanoseconds)


def _drain(subscription: Any) -> None:
    """At most one queue's worth, so that a flood cannot hold the thread."""
    with subscription.handle:
        for _ in range(subscription.qos_profile.depth):
            taken = subscription.handle.take_message(subscription.msg_type, False)
            if taken is None:
                return
            subscription.callback(taken[0])
