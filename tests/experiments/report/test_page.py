import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from psom.experiments.report.page import (
    Answer,
    Heading,
    Listing,
    Picture,
    Table,
    Text,
    write_page,
)
from psom.experiments.report.style import drawing, figure_bytes

LABEL = '"><script>alert(1)</script> $x^$ 左'


def figure():
    with drawing(1.5, 3) as made:
        made.subplots().set_title(LABEL)
    return made


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.filterwarnings("error")
def test_a_label_stays_text_in_every_block_and_in_the_figure(tmp_path):
    blocks = [
        Answer(LABEL, [LABEL]),
        Heading(LABEL),
        Text(LABEL),
        Table([LABEL], [[LABEL]], LABEL),
        Picture(figure_bytes(figure()), LABEL),
        Listing(LABEL, LABEL),
    ]
    write_page(tmp_path / "page.html", LABEL, blocks)
    page = Parsed((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert page.texts.count(LABEL) == 12
    assert "script" not in dict(page.tags)
    image = dict(page.tags)["img"]
    assert image["alt"] == LABEL
    svg = ElementTree.fromstring(base64.b64decode(image["src"].partition(",")[2]))
    assert LABEL in svg.itertext()


@pytest.mark.parametrize("kind", ["svg", "pdf", "png"])
def test_the_same_figure_gives_the_same_bytes(kind):
    assert figure_bytes(figure(), kind) == figure_bytes(figure(), kind)


def test_backticks_become_code_and_late_columns_get_a_line_of_their_own(tmp_path):
    table = Table(list("abcdefg"), [[*"12345", "0", "six"]])
    write_page(tmp_path / "page.html", "", [Text("Run `psom <adapt>`."), table])
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Run <code>psom &lt;adapt&gt;</code>." in page
    assert '<td colspan="5"><span>g: six</span>' in page
