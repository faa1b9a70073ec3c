"""Why an arm was not found where its joints put it, and what to doubt of one that was."""

from collections.abc import Iterator

import numpy as np

from psom.rig.arm.kinematics import misreadings
from psom.rig.arm.search import Found, found_anywhere, found_near
from psom.rig.arm.support import Support
from psom.rig.arm.views import ArmViews
from psom.rig.findings import Code, Finding, RefusalError
from psom.rig.geometry.arm import Arm
from psom.rig.geometry.poses import Pose
from psom.rig.thresholds import ALIKE, RIVAL_SUPPORT, SUPPORTED
from psom.wording import counted, listed

_JUDGED_VIEWS = 4
_NOTABLE_LINK = 0.05  # of the contour


def refuse_misread(
    arm: Arm, name: str, views: ArmViews, found: Found, source: str, near: Pose | None = None
) -> None:
    """Raises a RefusalError if the arm fits clearly better once a mistake is undone."""
    support = found.support
    if support.is_found and (support.link_shares[~support.shown_links] < _NOTABLE_LINK).all():
        return
    tried = []
    for code, text, mended in _mended(views):
        if support.is_found:  # Its first links are right, and so is the camera.
            few = mended.most_different(arm, _JUDGED_VIEWS)
            own = Support.of(arm, few, found.base2cam)
        elif near is not None:
            own = found_near(arm, mended, near, far=False).support
        else:
            own = found_anywhere(arm, mended.most_different(arm, _JUDGED_VIEWS), False).support
        if own.is_found and own.share > ALIKE * support.share:
            tried.append((own.share, code, text))
            if not support.is_found and own.shown_links[:-2].all():
                break
    for share, code, text in sorted(tried)[-1:]:
        raise RefusalError(
            code,
            f"{source}: in the images of {name!r}, the arm's outline has a support of "
            f"{max(support.share, 0):.0%}. It has {share:.0%} if {text}.",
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
    share = max(support.share, 0)
    return (
        f"The arm was not found in {counted(views.size, 'image')} of {name!r}: at best, its "
        f"outline has a support of {share:.0%}, and it takes {SUPPORTED:.0%} in most images."
    )


def about_the_views(
    name: str, views: ArmViews, found: Found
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
    if found.rival > RIVAL_SUPPORT * support.share:
        text = (
            f"The arm fits the images of {name!r} about as well from another place. Take more, "
            "with the arm bent and turned in other ways."
        )
        doubts.append(Finding(Code.AMBIGUOUS, text, [name]))
    return notes, doubts
