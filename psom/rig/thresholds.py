"""Every limit by which `fit`, `adapt` and `check` decide something, each with its reason.

What is believed before any data is in `model/priors.py`. Costs are -2 log of a probability, and
sigmas are standard deviations of the noise.
"""

# Size: the limits of a recording, far above real use.
MAX_ROWS, MAX_CAMERAS, MAX_JOINTS, MAX_SETUPS = 100_000, 16, 32, 200
MAX_OBSERVATIONS = 10_000  # rows of a light for a learner of several set-ups
# With more frames than these in a fit, the model's error is far below the noise.
MOST_VIEWS, MOST_POINTS = 150, 700
MOST_VISITS = 4  # to one pose; further ones repeat the robot's error there
MOST_KEPT_POSES = 40  # in a model, to average errors over and to advise from
INDEPENDENT_AFTER_S = 0.4  # Frames of a moving robot that are nearer in time share their errors.
FEWEST_ON_A_PATH = 60  # frames, however alike they are

# Enough data: two poses more than fix a camera, so that some can be held out.
FEWEST_VIEWS = 4
FEWEST_POSITIONS = {2: 6, 3: 8}  # of a single point, over a plane and over a volume
FEW_POSITIONS = 16  # So few cannot tell a rough error from noise.
SPARE_VALUES = 2  # that check a camera's pose; with one, a second fault can hide the first
FRAMES_FOR_A_LENS = 10  # enough to choose among rough focal lengths for a start
FEWEST_SETUPS = 4  # Fewer keep any rule by chance.
SAME_PLACE_MM = 10.0  # A light seen within this of an earlier place adds no check.
ON_A_PLANE = 0.01  # of a recorded plane's length: a point that is nearer to it counts as on it
LEVER_MM = 200.0  # about a tool's length, at which a turn of the flange counts as a shift
STILL_DEG = 0.1  # a controller's jitter; a third of a mm at the end of a 200 mm tool
TURNED_DEG = 2.0  # Under this, the robot's own errors rival what a turn of the tool shows.
WELL_TURNED_DEG = 20.0  # enough to place a target well

# Outliers: one rule, `robust.gross`, for views and for single detections.
OUTLIER_SIGMAS = 6.0  # A detection this far off counts half. Gaussian noise loses under 1%.
# A lone point cannot tell a small outlier from the model's own error. It is kept within this
# many pixels or this share of the readings' radius, whichever is less.
HARMLESS_PX, HARMLESS_SHARE = 5.0, 0.02
MOST_OUTLIERS = 0.3  # of a camera's views; beyond that, the good ones cannot be told
MOST_STRAYS = 0.2  # of the rows of a few looks, which outvote less well
JUDGING_ROWS = 256  # enough to compare the fits to random subsets by their median misfit
ASTRAY_MEDIANS = 5.0  # times the median misfit of a closed-form start
LEAST_NOISE = 1e-3  # px or mm; keeps the weights finite on exact data

# Chance: a sum of squares is too large beyond this many sigmas, which is once in a thousand.
CHANCE_SIGMAS = 3.3
NOISE_DOUBT = 1.5  # of a variance: the noise is itself an estimate, and rarely quite Gaussian
WILD = 100.0  # times that sum of squares: nothing is learned from looks that are so far off
SIGNIFICANT_SIGMAS = 3.0  # for one value that is worth telling the user

# Evidence: the probabilities at which an explanation counts.
NEGLIGIBLE = 1e-4  # Below this, an explanation changes no result and is dropped.
RIVAL = 0.02  # from which one that would make the result wrong is a doubt
SUSPECT = 0.15  # the same for a knock in a recording, which smooth errors mimic more often
PROBABLE = 0.9  # from which a fit adopts one
CERTAIN = 0.99  # from which one is reported as a fact
DECISIVE_COST = 30.0  # An alternative that costs so much more is ruled out, 3 million to 1.
FISHEYE_MARGIN = 8.0  # of cost. Other tools take an ordinary lens more readily.

# Harm.
WRONG = 2.5  # times the expected error: the robot itself misses by less nearly always
# A possible error that is not ruled out adds at least this share of its square to the expected
# error's. If it proves real, it is then within WRONG times the expected error.
LEAST_RIVAL_WEIGHT = 2 / WRONG**2
UNLUCKY_SIGMAS = 2.81  # Once in 200 is so far off. Even then a restored model must not be wrong.
VAGUE = 6.0  # times a model's earlier error, beyond which a restored one is of little use
FINE_SHARE = 0.005  # of the workspace's size: an error that is small whatever it was before
MOST_REFOCUS = 0.05  # of a focal length, in `adapt`; a zoomed lens needs a new fit
MOST_FARTHER = 10.0  # or nearer, in `adapt`, than a camera stood from the workspace in the fit
USELESS_SHARE = 0.03  # of the workspace's diagonal, or of a camera's distance
HARMFUL_SIGMAS = 2.0  # A smaller shift at most doubles the error, and may be the model's own.
LOOSE_MM = 2.0  # An industrial arm repeats to a twentieth of this.
WORTH_MORE_POSES = 0.1  # of the expected error

# Mistakes. Misfits are shares of the motion, or in rad, by a closed-form start with a rough lens.
CLEARLY_BETTER = 2.5  # times less misfit with a mistake undone
ALIKE = 1.2  # Misfits or noises within this factor are as good as equal.
ROUGH_FIT = 0.2  # what a start leaves of a right recording at worst
CLOSE_FIT = 0.06  # what it leaves of most, as by distortion and the robot's errors
MENDED = 0.2  # of a view's residual, left once its mistake is undone
MOST_UNEXPLAINED = 0.12  # of the frames, beside those that a mistake explains
MOST_NOISE = 0.08  # of the readings' radius; noisier ones do not follow the robot
OTHER_UNIT = 4.0  # No printed size or depth is off by this factor, and every other unit is.
OFF_CENTRE = 0.15  # of an image, for a principal point; 1280 x 720 taken for 1920 x 1080 gives 0.17
FROZEN_OVER_MM = 20.0  # Any camera's readings change when the flange moves this far.

# The arm in photographs. Support is the share of its contour on an edge, beyond what chance gives.
FEWEST_PHOTOGRAPHS, MOST_PHOTOGRAPHS = 2, 16  # to see what moves; beyond which nothing is gained
MOST_PHOTOGRAPHS_TO_ADAPT = 6  # also in `check`; these have only a pose to find
EDGE_REACH_PX = 6  # across a fitted outline, within which its edges are sought
SUPPORTED = 0.3  # Right poses have 0.4 to 0.85, and wrong ones up to 0.2.
VIEW_SUPPORTED = 0.15  # A photograph with less does not show the arm where its joints put it.
RIVAL_SUPPORT = 0.8  # of the best pose's, from which another makes it ambiguous
COARSE_SHARE = 0.01  # of an arm's reach: what one photograph of it can be asked to place it to
SAME_ARM_MM = 8.0  # A controller's own calibration moves the flange less far from its URDF's.

# Time.
ROW_S = 1 / 30  # what a row without a stamp is taken to last
SLOWEST_SHARE = 0.3  # of a moving robot's frames are weighed, as a wrong time shifts them least
OUT_OF_ORDER_S = 1.0  # by which stamps may be, as messages of several threads overtake each other
LAG_STEP_S = 0.05  # between the first guesses of a lag; a fit goes on from so near
KNOWN_LAG_S = 0.02  # a standard deviation; a lag that is known less well is not reported
