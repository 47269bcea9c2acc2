import errno

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tf_lifelong import LifelongError
from tf_lifelong.store.files import as_cell, as_file_name, atomically


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(tmp_path):
    target = tmp_path / "file"
    target.write_text("old")
    with pytest.raises(LifelongError, match="No space left"), atomically(target) as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@settings(derandomize=True, database=None)
@given(st.text(min_size=1, max_size=300), st.text(min_size=1))
def test_names_become_distinct_single_path_components(first, second):
    name = as_file_name(first)
    assert not set(name) & set('/\\.:*?"<>|\0')
    assert len(name.encode()) <= 255
    assert (name == as_file_name(second)) == (first == second)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1"])
def test_formulas_stay_text(text):
    assert as_cell(text) == f"'{text}"
