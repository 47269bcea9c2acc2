import base64
import io
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tf_lifelong
from tests.support import sample
from tf_lifelong.backbones.backbone import Backbone
from tf_lifelong.model.catalog import Catalog, Pair
from tf_lifelong.model.model import Suspect
from tf_lifelong.model.records import Confusion, Event, Retention, TaskRecord
from tf_lifelong.reporting.charts import BOTTOM, HEIGHT, LEFT, RIGHT, TOP, WIDTH, Line, line_chart
from tf_lifelong.reporting.page import write_report

DIGITS = sample("mnist", range(3))
RECALL, CONFUSED = "How well is each class recognised?", "What is confused with what?"
NEEDS, DRAWN = "Which classes need more images?", "What does the model draw?"


class Page(HTMLParser):
    """The text of a page, its links, and the rows of the tables under each heading."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text, self.rows = set(), [], "", {}
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]
        if tag in ("h2", "th", "td"):
            self.start = len(self.text)
        elif tag == "tr":
            self.table.append([])

    def handle_endtag(self, tag):
        if tag == "h2":
            self.table = self.rows.setdefault(self.text[self.start :], [])
        elif tag in ("th", "td"):
            self.table[-1].append(self.text[self.start :])

    def handle_data(self, data):
        self.text += data

    def shows(self, image):
        pngs = (base64.b64decode(link.partition("base64,")[2]) for link in self.links)
        strips = (np.asarray(Image.open(io.BytesIO(png))) for png in pngs if png)
        return any(np.array_equal(strip[:, : image.shape[1]], image) for strip in strips)


@pytest.fixture
def page_of(tmp_path):
    def write(model):
        write_report(tmp_path / "page.html", model, pictures=False)
        return Page(tmp_path / "page.html")

    return write


@pytest.fixture
def pets(photo_run):
    """A model's records, with figures to work out by hand. Dogs came in both tasks."""
    kept = {"kept": 0.5, "kept_overall": 0.5, "task": "home"}
    home = TaskRecord(
        name="home",
        version=1,
        accuracy=(90.0,),
        class_scores={"cat": 100.0, "dog": 80.0},
        held_out={"cat": 50, "dog": 50},
        confusions=(Confusion(label="dog", mistaken_for="cat", percent=20),),
    )
    wild = TaskRecord(
        name="wild",
        version=2,
        accuracy=(None, 85.0),
        class_scores={"dog": 100.0, "fox": 70.0, "owl": 100.0},
        held_out={"dog": 50, "fox": 30, "owl": 1},
        confusions=(Confusion(label="fox", mistaken_for="dog", percent=30),),
        retention=(
            Retention(label="cat", estimated_score=50, **kept),
            Retention(label="dog", estimated_score=40, **kept),
        ),
    )
    pairs = Pair(0, 0, 100), Pair(0, 1, 100), Pair(1, 1, 300), Pair(1, 2, 90), Pair(1, 3, 4, False)
    model = tf_lifelong.load(photo_run)
    return replace(
        model,
        backbone=None,
        config=model.config.model_copy(update={"generator": True}),
        catalog=Catalog(("home", "wild"), ("cat", "dog", "fox", "owl"), pairs),
        records=(home, wild),
        history=tuple(
            Event(version=r.version, action="learn", subject=(r.name,)) for r in (home, wild)
        ),
    )


def test_the_page_answers_each_question_and_marks_estimates(pets, page_of):
    page = page_of(pets)
    assert page.rows[RECALL] == [
        ["Class", "Images", "Held out", "Version 1", "Now"],
        ["cat", "100", "50", "100.0", "~50.0"],
        ["fox", "90", "30", "", "70.0"],
        ["dog", "400", "100", "80.0", "~85.0"],
        ["owl", "4", "1", "", "100.0"],
    ]
    assert page.rows[CONFUSED][1:] == [
        ["fox", "dog", "wild", "2", "30.0"],
        ["dog", "cat", "home", "1", "20.0"],
    ]
    reasons = {row[0]: row[-1] for row in page.rows[NEEDS][1:]}
    assert list(reasons) == ["cat", "fox", "owl"]
    assert ("have fallen" in reasons["cat"], reasons["fox"]) == (True, "Its recall is low.")
    assert re.search("only 1 held out.*10 different images.*not replayed", reasons["owl"])
    assert page.rows["How well is each task kept?"][1] == ["home", "90.0", "~45.0"]
    assert "Average accuracy over the tasks (%)~65.0" in page.text
    assert "run tf-lifelong report RUN" in page.text
    assert page.text.index("History") < page.text.index("papers")


def test_the_headline_names_a_task_that_it_leaves_out(pets, page_of):
    unscored = pets.records[0].model_copy(update={"class_scores": {}, "accuracy": (None,)})
    page = page_of(replace(pets, records=(unscored, pets.records[1])))
    assert "The average leaves out home" in page.text


def test_suspects_are_named_only_by_the_update_that_found_them(pets, page_of):
    model = replace(pets, suspects=(Suspect("<b>\udcff.jpg", "fox", "dog", 0.987),))
    rows = page_of(model).rows["Which files look mislabelled?"]
    assert rows[1:] == [["<b>\\udcff.jpg", "fox", "dog", "98.7"]]
    assert ".jpg" not in page_of(model.as_next_version("forget")).text


def test_a_thousand_classes_show_the_weakest_and_fold_the_others(pets, page_of):
    scores = {f"c{n}": 100 - n / 10 for n in range(1000)}
    catalog = Catalog(("all",), tuple(scores), tuple(Pair(0, n, 50) for n in range(1000)))
    record = TaskRecord(name="all", version=2, accuracy=(50.0,), class_scores=scores)
    page = page_of(replace(pets, catalog=catalog, records=(record,)))
    unfolded = re.sub("<details>.*?</details>", "", page.source, flags=re.DOTALL)
    assert set(re.findall(r">c(\d+)<", unfolded)) == {str(n) for n in range(980, 1000)}
    assert len(page.rows[RECALL]) == 1002


def test_a_merged_class_has_only_estimates_from_before_the_merge(photo_run, page_of):
    page = page_of(tf_lifelong.merge(tf_lifelong.load(photo_run), "sky", "tower", into="up"))
    first_version = {row[0]: row[3] for row in page.rows[RECALL][1:]}
    assert first_version.keys() == {"up", "trees", "petals"}
    assert first_version["up"].startswith("~")


def test_the_page_names_nothing_that_was_forgotten(photo_run, tmp_path):
    run = shutil.copytree(photo_run, tmp_path / "run")
    tf_lifelong.rename(run, "sky", "heaven")
    tf_lifelong.rename(run, "trees", "wood")
    tf_lifelong.merge(run, "tower", "petals", into="tower")
    tf_lifelong.rollback(run, 4)
    assert "merged 'tower', 'petals' into 'tower'" in Page(run / "report.html").text
    tf_lifelong.forget(run, task="summer")
    page = Page(run / "report.html")
    assert not re.search("trees|wood|petals|summer", page.source)
    assert [row[-1] for row in page.rows["History"][1:]] == [
        "forgot a class or a task",
        "returned to version 4",
        "merged some classes",
        "renamed a class or a task",
        "renamed 'sky' to 'heaven'",
        "learned a task",
        "learned 'spring'",
    ]


def test_a_page_without_pictures_imports_nothing_heavy(run_copy, photo_run, tmp_path):
    program = (
        "import sys, tf_lifelong as t; t.rename(sys.argv[1], '0', 'zero');"
        "t.report(sys.argv[2], out=sys.argv[3]);"
        "print({'tensorflow', 'sklearn', 'scipy'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, run_copy, photo_run, tmp_path / "r.html"]
    assert subprocess.check_output(command, text=True) == "set()\n"
    assert "the model has no generator" in Page(tmp_path / "r.html").text


def test_training_writes_a_self_contained_page_without_real_images(tiny_run):
    page = Page(tiny_run / "report.html")
    assert all(link.startswith("data:") for link in page.links)
    assert "script" not in page.tags
    assert {"Accuracy and replay risk by epoch", "Interpolations", "Losses"} < set(page.rows)
    assert page.rows[DRAWN][0] == ["", "Version 1", "Version 2"]
    assert "shows real images" not in page.text
    assert not page.shows(DIGITS["x_test"][0])


def test_a_page_with_real_images_says_so(tiny_run, tmp_path):
    page = Page(tf_lifelong.report(tiny_run, DIGITS, out=tmp_path / "r.html", compare=tiny_run))
    assert page.shows(DIGITS["x_test"][0])
    assert "This page shows real images" in page.text
    assert page.text.count("by class (overlap") == 2


def test_earlier_versions_draw_under_todays_names_which_stay_text(run_copy):
    odd = '"><script>alert(1)</script>{{ 7 * 7 }}'
    tf_lifelong.rename(run_copy, "0", odd)
    tf_lifelong.rename(run_copy, "digits", "<i1>", task=True)
    page = Page(tf_lifelong.report(run_copy))
    assert not page.tags & {"script", "i1"}
    assert page.rows[DRAWN][:2] == [["", "Version 1", "Version 4"], [odd, "", ""]]


def test_no_version_from_before_forgetting_draws(run_copy):
    tf_lifelong.forget(run_copy, label="1", progress=False)
    assert Page(run_copy / "report.html").rows[DRAWN][:3] == [
        ["", "Version 3"],
        ["0", ""],
        ["2", ""],
    ]


def test_a_backbone_sees_no_generated_image_and_a_tiny_class_is_not_drawn(
    drawing_run, tmp_path, monkeypatch
):
    monkeypatch.delattr(Backbone, "features")
    page = Page(tf_lifelong.report(drawing_run, out=tmp_path / "r.html"))
    assert [row[0] for row in page.rows[DRAWN][1:]] == ["sky", "tower"]
    assert {"Reconstructions", "Latent space"} < set(page.rows)
    assert "not drawn until" in {row[0]: row[-1] for row in page.rows[NEEDS]}["lake"]


def test_the_page_has_only_the_pictures_that_the_parts_allow(tiny_model, tmp_path):
    config, catalog = tiny_model.config, tiny_model.catalog
    gan = replace(
        tiny_model,
        config=config.model_copy(
            update={"model": config.model.model_copy(update={"encodes": False})}
        ),
        weights={
            name: w for name, w in tiny_model.weights.items() if not name.startswith("encoder")
        },
        catalog=catalog.withholding([0, 1, 2]),
    )
    page = Page(tf_lifelong.report(gan, DIGITS, out=tmp_path / "r.html"))
    assert [row[0] for row in page.rows[DRAWN][1:]] == list(catalog.classes[3:])
    assert ("Reconstructions" in page.rows, "shows real images" in page.text) == (False, False)
    undrawn = replace(tiny_model, catalog=catalog.withholding(range(5)))
    assert "img" not in Page(tf_lifelong.report(undrawn, out=tmp_path / "r.html")).tags


def test_a_model_without_labels_says_so(pets, page_of):
    catalog, record = Catalog(("all",), (), (Pair(0, -1, 50),)), TaskRecord(name="all", version=2)
    assert "learned no labels" in page_of(replace(pets, catalog=catalog, records=(record,))).text


def test_a_format_1_model_gets_its_page(tmp_path):
    run = Path(__file__).parents[1] / "fixtures/format-1/vaegan"
    page = Page(tf_lifelong.report(run, out=tmp_path / "r.html"))
    assert {row[0] for row in page.rows[RECALL][1:]} == set(tf_lifelong.load(run).catalog.classes)
    assert "uncertain" not in page.text  # It does not say how many images were held out.
    assert "kept no record of them" in page.text


def test_a_chart_spans_its_values_with_round_ticks():
    chart = line_chart("title", [Line("a", "red", [(0, 0), (4, 100)])], boundaries=[2, 4])
    assert chart.lines[0].points == [(LEFT, HEIGHT - BOTTOM), (WIDTH - RIGHT, TOP)]
    assert list(chart.y_ticks) == ["0", "50", "100"]
    assert chart.boundaries == [(LEFT + WIDTH - RIGHT) / 2]
