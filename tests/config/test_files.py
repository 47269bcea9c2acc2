import pytest

from tf_lifelong.config import as_layer, dump, parse_assignments, resolve
from tf_lifelong.errors import LifelongError

LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "settings.yaml").write_text(text)
        return as_layer(tmp_path / "settings.yaml")

    return read


@pytest.mark.parametrize("text", ["", "\n", "# nothing yet\n", "---\n", "\ufeff"])
def test_an_empty_file_changes_nothing(read, text):
    assert resolve(read(text)) == resolve()


def test_every_setting_fits_the_limits(read):
    assert resolve(read(dump(resolve()))) == resolve()


def test_aliases_work(read):
    assert read("a: &a {x: 1}\nb: {<<: *a, y: 2}") == {"a": {"x": 1}, "b": {"x": 1, "y": 2}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed: " + "[" * 3000 + "]" * 3000, "limit of 20 levels"),
        ("{a: " * 3000 + "}" * 3000, "limit of 20 levels"),
        ("- " * 3000, "limit of 20 levels"),
        ("data: &self {data: *self}", "limit of 20 levels"),
        (LAUGHS, "limit of 10,000 values"),
        ("#" * 200_000, "limit of 100,000 bytes"),
        ("seed: " + "9" * 5000, "limit of 100 digits"),
        ("seed: !!int many", "line 1 is not of its type"),
        ("seed: !!bool maybe", "line 1 is not of its type"),
        ("seed: 1\nseed: 2", "'seed' is repeated on line 2"),
        ("? [a]\n: 1", "not valid YAML"),
        ("[1]", "key: value"),
    ],
    ids=lambda value: value[:20],
)
def test_impossible_files_are_refused(read, text, cause):
    with pytest.raises(LifelongError, match=cause):
        read(text)


@pytest.mark.parametrize("date", ["2027-02-31", "2027-02-01", "2027-01-01 25:61:00"])
def test_a_date_is_text(read, date):
    assert read(f"preset: {date}") == parse_assignments([f"preset={date}"]) == {"preset": date}
    with pytest.raises(LifelongError, match=f"preset.*{date}"):
        resolve(read(f"preset: {date}"))


def test_the_command_line_has_the_same_limits():
    with pytest.raises(LifelongError, match=r"seed .*limit of 20 levels"):
        parse_assignments(["seed=" + "[" * 3000])
