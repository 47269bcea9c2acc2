import csv
import io
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.data.helpers import GREY, contents, load, shades, write_images
from tf_lifelong.data.check import check_source
from tf_lifelong.data.readers import open_source, table
from tf_lifelong.errors import LifelongError
from tf_lifelong.store.files import as_cell

NAMES = ["a.png", "b c.PNG", "007.png", "é,;.png"]
PREDICTION_HEADER = ["file", "label", "probability", "unknown", "version", "embedding_id"]
EXPECTED = [(10, "cat"), (11, "dog"), (12, "cat")]


@pytest.fixture
def folder(tmp_path):
    return write_images(tmp_path / "set", {f"images/{name}": n for n, name in enumerate(NAMES, 10)})


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def as_csv(rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


@settings(
    derandomize=True,
    deadline=None,
    max_examples=300,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    labels=st.lists(
        st.sampled_from(["cat", "big dog", 'a "b"', "x, y", "p;q", "=1+1", "猫", ""]),
        min_size=4,
        max_size=4,
    ).filter(any),
    headings=st.tuples(
        st.sampled_from(["file", "Filename", "IMAGE_ID", " Image Path ", "id"]),
        st.sampled_from(["label", "Class", "TARGET", "class_name", "Category"]),
    ),
    spell=st.sampled_from(
        [
            lambda name: name,
            lambda name: f"images/{name}",
            lambda name: f".\\images\\{name}",
            lambda name: f"C:\\Users\\ann\\set\\Images\\{name.lower()}",
            lambda name: name[:-4].lstrip("0"),
        ]
    ),
    order=st.permutations(range(4)),
    title=st.sampled_from([[], [["Labels, May"]], [["Image", "list", "", ""], []], [["sep=;"]]]),
    gap=st.sampled_from([[], [[]], [[""] * 4]]),
    mark=st.sampled_from(["", "\ufeff"]),
    options=st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t"),
            "lineterminator": st.sampled_from(["\n", "\r\n", "\r"]),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        }
    ),
    whole_folder=st.booleans(),
)
def test_every_way_of_saving_a_table_gives_the_same_labels(
    folder, labels, headings, spell, order, title, gap, mark, options, whole_folder
):
    rows = [[*headings, "notes", ""]]
    rows += [[spell(NAMES[n]), as_cell(labels[n]), "0,5; ok", n] for n in range(4)]
    body = [line for row in rows for line in [[row[i] for i in order], *gap]]
    path = save(folder / "labels.csv", mark + as_csv(title + body, **options))
    task = load(folder if whole_folder else path)
    assert contents(task) == [(n, label or None) for n, label in enumerate(labels, 10)]


@pytest.mark.parametrize(
    "text",
    [
        "a.png,cat\nb c.png,dog\n007.png,cat",
        "a,cat\nb c,dog\n007,cat",
        "Bild;Tierart\na.png;cat\nb c.png;dog\n007.png;cat",
        "Nummer;Tierart\na;cat\nb c;dog\n7;cat",
        "Made by:,Ann\n\nfile,label\na.png,cat\nb c.png,dog\n007.png,cat",
        "file, label\na.png, cat \nb c.png, dog\nfile, label\n007.png, cat\na.png, cat",
        "id,cat,dog\na,1,0\nb c,0,1\n007,1.0,0.0",
        "file;cat;dog;owl;age\na.png;TRUE;FALSE;FALSE;3\nb c.png;;x;;4\n007.png;1;;;5",
        "file,label,class_name\na.png,0,cat\nb c.png,1,dog\n007.png,0,cat",
        "id,file,width,label\n7,a.png,9,cat\n8,b c.png,9,dog\n9,007.png,9,cat",
        "file,label,corrected_label\na.png,cat,\nb c.png,dog,\n007.png,cat,",
    ],
)
def test_forms_of_tables(folder, text):
    task = load(save(folder / "labels.csv", text))
    assert (contents(task), task.bare_labels) == (EXPECTED, False)


def test_whole_numbers_are_bare_labels(folder):
    task = load(save(folder / "y.csv", "id,has_cactus\na,10.0\nb c,2.0\n007,NA"))
    assert (contents(task), task.bare_labels) == ([(10, "10"), (11, "2"), (12, None)], True)


@pytest.mark.parametrize(
    "column", ["split train Test training", "Set train val train", "is_valid False True False"]
)
def test_a_column_gives_the_split(folder, column):
    rows = zip(["file", *NAMES], ["label", *"ccc"], column.split(), strict=False)
    task = load(save(folder / "labels.tsv", as_csv(rows, delimiter="\t")))
    assert (shades(task.train), shades(task.test)) == ([10, 12], [11])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "table is empty"),
        ("file,label\n", "no rows below its header"),
        ("file,label\nz.png,cat", "such as 'z.png', are not found"),
        ("file,label\na.png,cat\nz.png,cat", r"z\.png: Line 3 of .* not found"),
        ("file,label\na.png,cat\na.png,dog", "Lines 2 and 3 .* two labels"),
        ("file,label,class\na.png,x,y", "'label' and 'class' may each hold the labels"),
        ("file,colour,maker\na.png,red,x", "which column holds the labels: colour, maker"),
        ("id,cat,dog\na,1,0\n007,1,1", r"Line 3 has several classes \(cat, dog\)"),
        ("id,label\na,cat\nb c,dog\n007,cat dog", "Line 4 has several classes"),
        ("id,label\na,cat\n007,cat|dog", "Line 3 has several classes"),
        ("file,label\na.png,0.37", "Line 2 .* measurement"),
        ("file,label\na.png,cat\n007.png,cat, big", "Line 3 has 3 cells"),
        ('file,label\na.png,"cat\n007.png,dog', "stray quotation mark"),
        ("file,label,split\na.png,cat,maybe", "Line 2 has 'maybe' under 'split'"),
        ("file,class,xmin\na.png,cat,1\na.png,dog,2", "holds boxes"),
        ("file,label\na.png,cat\n007.png,Cat", "differ only in letter case"),
        ("file,label\na.png,café".encode("cp1252"), "not UTF-8"),
        ("file,label\na.png,cat".encode("utf-16"), "not UTF-8"),
        ("x" * 2_000_000, "limit of 1,000,000 characters"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_an_unclear_table_is_refused_with_its_cause(folder, text, cause):
    with pytest.raises(LifelongError, match=cause):
        load(save(folder / "labels.csv", text))


def test_one_compound_name_among_many_is_a_class(tmp_path):
    names = ["ball", "bat", "ball bat", "cap", "glove", "net", "shoe"]
    write_images(tmp_path, {f"{n}.png": n for n in range(7)})
    path = save(tmp_path / "labels.csv", as_csv([("id", "label"), *enumerate(names)]))
    assert contents(load(path)) == list(enumerate(names))


def test_too_many_rows_are_refused(folder, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 2)
    with pytest.raises(LifelongError, match="limit of 2 rows"):
        load(save(folder / "labels.csv", "file,label\n" + "a.png,cat\n" * 3))


def test_namesakes_are_told_apart_or_refused(tmp_path):
    write_images(tmp_path, {"cat/1.png": 2, "dog/1.png": 3, "dog/2.png": 4})
    path = save(tmp_path / "labels.csv", "file,label\n1.png,dog\n1.png,cat")
    assert contents(load(path)) == [(3, "dog"), (2, "cat")]
    with pytest.raises(LifelongError, match=r"Line 2 is ambiguous: '1\.png' may be"):
        load(save(path, "file,label\n1.png,owl"))
    with pytest.raises(LifelongError, match=r"cat/2\.png: Line 3"):
        load(save(path, "file,label\ncat/1.png,x\ncat/2.png,x"))


@pytest.mark.parametrize("packed", [False, True])
def test_a_competition_folder(tmp_path, packed):
    images = {"train_images/1.png": 2, "train_images/2.png": 3, "test_images/1.png": 4}
    tables = {
        "train.csv": b"id,label\n1,cat\n2,dog",
        "test.csv": b"id\n1",
        "sample_submission.csv": b"id,label\n1,cat",
        "classes.csv": b"name,legs\ncat,4",
    }
    root = write_images(tmp_path / "set/contest", images | tables).parent
    source = shutil.make_archive(root, "zip", root) if packed else root / "contest"
    task = load(source)
    assert (contents(task), len(task.test)) == ([(2, "cat"), (3, "dog")], 0)
    assert shades(open_source(source).load_all(GREY)[0]) == [2, 3, 4]
    assert "Layout: test.csv with files in 'id', no labels; train.csv" in str(check_source(source))


def test_a_missing_training_image_is_not_replaced_by_a_test_image(tmp_path):
    layout = {"train/1.png": 2, "test/2.png": 3, "train.csv": b"id,label\n1,cat\n2,cat"}
    with pytest.raises(LifelongError, match=r"Line 3 .* not found"):
        load(write_images(tmp_path, layout))


@pytest.mark.parametrize(
    "tables",
    [
        {
            "train/_classes.csv": b"filename, a, b\n1.png, 1, 0",
            "valid/_classes.csv": b"filename, a, b\n1.png, 1, 0",
        },
        {"labels/train.csv": b"file,label\n1.png,a", "labels/val.csv": b"file,label\n1.png,a"},
        {"labels.csv": b"file,label\ntrain/1.png,a\nvalid/1.png,a"},
        {"labels.csv": b"file,label,split\n1.png,a,train\n1.png,a,val"},
    ],
)
def test_tables_follow_the_parts(tmp_path, tables):
    task = load(write_images(tmp_path, {"train/1.png": 2, "valid/1.png": 3} | tables))
    assert (contents(task), contents(task, "test")) == ([(2, "a")], [(3, "a")])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file,width,height\n1.png,4,4", ("cat", "dog")),
        ("file,label\n1.png,cat", ("cat", "dog")),
        ("file,label\n1.png,0\n2.png,1", ("cat", "dog")),
        ("file,label\n1.png,sharp\n2.png,sharp", ("sharp",)),
        ("größe".encode("cp1252"), ("cat", "dog")),
    ],
)
def test_a_table_beside_class_folders(tmp_path, text, expected):
    save(write_images(tmp_path, {"cat/1.png": 2, "dog/2.png": 3}) / "list.csv", text)
    assert load(tmp_path).class_names == expected


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"a.csv": b"file,label\n1.png,dog\n2.png,dog"}, "lies in 'cat' but is labelled 'dog'"),
        ({"labels.csv": "file,label\n1.png,é".encode("cp1252")}, "not UTF-8"),
        (dict.fromkeys(["a.csv", "b.csv"], b"file,label\n1.png,x"), "Several tables"),
    ],
)
def test_doubtful_labels_stop_learning_but_not_encoding(tmp_path, tables, cause):
    source = open_source(write_images(tmp_path, {"cat/1.png": 2, "dog/2.png": 3} | tables))
    with pytest.raises(LifelongError, match=cause):
        source.load(GREY)
    assert not check_source(source).ok
    assert shades(source.load_all(GREY)[0]) == [2, 3]


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("saved_in", [".", "=new", "results/may", "../desktop"])
@pytest.mark.parametrize("source", ["=new", "=new.zip", "{here}/=new"])
def test_corrected_predictions_are_learned_as_they_are(
    tmp_path, monkeypatch, source, saved_in, delimiter
):
    here = tmp_path / "work"
    names = ["test/a.png", "test/b.png", os.fsdecode(b"test/caf\xe9.png")]
    write_images(here / "=new", dict(zip(names[:2], [2, 3], strict=True)))
    monkeypatch.chdir(here)
    shutil.make_archive("=new", "zip", "=new")
    write_images(here / "=new", {names[2]: 4})
    paths = open_source(source.format(here=here)).load_all(GREY)[2]
    labels = ["-ve", "", "3"][: len(paths)]
    rows = [
        [as_cell(p), as_cell(n), "0,9", "TRUE", 1, "f0"] for p, n in zip(paths, labels, strict=True)
    ]
    text = "\ufeff" + as_csv([PREDICTION_HEADER, *rows], delimiter=delimiter)
    path = save(Path(saved_in, "test.csv").resolve(), text)
    expected = [(2, "-ve"), (3, None), (4, "3")][: len(paths)]
    assert contents(load(path)) == expected
    if path.is_relative_to(here):
        monkeypatch.chdir(tmp_path)
        assert contents(load(path)) == expected


@pytest.mark.parametrize("name", ["3", "0.5", "NA"])
def test_predicted_labels_are_the_names_of_the_model(folder, name):
    rows = [PREDICTION_HEADER, ["images/a.png", name, 1, "false", 1, "f0"]]
    task = load(save(folder / "out.csv", as_csv(rows)))
    assert (task.class_names, task.bare_labels) == ((name,), False)
