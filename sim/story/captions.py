"""What the panel says at each point of the story."""

from psom.sim.story.controls import Controls
from psom.sim.story.terms import Step

STEP_TITLES = ("1  Invest", "2  Hit the target", "3  Move a camera", "4  Observe")

_HIT_MM = 10.0


def is_hit(miss_mm: float, expected_mm: float) -> bool:
    """Whether a miss is as small as a sound calibration leaves it."""
    return miss_mm < min(max(_HIT_MM, 3 * expected_mm), 2 * _HIT_MM)


def caption(controls: Controls) -> str:
    story = controls.story
    poses, calibration = story.simulation.grid_mm[..., 0].size, story.learner.calibration
    if story.step == Step.INVEST:
        places = len(story.simulation.training_setups())
        return (
            f"Once only: the cameras watch the light at {poses} points, from {places} tripod "
            f"places each. This is place {story.invested_rows.start // poses + 1}."
        )
    if story.observing_mm is not None or calibration is None:
        return "The arm shows its light at one known point, and each camera notes the pixel."
    if controls.pick:
        return "That pixel could be anywhere on the line in the other image. Click on the line."
    if story.step == Step.HIT:
        return "The arm reaches for the target by the cameras' pixels alone. Now drag a tripod."
    if story.step == Step.MOVED:
        return "The learned map (orange) no longer fits the camera. Press O to observe one point."
    count = len(story.learner.observations)
    if story.doubts:
        return "The robot has doubts. Press O for another point, or G for the other method."
    if story.is_at_rest and not is_hit(story.miss_mm, calibration.expected_mm):
        return (
            "Still a miss, and the robot cannot tell: few points always fit. Press O for another."
        )
    if count == 1:
        return f"One observation has rebuilt the whole map. Calibrating afresh would take {poses}."
    return f"The map now rests on {count} observations, which check each other."
