from ros2_gbp_slam.ros.problems import LOG_PERIOD, MOST_KINDS, SHOWN_FOR, Problems


class Watched:
    def __init__(self):
        self.now, self.lines = 0.0, []
        self.problems = Problems(self.lines.append, lambda: self.now)


def test_a_flood_is_throttled_and_hides_no_other_cause():
    watched = Watched()
    for stamp in range(1000):
        watched.problems.reject("loop", ValueError(f"keyframe {stamp}.5 is unknown"))
    watched.problems.reject("loop", ValueError("a zero quaternion"))
    watched.now = LOG_PERIOD
    watched.problems.reject("loop", ValueError("keyframe 1e-07 is unknown"))
    assert watched.lines == [
        "loop: rejected: keyframe 0.5 is unknown",
        "loop: rejected: a zero quaternion",
        "loop: rejected: keyframe 1e-07 is unknown (1001 so far)",
    ]
    assert watched.problems.rejected == 1002


def test_problems_are_bounded_and_fade():
    watched = Watched()
    for length in range(2 * MOST_KINDS):
        watched.problems.warn("map", "x" * length)
    assert [len(p.text) for p in watched.problems.recent()] == [*range(MOST_KINDS, 2 * MOST_KINDS)]
    watched.now = SHOWN_FOR
    assert watched.problems.recent() == []
