import pytest

from tf_lifelong.data.labels import match_names, natural_key
from tf_lifelong.errors import LifelongError


def test_only_the_clash_in_letter_case_is_refused():
    with pytest.raises(LifelongError, match="'scratch' and 'Scratch'"):
        match_names(["caf\u00e9", "dent", "scratch"], ["cafe\u0301", "dent", "new", "Scratch"])


def test_natural_order():
    names = ["1", "02", "2", "10", "a", "B", "b2", "b10", "²"]
    assert sorted(names[3:] + names[2::-1], key=natural_key) == names
