"""One frame's update of one camera, compiled: a bank of extended Kalman filters.

Each filter holds a step of the camera's pose and lag, the pose's rate of creep, and the model's own
error. That error is a twist of the view, which changes as the robot travels and not as time passes,
so a thousand frames of one place tell little more than one. The filters differ in how fast they
let the camera drift. The one with the highest recent likelihood gives the output (Magill, 1965).

Poses here are (3, 4) matrices, and steps are those of `Pose.stepped`.
"""

import math
from typing import Any

import numpy as np

from psom.arrays import Floats
from psom.core.kernel.jit import compiled, entry_point
from psom.rig.geometry.projection import project_into
from psom.rig.geometry.trajectory import LONGEST_STEP_S
from psom.rig.solver.robust import loss
from psom.rig.thresholds import LEVER_MM, NOISE_DOUBT, OUTLIER_SIGMAS

# Where each part of the state starts, after the pose. SHUTTER is the lag for each focal length down
# the image, and JITTER is the error of this frame's stamp alone.
LAG, RATE, ERROR, SHUTTER, JITTER, SIZE = 6, 7, 13, 19, 20, 21
# Per filter: a random walk in rad/√s, and the usual rate of a steady creep in rad/s.
DRIFTS = np.array([[3e-6, 1e-6], [1e-5, 1e-5], [2e-5, 1e-4], [1e-4, 1e-5], [5e-4, 5e-4]])
# OFF_PATH: the robot's log lacks that moment. EARLY: only because the lag is negative.
FITS, MISSES, BLANK, OFF_PATH, EARLY = range(5)
TABLE_NODES = 13

_CREEP_LASTS_S = 200.0
_ERROR_LASTS_MM = 250.0
_LAG_WALK_S = 2e-5  # per √s: two clocks run apart
# The estimate starts high, as jitter above it would be taken for a camera's move.
_LEAST_JITTER_S, FIRST_JITTER_S, _MOST_JITTER_S = 2e-4, 0.008, 0.03
_SMOOTH_STAMPS_S, _BRISK_MM_S2 = 0.0015, 3000.0  # a jitter, and a robot's acceleration
_TELLING_S = 0.006  # A frame that times itself less well tells nothing of the jitter.
_JITTER_PACES, _JITTER_MARGIN = (0.02, 0.25), 1.15
_JITTER_FALL = 0.1  # for each frame at most, as a few steady stamps may be luck
_MEDIAN_SQUARE = 0.455  # of a unit Gaussian
_AHEAD_S = 0.04  # how far the robot's path is extrapolated
_VAGUEST_MM = 3.0  # of the path between its poses; a frame that lies there tells nothing
OFF_PATH_COST, _EARLY_COST = 2.0, 15.0  # per row, where a frame that fits costs about 1
_STEP_S = 1e-3  # of the difference that gives the velocity
_GATE_SIGMAS, _GATE_AFTER_A_MISS = 2.6, 1.9  # beyond the root of the number of rows
_TAIL = 3.0  # Beyond the gate, a frame costs as under a Student t with these degrees of freedom.
_BEHIND, _RESEEDED = 14.0, 9.0  # of cost: a filter so far behind starts again from the best
_RAGGED = 16.0  # times the noise's variance: points that no view of the target explains
_RAGGED_PX = 1.5  # and they must be off by this much
_SMOOTH_POINTS = 4  # A view with a smooth error tells as much as so many independent points.
_NOISE_PACE, _NOISE_PACE_AT_STOPS, _NOISIEST = 0.03, 0.2, 6.0

_FILTERS = len(DRIFTS)
_ARRAYS = {
    # What the model says. `to_table` takes the flange's anchor to the table's indices.
    "optics": (15,),
    "noise": (6,),
    "target": (3, 4),
    "pivot": (3,),
    "anchor": (3,),
    "to_table": (3, 4),
    "usual": (3, 4),
    "per_turn": (6, 3),
    "error": (6, 6),
    "drift": (6, 6),
    "metric": (6, 6),
    # What is believed, as steps from `pose` and `lag`.
    "pose": (3, 4),
    "last": (3, 4),
    "costs": (_FILTERS,),
    "means": (_FILTERS, SIZE),
    "covariances": (_FILTERS, SIZE, SIZE),
    # The last frame: its view, and rows of [Jacobian, residual] in units of the noise.
    "view": (3, 4),
    "rows": (6, SIZE + 1),
    # Scratch.
    "flange": (3, 4),
    "earlier": (3, 4),
    "spare": (3, 4),
    "turn": (3, 4),
    "twist": (7,),
    "at": (7,),
    "per_lag": (7,),
    "newton": (4, 8),
    "normal": (7, 7),
    "gain": (SIZE,),
    "new_means": (_FILTERS, SIZE),
    "new_covariances": (_FILTERS, SIZE, SIZE),
    "new_costs": (_FILTERS,),
    "rotation": (1, 3, 3),
    "shift": (1, 3),
    "point": (1, 1, 3),
    "reading": (1, 1, 3),
    "per_pose": (1, 1, 3, 6),
}
_NUMBERS = (
    *("scale", "quietest", "noisiness", "lag", "time"),
    *("jitter", "jitter_frames", "offset", "offset_variance"),
    *("vague_mm", "travel_mm", "cost", "error_mm2"),
)
STATE = np.dtype(
    [(name, float, shape) for name, shape in _ARRAYS.items()]
    + [(name, float) for name in _NUMBERS]
    + [(name, np.int64) for name in ("size", "on_wrist", "best", "rank", "missed")],
    align=True,
)


@compiled
def _compose(second: Floats, first: Floats, out: Floats) -> None:
    for i in range(3):
        for j in range(4):
            out[i, j] = second[i, 3] if j == 3 else 0.0
            for k in range(3):
                out[i, j] += second[i, k] * first[k, j]


@compiled
def _copy(source: Floats, out: Floats) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = source[i, j]


@compiled
def _rotate(x: float, y: float, z: float, w: float, out: Floats) -> None:
    """Set a pose's rotation from a quaternion of any length."""
    s = 2 / (x * x + y * y + z * z + w * w)
    for i, (a, b, c) in enumerate(((x, y, z), (y, z, x), (z, x, y))):
        j = (i + 1) % 3
        out[i, i] = 1 - s * (b * b + c * c)
        out[i, j], out[j, i] = s * (a * b - c * w), s * (a * b + c * w)


@compiled
def _step(s: Any, pose: Floats, twist: Floats) -> None:
    half = math.sqrt(twist[0] ** 2 + twist[1] ** 2 + twist[2] ** 2 + 1e-300) / 2
    _rotate(twist[0], twist[1], twist[2], 2 * half / math.tan(half), s["turn"])
    _compose(s["turn"], pose, s["spare"])
    for i in range(3):
        s["spare"][i, 3] = pose[i, 3] + twist[3 + i]
    _copy(s["spare"], pose)


@compiled
def _twist_from(pose: Floats, other: Floats, out: Floats) -> None:
    sine, cosine = 1e-300, -0.5
    for i in range(3):
        out[i], out[3 + i], j, k = 0.0, pose[i, 3] - other[i, 3], (i + 1) % 3, (i + 2) % 3
        for n in range(3):
            out[i] += (pose[k, n] * other[j, n] - pose[j, n] * other[k, n]) / 2
            cosine += pose[i, n] * other[i, n] / 2
        sine += out[i] ** 2
    for i in range(3):
        out[i] *= math.atan2(math.sqrt(sine), cosine) / math.sqrt(sine)


@compiled
def _moved(pose: Floats, point: Floats, axis: int) -> float:
    return pose[axis, 0] * point[0] + pose[axis, 1] * point[1] + pose[axis, 2] * point[2]


@compiled
def _interpolate(s: Any, path: Floats, time_s: float, low: int, count: int) -> None:
    """By the polynomial through so many poses around `low`. Its last term stands for its error."""
    first, table = max(min(low - (count > 2), len(path) - count), 0), s["newton"]
    for n in range(count):
        agreement = 0.0
        for c in range(4, 8):
            agreement += path[first + n, c] * path[low, c]
        for c in range(8):
            table[n, c] = -path[first + n, c] if c > 3 and agreement < 0 else path[first + n, c]
    for order in range(1, count):
        for n in range(count - 1, order - 1, -1):
            for c in range(1, 8):
                table[n, c] = (table[n, c] - table[n - 1, c]) / (table[n, 0] - table[n - order, 0])
    product = 1.0
    for n in range(1, count):
        product *= time_s - table[n - 1, 0]
        for c in range(1, 8):
            table[0, c] += product * table[n, c]
    s["vague_mm"] = 0.0
    for i in range(3):
        s["flange"][i, 3] = table[0, 1 + i]
        s["vague_mm"] += abs(product * table[count - 1, 1 + i]) * (count > 1)
    _rotate(table[0, 4], table[0, 5], table[0, 6], table[0, 7], s["flange"])


@compiled
def _flange_at(s: Any, path: Floats, time_s: float) -> bool:
    """By a cubic, or by a straight line where that is surer, as between jittery stamps."""
    low, high = 0, len(path)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if path[middle, 0] <= time_s else (low, middle)
    _interpolate(s, path, time_s, low, min(len(path), 4))
    if len(path) > 2:
        first = min(low, len(path) - 2)
        sag_mm = abs((time_s - path[first, 0]) * (time_s - path[first + 1, 0])) * _BRISK_MM_S2 / 2
        if sag_mm < s["vague_mm"] or s["jitter"] > _SMOOTH_STAMPS_S:
            _interpolate(s, path, time_s, low, 2)
            s["vague_mm"] = sag_mm
    if high == len(path) or time_s < path[0, 0]:
        return -_STEP_S < time_s - path[low, 0] < _AHEAD_S
    return min(time_s - path[low, 0], path[high, 0] - time_s) < _STEP_S or (
        path[high, 0] - path[low, 0] <= LONGEST_STEP_S
    )


@compiled
def _view(s: Any, table: Floats, out: Floats) -> float:
    """From the target to the camera, after the robot's error. Returns how unsure the model is."""
    flange, twist, at = s["flange"], s["twist"], s["at"]
    _twist_from(flange, s["usual"], at)
    for i in range(7):
        twist[i] = _moved(s["per_turn"], at, i) if i < 6 else 0.0
    for i in range(3):
        flange[i, 3] += _moved(flange, s["anchor"], i)
        at[i] = flange[i, 3]
    for i in range(3):
        index = _moved(s["to_table"], at, i) + s["to_table"][i, 3]
        at[3 + i] = min(index, TABLE_NODES - 1.000001) if index > 0 else 0.0
    for corner in range(8):
        weight, node = 1.0, 0
        for i in range(3):
            upper, below = corner >> i & 1, int(at[3 + i])
            weight *= at[3 + i] - below if upper else 1 + below - at[3 + i]
            node = node * TABLE_NODES + below + upper
        for i in range(7):
            twist[i] += weight * table[node, i]
    _step(s, flange, twist)
    for i in range(3):
        flange[i, 3] -= _moved(flange, s["anchor"], i)
    holder = s["spare"]
    for i in range(3):
        for j in range(3):
            holder[i, j] = flange[j, i] if s["on_wrist"] else flange[i, j]
        back = (
            flange[0, i] * flange[0, 3] + flange[1, i] * flange[1, 3] + flange[2, i] * flange[2, 3]
        )
        holder[i, 3] = (-back if s["on_wrist"] else flange[i, 3]) - s["pivot"][i]
    _compose(holder, s["target"], flange)
    _compose(s["pose"], flange, out)
    return twist[6]


@compiled
def _residuals(s: Any, points: Floats, readings: Floats, work: Floats) -> int:
    """Per seen point, `size` rows of [Jacobian along the view's step, residual]. Counts them."""
    size, view, seen = s["size"], s["view"], 0
    for i in range(3):
        s["shift"][0, i] = view[i, 3]
        for j in range(3):
            s["rotation"][0, i, j] = view[i, j]
    for n in range(len(readings)):
        if not math.isfinite(
            readings[n, 0] + readings[n, 1] + points[n, 0] + points[n, 1] + points[n, 2]
        ):
            continue
        if size == 6:
            _rotate(readings[n, 3], readings[n, 4], readings[n, 5], readings[n, 6], s["spare"])
            for i in range(3):
                s["spare"][i, 3] = readings[n, i] * s["scale"]
            _twist_from(s["spare"], view, s["twist"])
        else:
            for i in range(3):
                s["point"][0, 0, i] = points[n, i]
            project_into(
                s["optics"], s["rotation"], s["shift"], s["point"], s["reading"], s["per_pose"]
            )
        for i in range(size):
            residual = s["twist"][i] if size == 6 else readings[n, i] - s["reading"][0, 0, i]
            weight = 1 / s["noise"][i] if math.isfinite(residual) else 0.0
            for j in range(6):
                slope = (i == j) * 1.0 if size == 6 else s["per_pose"][0, 0, i, j]
                work[seen * size + i, j] = weight * slope
            work[seen * size + i, 6] = weight * residual if weight else 0.0
        seen += 1
    return seen


@compiled
def _compress(s: Any, work: Floats, seen: int) -> float:
    """The square-root information matrix of the view, without stray points, into `normal`.

    Returns the variance that the points keep about the view that suits them best.
    """
    size, normal, twist, variance = s["size"], s["normal"], s["twist"], 1.0
    for attempt in range(8):
        for i in range(7):
            for j in range(7):
                normal[i, j] = 0.0
        total = 0.0
        for n in range(0, seen * size, size):
            weight = loss(work[n, 7] / variance, OUTLIER_SIGMAS)[1] if attempt else 1.0
            total += weight * size
            for row in range(n, n + size):
                for i in range(7):
                    for j in range(i, 7):
                        normal[i, j] += weight * work[row, i] * work[row, j]
        for i in range(6):  # Cholesky's method, passing over the directions that nothing shows
            twist[i] = normal[i, i]
        for i in range(6):
            root = 1 / math.sqrt(normal[i, i]) if normal[i, i] > 1e-10 * twist[i] + 1e-20 else 0.0
            for j in range(i, 7):
                normal[i, j] *= root
            for k in range(i + 1, 7):
                for j in range(k, 7):
                    normal[k, j] -= normal[i, k] * normal[i, j]
        if seen < 4:
            break
        for i in range(5, -1, -1):
            twist[i] = normal[i, 6]
            for j in range(i + 1, 6):
                twist[i] -= normal[i, j] * twist[j]
            twist[i] = twist[i] / normal[i, i] if normal[i, i] else 0.0
        before, variance, worst = variance, max(normal[6, 6] / max(total - 6, 2), 1.0), 0.0
        for n in range(0, seen * size, size):
            work[n, 7] = 0.0
            for row in range(n, n + size):
                left = work[row, 6]
                for j in range(6):
                    left -= work[row, j] * twist[j]
                work[n, 7] += left * left
            worst = max(worst, work[n, 7])
        if variance > 0.95 * before if attempt else worst < _RAGGED:
            break
    return variance


@compiled
def _linearise(s: Any, unsure: float, variance: float, vague_mm: float) -> None:
    normal, rows, rank = s["normal"], s["rows"], 0
    for i in range(6):
        if not normal[i, i]:
            continue
        for j in range(SIZE + 1):
            rows[rank, j] = 0.0
        per_mm2 = 0.0
        for j in range(i, 6):
            rows[rank, j] = normal[i, j]
            rows[rank, LAG] += normal[i, j] * s["per_lag"][j]
            per_mm2 += normal[i, j] ** 2 * (j > 2)
            for k in range(6):
                rows[rank, ERROR + k] += normal[i, j] * s["error"][j, k] * unsure
        for j in range(3):  # The camera's step turns about its pivot, and not about the target.
            a, b = (j + 1) % 3, (j + 2) % 3
            rows[rank, j] += (s["view"][a, 3] - s["pose"][a, 3]) * rows[rank, 3 + b]
            rows[rank, j] -= (s["view"][b, 3] - s["pose"][b, 3]) * rows[rank, 3 + a]
        rows[rank, SIZE] = normal[i, 6]
        rows[rank, JITTER] = rows[rank, LAG]
        if s["size"] < 6:
            rows[rank, SHUTTER] = rows[rank, LAG] * s["view"][1, 3] / s["view"][2, 3]
        weight = 1 / math.sqrt(variance + per_mm2 * vague_mm**2)
        for j in range(SIZE + 1):
            rows[rank, j] *= weight
        rank += 1
    s["rank"] = rank


@compiled
def _predict(s: Any, k: int, elapsed_s: float, travel_mm: float) -> None:
    mean, covariance, kept = s["means"][k], s["covariances"][k], s["gain"]
    creeping = math.exp(-elapsed_s / _CREEP_LASTS_S)
    staying = math.exp(-travel_mm / _ERROR_LASTS_MM)
    carried_s = _CREEP_LASTS_S * (1 - creeping)
    for i in range(6):
        mean[i] += carried_s * mean[RATE + i]
        for j in range(SIZE):
            covariance[i, j] += carried_s * covariance[RATE + i, j]
    for i in range(SIZE):
        kept[i] = 1.0 if i < RATE else creeping if i < ERROR else staying
    kept[SHUTTER], kept[JITTER] = 1.0, 0.0
    for i in range(SIZE):
        mean[i] *= kept[i]
        for j in range(6):
            covariance[i, j] += carried_s * covariance[i, RATE + j]
        for j in range(SIZE):
            covariance[i, j] *= kept[i] * kept[j]
    walk, creep = DRIFTS[k, 0] ** 2 * elapsed_s, DRIFTS[k, 1] ** 2 * (1 - creeping**2)
    for i in range(6):
        covariance[ERROR + i, ERROR + i] += 1 - staying**2
        for j in range(6):
            covariance[i, j] += (walk + creep * elapsed_s * carried_s / 3) * s["drift"][i, j]
            covariance[RATE + i, RATE + j] += creep * s["drift"][i, j]
    covariance[LAG, LAG] += _LAG_WALK_S**2 * elapsed_s
    covariance[JITTER, JITTER] = (_JITTER_MARGIN * s["jitter"]) ** 2


@compiled
def _correct(s: Any, k: int) -> tuple[float, float]:
    """Kalman's update into `new_*`. Returns the innovation's squares, and its log determinant."""
    mean, covariance = s["new_means"][k], s["new_covariances"][k]
    gain, rows = s["gain"], s["rows"]
    _copy(s["covariances"][k], covariance)
    for i in range(SIZE):
        mean[i] = s["means"][k, i]
    squares, determinant = 0.0, 1.0
    for row in range(s["rank"]):
        residual, variance = rows[row, SIZE], 1.0
        for i in range(SIZE):
            gain[i] = 0.0
        for j in range(SIZE):
            slope = rows[row, j]
            if slope != 0:
                residual -= slope * mean[j]
                for i in range(SIZE):
                    gain[i] += slope * covariance[j, i]
        for i in range(SIZE):
            variance += rows[row, i] * gain[i]
        root = 1 / math.sqrt(variance)
        for i in range(SIZE):
            gain[i] *= root
            mean[i] += gain[i] * root * residual
        for i in range(SIZE):
            share = gain[i]
            for j in range(SIZE):
                covariance[i, j] -= share * gain[j]
        squares, determinant = squares + residual**2 / variance, determinant * variance
    return squares, math.log(determinant)


@compiled
def _learn_jitter(s: Any, squares: float) -> None:
    """From how the frames' own offsets in time differ. A lag or a knock is the same in both."""
    k, last, last_variance = s["best"], s["offset"], s["offset_variance"]
    left = s["new_covariances"][k, JITTER, JITTER]
    precision = 1 / left - 1 / s["covariances"][k, JITTER, JITTER]
    s["offset_variance"] = np.inf
    if precision < 1 / _TELLING_S**2:
        return
    offset = s["new_means"][k, JITTER] / (left * precision)
    otherwise = squares - offset**2 / (1 / precision + s["covariances"][k, JITTER, JITTER])
    if otherwise > (math.sqrt(s["rank"]) + _GATE_SIGMAS) ** 2:
        return
    s["offset"], s["offset_variance"] = offset, 1 / precision
    if last_variance < np.inf:
        ratio = (offset - last) ** 2 / (2 * s["jitter"] ** 2 + 1 / precision + last_variance)
        s["jitter_frames"] += 1
        pace = max(_JITTER_PACES[0], _JITTER_PACES[1] / math.sqrt(1 + s["jitter_frames"] / 10))
        rise = pace if ratio < _RAGGED else 3 * pace
        step = -min(pace, _JITTER_FALL) if ratio < _MEDIAN_SQUARE else rise
        s["jitter"] = min(max(s["jitter"] * math.exp(step), _LEAST_JITTER_S), _MOST_JITTER_S)


@compiled
def _weigh(s: Any, first: int, last: int, pace: float) -> int:
    """Keep the filters' updates, unless the frame is too far from what any of them expected."""
    rank, best, own_squares, own_spread = s["rank"], s["best"], 0.0, 0.0
    for k in range(first, last):
        squares, spread = _correct(s, k)
        s["new_costs"][k] = s["costs"][k] + squares + spread
        if k == s["best"]:
            own_squares, own_spread = squares, spread
    if pace:
        _learn_jitter(s, own_squares)
    for k in range(first, last):
        best = k if s["new_costs"][k] < s["new_costs"][best] else best
    gate = (math.sqrt(rank) + (_GATE_AFTER_A_MISS if s["missed"] else _GATE_SIGMAS)) ** 2
    least = s["new_costs"][best]
    s["missed"] = not least - own_spread < gate
    beyond = gate + (rank + _TAIL) * math.log(own_squares / gate)
    s["cost"] += own_spread + (beyond if s["missed"] else own_squares)
    # Towards the noise at which as many frames are large as chance would have it, one in seven.
    large = own_squares > rank + math.sqrt(2.0 * rank)
    change = pace * (-1 / 7 if not large else 1 / 4 if s["missed"] else 6 / 7)
    s["noisiness"] = min(
        max(s["noisiness"] * (1 + change), s["quietest"]), _NOISIEST if pace else np.inf
    )
    if s["missed"]:
        return MISSES
    s["best"] = best
    for k in range(first, last):
        behind = s["new_costs"][k] - least
        source, s["costs"][k] = (best, _RESEEDED) if behind > _BEHIND else (k, behind)
        _copy(s["new_covariances"][source], s["covariances"][k])
        for i in range(SIZE):
            s["means"][k, i] = s["new_means"][source, i]
    return FITS


@entry_point
def update(
    state: Any,
    table: Floats,
    path: Floats,
    work: Floats,
    replaying: bool,
    time_s: float,
    points: Floats,
    readings: Floats,
) -> int:
    """Take in a frame, and say whether it FITS.

    A replay runs the best filter alone, and leaves `pose` and `lag` where they are, so that all
    its frames are linearised at one point. A path of one pose is a stop, where no lag shows.
    """
    s, outcome, travel_mm = state[0], BLANK, 0.0
    if len(readings):
        shown_s = time_s - s["lag"] if len(path) > 1 else path[0, 0]
        unsure, known = 1.0, False
        for back in range(1, -1, -1):
            known = _flange_at(s, path, shown_s - back * _STEP_S)
            if not back:
                _twist_from(s["flange"], s["last"], s["per_lag"])
                for i in range(6):
                    travel_mm += (s["per_lag"][i] * (LEVER_MM if i < 3 else 1.0)) ** 2
                _copy(s["flange"], s["last"])
            unsure = _view(s, table, s["earlier"] if back else s["view"])
        travel_mm = math.sqrt(travel_mm) if math.isfinite(travel_mm) else 0.0
        _twist_from(s["earlier"], s["view"], s["per_lag"])
        for i in range(6):
            s["per_lag"][i] /= _STEP_S
        seen = _residuals(s, points, readings, work)
        if seen and (not known or s["vague_mm"] > _VAGUEST_MM):
            early = not known and time_s <= path[len(path) - 1, 0] + _STEP_S < shown_s
            outcome, s["rank"] = EARLY if early else OFF_PATH, 0
            s["cost"] += (_EARLY_COST if early else OFF_PATH_COST) * min(seen * s["size"], 6)
        elif seen:
            variance, noisiness = _compress(s, work, seen), s["noisiness"]
            # What the points keep beyond their noise is a smooth error, and does not average out.
            smooth = max(variance - NOISE_DOUBT * noisiness**2, 0.0) * seen / _SMOOTH_POINTS
            total = max(variance, noisiness**2) + smooth
            _linearise(s, unsure * max(noisiness, 1.0), total, s["vague_mm"])
            ragged = variance > max(_RAGGED * noisiness**2, (_RAGGED_PX / s["noise"][0]) ** 2)
            outcome = MISSES if ragged else FITS
            s["cost"] += 6 * math.log(max(variance / noisiness**2, 1.0))
    first, last = (s["best"], s["best"] + 1) if replaying else (0, _FILTERS)
    for k in range(first, last):
        _predict(s, k, max(time_s - s["time"], 0.0), travel_mm)
    s["time"], s["travel_mm"] = max(time_s, s["time"]), s["travel_mm"] + travel_mm
    if outcome <= MISSES:
        pace = 0.0 if replaying else _NOISE_PACE if len(path) > 1 else _NOISE_PACE_AT_STOPS
        outcome = max(outcome, _weigh(s, first, last, pace))
    best, s["error_mm2"] = s["best"], 0.0
    for i in range(6):
        for j in range(6):
            s["error_mm2"] += s["metric"][i, j] * s["covariances"][best, i, j]
    if not replaying:
        for i in range(RATE):
            s["twist"][i] = s["means"][best, i]
            for k in range(_FILTERS):
                s["means"][k, i] -= s["twist"][i]
        _step(s, s["pose"], s["twist"])
        s["lag"] += s["twist"][LAG]
    return outcome
