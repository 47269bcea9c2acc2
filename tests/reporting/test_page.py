import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
from PIL import Image

import tf_lifelong
from tests.support import sample
from tf_lifelong.reporting.charts import BOTTOM, HEIGHT, LEFT, RIGHT, TOP, WIDTH, Line, line_chart

DIGITS = sample("mnist", range(3))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def shows(self, image):
        pngs = (base64.b64decode(link.partition("base64,")[2]) for link in self.links)
        strips = (np.asarray(Image.open(io.BytesIO(png))) for png in pngs if png)
        return any(np.array_equal(strip[:, : image.shape[1]], image) for strip in strips)


def test_training_writes_a_self_contained_page_without_real_images(tiny_run):
    page = Page(tiny_run / "report.html")
    assert all(link.startswith("data:") for link in page.links)
    assert "script" not in page.tags
    for part in ("Accuracy", "Forgetting by epoch", "Replay risk", "Version 1", "Interpolations"):
        assert part in page.text
    assert "shows real images" not in page.text
    assert not page.shows(DIGITS["x_test"][0])


def test_a_page_with_real_images_says_so(tiny_run, tmp_path):
    page = Page(tf_lifelong.report(tiny_run, DIGITS, out=tmp_path / "r.html", compare=tiny_run))
    assert page.shows(DIGITS["x_test"][0])
    assert "This page shows real images" in page.text
    assert page.text.count("by class (overlap") == 2


def test_odd_names_stay_text(tiny_model, tmp_path):
    odd = '"><script>alert(1)</script>{{ 7 * 7 }}'
    catalog = replace(tiny_model.catalog, tasks=("digits", odd), classes=(odd, "<i1>", *"abc"))
    model = replace(tiny_model, catalog=catalog).with_record(name=odd)
    page = Page(tf_lifelong.report(model, out=tmp_path / "r.html"))
    assert not page.tags & {"script", "i1"}
    assert odd in page.text


def test_a_chart_spans_its_values_with_round_ticks():
    chart = line_chart("title", [Line("a", "red", [(0, 0), (4, 100)])], boundaries=[2, 4])
    assert chart.lines[0].points == [(LEFT, HEIGHT - BOTTOM), (WIDTH - RIGHT, TOP)]
    assert list(chart.y_ticks) == ["0", "50", "100"]
    assert chart.boundaries == [(LEFT + WIDTH - RIGHT) / 2]
