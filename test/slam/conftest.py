import pytest

from ros2_gbp_slam import Config, Keyframe, Slam


@pytest.fixture
def mapped():
    """Feed events to a new `Slam`, or to a given one, with a step before each keyframe."""
    made = []

    def feed(events, slam=None, background=False, **settings):
        if slam is None:
            slam = Slam(config=Config(**settings), background=background)
            made.append(slam)
        for event in events:
            if isinstance(event, Keyframe):
                slam.step()
            slam.add(event)
        slam.step()
        return slam

    yield feed
    for slam in made:
        slam.close()
