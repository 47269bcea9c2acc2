"""`forget`, and what erasing leaves in a run folder."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import tf_lifelong as tl
from tests.support import TINY, contents, photos, sample
from tf_lifelong.store.erasure import mentions
from tf_lifelong.store.files import PICTURE_MARK

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1/vaegan"
PHOTOS, _ = photos("sky", "tower", "trees", "petals", per_class=5, seed=1)


@pytest.fixture
def run(photo_run, tmp_path):
    return shutil.copytree(photo_run, tmp_path / "run")


@pytest.fixture(scope="module")
def trained(tiny_backbone):
    def train(**tasks):
        settings = {"backbone": tiny_backbone, "generator": False, "accept_labels": True}
        return tl.train(*tasks.values(), names=list(tasks), **settings)

    return train


def holders(run, *names):
    """Return the files whose path or content has one of the names, as text or as NumPy's text."""
    spellings = [name.encode(code) for name in names for code in ("utf-8", "utf-32-le")]
    found = [str(p.relative_to(run)) for p in run.rglob("*") if any(n in p.name for n in names)]
    return found + [
        str(p) for p, data in contents(run).items() if any(s in data for s in spellings)
    ]


def assert_same_statistics(model, other):
    assert model.catalog == other.catalog
    for table in ("statistics", "training_filter"):
        for name, array in getattr(other, table).arrays().items():
            np.testing.assert_array_equal(getattr(model, table).arrays()[name], array, strict=True)
    np.testing.assert_array_equal(model.classify(PHOTOS).label, other.classify(PHOTOS).label)


def test_the_statistics_are_those_of_a_model_that_never_saw_it(trained):
    tasks = {
        "first": photos("sky", "tower", "trees"),
        "unlabelled": photos("lake")[0],
        "second": photos("tower", "petals", seed=2),
        "third": photos("leaves"),
    }
    model = trained(**tasks)
    without_tower = {"first": photos("sky", "trees"), "second": photos("petals", seed=2)}
    assert_same_statistics(tl.forget(model, label="tower"), trained(**tasks | without_tower))
    for task, request in {
        "third": {"label": "leaves"},
        "second": {"task": "second"},
        "unlabelled": {"task": "unlabelled"},
    }.items():
        others = {name: source for name, source in tasks.items() if name != task}
        assert_same_statistics(tl.forget(model, **request), trained(**others))


def test_a_model_may_be_left_without_classes_but_not_without_tasks(trained):
    model = tl.forget(trained(first=photos("sky"), second=photos("lake")[0]), label="sky")
    assert (model.catalog.tasks, model.catalog.classes) == (("second",), ())
    assert set(model.classify(PHOTOS).label) == {""}
    with pytest.raises(tl.LifelongError, match="all that the model knows"):
        tl.forget(model, task="second")
    assert set(tl.learn(model, photos("trees")).classify(PHOTOS).label) == {"trees"}


def test_forgetting_the_last_task_gives_back_what_it_took(run):
    before = tl.info(run)["classes"]
    twin = photos("sky", seed=3)[0], ["heaven"] * 40
    tl.learn(run, twin, name="bad", accept_labels=True, accept_forgetting=True)
    tl.forget(run, task="bad")
    for now, then in zip(tl.info(run)["classes"], before, strict=True):
        assert now["estimated_recall"] == pytest.approx(then["estimated_recall"])


def test_what_was_forgotten_can_be_learned_again(run):
    tl.forget(run, label="petals")
    assert "petals" in tl.learn(run, photos("trees", "petals"), name="summer").catalog.classes


def test_networks_forget_a_task_and_everything_that_named_it_is_erased(run_copy):
    before = tl.load(run_copy)
    before.generate(20, seed=0).save(run_copy / "drawn.npz")
    tl.report(run_copy, out=run_copy / "old.html")
    shutil.copy(run_copy / "models/2/arrays.npz", run_copy / "checkpoint.npz")
    model = tl.forget(run_copy, task="clothes", erase=True, progress=False)
    assert model.catalog.classes == ("0", "1", "2")
    assert set(model.generate(50, seed=0).label) == {"0", "1", "2"}
    assert not holders(run_copy, "clothes", "Trouser", "T-shirt")
    assert not {"logs", "checkpoint.npz", "old.html"} & {path.name for path in run_copy.iterdir()}
    assert tl.info(run_copy)["versions"] == [1, 3]


def test_a_backbone_keeps_exact_statistics_beside_new_networks(tiny_backbone, trained):
    settings = TINY | {"backbone": tiny_backbone, "shape": "16x16x3", "progress": False}
    before = tl.train(photos("sky", "tower", "trees"), names=["first"], **settings)
    model = tl.forget(before, label="sky", progress=False)
    assert set(model.generate(30, seed=0).label) == {"tower", "trees"}
    never = trained(first=photos("tower", "trees")).statistics
    np.testing.assert_array_equal(model.statistics.mean, never.mean)


def test_a_format_1_model_forgets_and_learns_on(tmp_path):
    run = shutil.copytree(FORMAT_1, tmp_path / "run")
    before = tl.rename(run, "1", "unity")
    model = tl.forget(run, label="unity", erase=True, progress=False)
    assert (model.catalog.tasks, model.catalog.classes) == (("first", "second"), ("0", "2", "3"))
    for name, array in model.weights.items():
        if name.endswith("kernel") and array.size > 100:
            likeness = np.corrcoef(array.ravel(), before.weights[name].ravel())[0, 1]
            assert abs(likeness) < 0.5, f"{name} was carried over"
    assert tl.info(run)["versions"] == [4]
    assert not holders(run, "unity")
    more = {"accept_labels": True, "accept_forgetting": True, "training": {"max_steps": 2}}
    model = tl.learn(run, sample("mnist", [7]), progress=False, **more)
    assert model.catalog.classes == ("0", "2", "3", "7")


def test_networks_that_could_learn_nothing_are_not_replaced(tiny_model):
    model = replace(tiny_model, catalog=tiny_model.catalog.withholding([3, 4]))
    with pytest.raises(tl.LifelongError, match="nothing to learn from"):
        tl.forget(model, task="digits")


def rename(old, new, task=False):
    return lambda run: tl.rename(run, old, new, task=task)


def merge(*classes, into):
    return lambda run: tl.merge(run, *classes, into=into)


def rollback(version):
    return lambda run: tl.rollback(run, version)


def forget(label, erase=False):
    return lambda run: tl.forget(run, label=label, erase=erase)


def learn(*classes, name):
    return lambda run: tl.learn(run, photos(*classes, seed=5), name=name, accept_labels=True)


# What happened, the class that is then erased, the names that must go, and the versions that stay.
PASTS = {
    "nothing": ([], "petals", [], [1]),
    "renamed twice": (
        [rename("petals", "blossom"), rename("blossom", "bloom")],
        "bloom",
        ["petals", "blossom"],
        [1],
    ),
    "merged": ([merge("tower", "petals", into="sights")], "sights", ["tower", "petals"], []),
    "renamed and rolled back": (
        [rename("petals", "blossom"), rollback(2)],
        "petals",
        ["blossom"],
        [1],
    ),
    "merged and rolled back": (
        [merge("tower", "petals", into="sights"), rollback(2)],
        "petals",
        ["sights"],
        [1],
    ),
    "rolled back to before it": ([rollback(1)], "petals", [], [1]),
    "forgotten": ([rename("petals", "blossom"), forget("blossom")], "blossom", ["petals"], [1]),
    "forgotten under a later name": (
        [rename("petals", "blossom"), forget("blossom")],
        "petals",
        ["blossom"],
        [1],
    ),
    "forgotten before another erasure": (
        [rename("petals", "blossom"), forget("blossom"), forget("sky", True), rename("trees", "x")],
        "blossom",
        ["petals"],
        [],
    ),
    "forgotten and learned again": (
        [rename("tower", "leaves"), forget("leaves"), learn("leaves", name="autumn")],
        "leaves",
        ["tower"],
        [],
    ),
    "a task named after it": ([rename("spring", "Petals2024", True)], "petals", ["Petals"], [1]),
    "a task that had its name": (
        [rename("spring", "petals", True), rename("petals", "april", True)],
        "petals",
        [],
        [1],
    ),
}


@pytest.mark.parametrize(("steps", "label", "former", "kept"), PASTS.values(), ids=PASTS)
def test_erasing_leaves_none_of_its_names(run, steps, label, former, kept):
    for step in steps:
        step(run)
    before = tl.load(run)
    model = tl.forget(run, label=label, erase=True)
    assert not holders(run, label, *former)
    assert tl.info(run)["versions"] == [*kept, before.version + 1]
    assert model.catalog.classes == tuple(name for name in before.catalog.classes if name != label)
    assert [event.version for event in model.history] == list(range(1, model.version + 1))


def test_a_class_that_lives_on_under_another_name_is_not_reported_as_erased(run):
    tl.merge(run, "petals", "trees", into="plants")
    before = contents(run)
    with pytest.raises(tl.LifelongError, match="still knows the class 'petals', as 'plants'"):
        tl.forget(run, label="petals", erase=True)
    assert contents(run) == before


def test_a_name_that_another_class_has_taken_stays(run):
    tl.rename(run, "petals", "blossom")
    tl.rename(run, "trees", "petals")
    assert tl.forget(run, label="blossom", erase=True).catalog.classes == ("sky", "tower", "petals")
    assert not holders(run, "blossom")


def test_erasing_a_task_takes_the_names_of_the_classes_that_only_it_had(run):
    tl.learn(run, photos("trees", "lake", seed=2), name="autumn")
    tl.rename(run, "petals", "blossom")
    tl.rename(run, "summer", "july", task=True)
    tl.forget(run, task="july")
    model = tl.forget(run, task="july", erase=True)
    assert model.catalog.classes == ("sky", "tower", "trees", "lake")
    assert not holders(run, "summer", "july", "petals", "blossom")


def test_a_class_of_a_rejected_update_is_erased(run):
    with pytest.raises(tl.ForgettingError):
        twin = photos("sky", seed=3)[0], ["heaven"] * 40
        tl.learn(run, twin, accept_labels=True, gate={"min_retention": 0.99})
    assert holders(run, "heaven")
    tl.forget(run, label="heaven", erase=True)
    assert not holders(run, "heaven")


@pytest.mark.parametrize("name", ["petals", "0", "cat", "=größe"])
def test_erasing_deletes_our_outputs_and_never_the_users_files(run, tmp_path, caplog, name):
    model = tl.load(run) if name == "petals" else tl.rename(run, "petals", name)
    tl.classify(run, PHOTOS, run / "out/answers.csv")
    for suffix in (".csv", ".npz"):
        model.encode(PHOTOS[:1]).save(run / f"out/encoded{suffix}")
    (run / "out/info.json").write_text(json.dumps(tl.info(run)))
    model.save(run / "backup")
    (run / "drawn/summer/petals").mkdir(parents=True)
    mark = PngInfo()
    mark.add_text("Comment", PICTURE_MARK)
    Image.fromarray(PHOTOS[0]).save(run / "drawn/summer/petals/000000.png", pnginfo=mark)

    own, outside = run / "own", tmp_path / "outside"
    (own / "summer" / name).mkdir(parents=True)
    Image.fromarray(PHOTOS[0]).save(own / "summer" / name / "000000.png")
    np.savez(own / "images.npz", x=PHOTOS, y=[name] * len(PHOTOS))
    (own / "labels.csv").write_text(f"file,label\na.png,{name}\n", encoding="utf-8")
    (own / "budget.csv").write_text("category,cost\nlocation,100\n")
    (own / "page.html").write_text("<title>category 10</title>")
    (own / "tasks.json").write_text(json.dumps({"version": 2, "tasks": [name]}))
    (own / "settings.json").write_text('{"category": 10}')
    tl.classify(run, PHOTOS[:2], own / "only-sky.csv")
    tl.classify(run, PHOTOS, outside / "answers.csv")
    (run / "link").symlink_to(outside)
    (run / "link.csv").symlink_to(outside / "answers.csv")
    before = contents(own), contents(outside)

    tl.forget(run, label=name, erase=True)
    assert (contents(own), contents(outside)) == before
    assert not (run / "out").exists() and not (run / "drawn").exists()
    assert not (run / "backup/models").exists()
    assert "own/labels.csv" in caplog.text and "own/images.npz" in caplog.text
    assert "budget.csv" not in caplog.text


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("Cats_2024", "cat", True),
        ("cat7", "cat", True),
        ("location", "cat", False),
        ("AcmeCorpPhotos", "acmecorp", True),
        ("week-0", "0", False),
        ("猫の写真", "猫", True),
    ],
)
def test_a_short_name_is_mentioned_only_as_a_word(text, name, expected):
    assert mentions(text, [name]) == expected
