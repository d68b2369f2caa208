"""Data sets named as text."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cagl_bench import UserError
from cagl_bench.plugin.dataset import expand_dataset
from cagl_bench.sources.dataset_text import format_dataset, split_dataset


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.dictionaries(st.sampled_from(["root", "test_env", "x"]), st.text("a=, \"\\{}:\n'é\udce9", max_size=8)))
def test_any_value_survives(options):
    text = format_dataset("Name", options)
    assert split_dataset(text) == ("Name", options) and text.isprintable()


def test_ordinary_values_need_no_braces():
    options = {"ratio": 99.0, "share": 0.123456789012, "root": Path("a, b=").parent, "skip": True, "font": None}
    assert format_dataset("Name", options) == "Name:ratio=99,share=0.123456789012,root=.,skip=true"
    assert format_dataset("Name", {}) == "Name"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('N:root="a"', {"root": '"a"'}),
        ("N: Image-Size = 8, root=a,b c=d,", {"image_size": "8", "root": "a,b c=d"}),
        (r"N:root=C:\new\{x}", {"root": r"C:\new\{x}"}),
        ('N:{ root = "lr=1,size=8 ", Image-Size=8, }', {"root": "lr=1,size=8 ", "image_size": "8"}),
    ],
)
def test_quotes_count_only_in_braces(text, options):
    assert split_dataset(text) == ("N", options)


@pytest.mark.parametrize("rest", ["{", "{a=1", '{a="1}', r'{a="C:\x"}', "{a}", '{a="1"2}', "{a=1,A=2}", "99"])
def test_a_mistake_is_named(rest):
    with pytest.raises(UserError, match="cannot read|twice"):
        split_dataset(f"N:{rest}")


def test_a_data_set_gets_the_whole_path(tmp_path):
    root = tmp_path / "lr=1,size=8"
    [dataset] = expand_dataset(format_dataset("Glyphs", {"objects": root, "copies": 2}))
    assert (dataset.options.objects, dataset.options.copies) == (root, 2)
