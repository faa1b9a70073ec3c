import re
import runpy
from contextlib import chdir
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
# The guide's code needs the files that its commands write, so the guide has a test of its own.
WITH_CODE = [p for p in PAGES if PYTHON_BLOCK.search(p.read_text("utf-8")) and p.stem != "guide"]


def name_of(path):
    return str(path.relative_to(ROOT))


def run_python(script, folder):
    with chdir(folder):
        runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", WITH_CODE, ids=name_of)
def test_the_examples_run(page, tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(PYTHON_BLOCK.findall(page.read_text("utf-8"))), "utf-8")
    run_python(script, tmp_path)


@pytest.mark.parametrize("script", sorted(ROOT.glob("docs/gallery/*.py")), ids=name_of)
def test_the_gallery_draws_its_pictures(script, tmp_path):
    run_python(script, tmp_path)
    name = script.with_suffix(".png").name
    with Image.open(tmp_path / name) as drawn, Image.open(script.with_name(name)) as shown:
        assert drawn.size == shown.size


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
