"""Why an arm was not found where its joints put it, and what to doubt of one that was."""

from collections.abc import Iterator, Mapping

import numpy as np

from psom.arrays import Floats
from psom.rig.arm.kinematics import misreadings
from psom.rig.arm.search import Found, found_anywhere, found_near
from psom.rig.arm.support import WRIST_LINKS, Support
from psom.rig.arm.views import ArmViews
from psom.rig.findings import Code, Finding, RefusalError
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.poses import Pose
from psom.rig.thresholds import ALIKE, RIVAL_SUPPORT, SIGNIFICANT_SIGMAS, SUPPORTED
from psom.wording import listed

_JUDGED_VIEWS = 3
_OTHER_LENS = np.array([0.03, 0.2])  # errors of a focal length and of k1 that no calibration leaves
_BY_THE_ENDS = 0.45  # of support; one small link finds some on any clutter


def refuse_misread(
    arm: Arm, name: str, views: ArmViews, found: Found, source: str, near: Pose | None = None
) -> None:
    """Raises a RefusalError if the arm fits clearly better once a mistake is undone."""
    support = found.support
    if support.is_flawless:
        return
    # If all images show the first links where they should be, the camera is right.
    is_placed = support.is_found and len(support.fitting_views) == views.size
    is_placed = is_placed and not support.hidden_links[:-WRIST_LINKS].any()
    tried = []
    for code, text, mended in _mended(views):
        few = mended.most_different(arm, _JUDGED_VIEWS)
        if is_placed:
            own = Support.of(arm, few, found.base2cam)
        elif near is not None:
            own = found_near(arm, few, near, far=False).support
        else:
            own = found_anywhere(arm, few, thorough=False).support
        is_whole = own.by_view.min() > SUPPORTED and not own.hidden_links[2:-2].any()
        if is_whole and own.whole > ALIKE * support.whole:
            tried.append((own.whole, code, text))
            if not is_placed:
                break
    for share, code, text in sorted(tried)[-1:]:
        raise RefusalError(
            code,
            f"{source}: in the images of {name!r}, the arm's outline has a support of "
            f"{max(support.whole, 0):.0%}. It has {share:.0%} if {text}.",
        )


def _mended(views: ArmViews) -> Iterator[tuple[Code, str, ArmViews]]:
    if views.joints_deg is None:
        return
    for step, which in ((1, "later"), (-1, "earlier")) if views.neighbours_deg is not None else ():
        assert views.neighbours_deg is not None
        joints_deg = views.neighbours_deg[:, (step + 1) // 2]
        if len(known := np.flatnonzero(np.isfinite(joints_deg.sum(axis=1)))) > 1:
            text = f"each image takes the joints one row {which}. The frames are out of step"
            yield Code.OUT_OF_STEP, text, views._replace(joints_deg=joints_deg).picked([*known])
    for each in misreadings(views.joints_deg) if not views.joints_are_checked else ():
        if each.is_common:
            yield Code.JOINTS, each.text, views._replace(joints_deg=each.undone(views.joints_deg))


def not_found(name: str, views: ArmViews, support: Support) -> str:
    fitting = int(np.sum(support.by_view > SUPPORTED))
    return (
        f"The arm was not found in the images of {name!r}. Its outline needs a support of "
        f"{SUPPORTED:.0%} in most of them, and at best has that in {fitting} of {views.size}."
    )


def about_the_views(
    name: str, views: ArmViews, found: Found, room_agrees: bool | None = None
) -> tuple[list[Finding], list[Finding]]:
    """Notes and doubts on an arm that was found."""
    notes, doubts, support = [], [], found.support
    fitting = support.fitting_views
    if strays := [label for view, label in enumerate(views.labels) if view not in fitting]:
        text = f"The arm is hidden, or is not where its joints put it, in {listed(strays)}."
        if views.size - 1 in fitting:
            notes.append(Finding(Code.OUTLIERS, f"{text} Those are not used.", [name]))
        else:
            text += f" That includes the last image, so {name!r} may have moved. Take a few more."
            doubts.append(Finding(Code.MOVED_LATE, text, [name]))
    if stray_links := support.stray_end:
        text = (
            f"In the images of {name!r}, the arm fits only up to joint {stray_links[0]}. That "
            "joint may have another zero or sign than in the URDF, or the URDF is another robot's. "
            "If the rest is just hidden, take images that show it."
        )
        doubts.append(Finding(Code.JOINTS, text, [name]))
    is_clear = room_agrees or (support.is_flawless and support.share > _BY_THE_ENDS)
    if views.joints_deg is None and not is_clear:
        text = (
            f"The base and the last link alone show too little to vouch for {name!r}. Add the "
            "joints to the table, so that the whole arm counts."
        )
        doubts.append(Finding(Code.UNCHECKED, text, [name]))
    if found.rival > RIVAL_SUPPORT * support.share:
        text = (
            f"The arm fits the images of {name!r} about as well from another place. Take more, "
            "with the arm bent and turned in other ways."
        )
        doubts.append(Finding(Code.AMBIGUOUS, text, [name]))
    return notes, doubts


def wrong_lenses(errors: Mapping[str, tuple[Floats, Floats]]) -> Iterator[Finding]:
    """From the errors of each focal length and k1, with their standard deviations."""
    for name, (offsets, sd) in errors.items():
        if (np.abs(offsets) > np.maximum(SIGNIFICANT_SIGMAS * sd, _OTHER_LENS)).any():
            yield Finding(
                Code.WRONG_LENS,
                f"The images of {name!r} contradict its lens: they fit a focal length that differs "
                f"by {offsets[0]:+.1%}, and a k1 that differs by {offsets[1]:+.2f}. Give the lens "
                "of these very images, with its distortion, or record a board.",
            )
