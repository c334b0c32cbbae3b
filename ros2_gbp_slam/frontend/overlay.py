"""The debug image."""

from typing import cast

import cv2
import numpy as np

from ros2_gbp_slam.frontend.frames import Image
from ros2_gbp_slam.frontend.tracked import State, Tracked

GREEN, RED, WHITE, BLACK = (80, 230, 80), (60, 60, 255), (255, 255, 255), (0, 0, 0)


def draw_tracks(tracked: Tracked) -> Image:
    """BGR. Green landmarks fixed the pose; red ones were found where they should not be."""
    image = cv2.cvtColor(tracked.grey, cv2.COLOR_GRAY2BGR)
    for pixels, colour in ((tracked.pixels, GREEN), (tracked.rejected, RED)):
        for u, v in np.rint(pixels).astype(int).tolist():
            cv2.circle(image, (u, v), 3, colour, 1)
    is_tracking = tracked.state is State.TRACKING
    text = f"{len(tracked.ids)} landmarks" if is_tracking else tracked.state.value
    font, colour = cv2.FONT_HERSHEY_SIMPLEX, WHITE if is_tracking else RED
    cv2.rectangle(image, (0, 0), (cv2.getTextSize(text, font, 0.5, 1)[0][0] + 12, 22), BLACK, -1)
    cv2.putText(image, text, (6, 16), font, 0.5, colour, 1, cv2.LINE_AA)
    return cast(Image, image)
