"""The stories, by the names that `--story` takes."""

from psom.sim.story.pick_story import PickStory
from psom.sim.story.stage import Stage
from psom.sim.story.story import Story

STORIES: dict[str, type[Stage]] = {"paper": Story, "board": PickStory}
