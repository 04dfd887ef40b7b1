"""Whatever the input, the result is valid specs or located problems."""

import json
import re

from hypothesis import given
from hypothesis import strategies as st

from skerry_spec import SpecError, read_text, validate
from skerry_spec.text import decode
from tests.spec.samples import FILES, FULL, TASK, seeded, spec_of

FRAGMENTS = [
    *"\n\t\r\0 :-#'\"[]{},|>!&*?%@\\=.~“”\ufeff\u00a0\u2028\ud800\ue000",
    *(": ", "- ", "\n  ", "\n- ", "\n---\n", "&a ", "*a", "<<: ", "!!str ", "? ", "\\u", ".."),
    *("type", "commands", "env", "resources", "cpu", "memory", "min", "count", "max_duration"),
    *("0", "-1", "9" * 18, "nan", "off", "null", "arm", "GB", "w"),
    *("${{", "}}", "{}", "[]", "[{}]", "true", "²", "\u212a", "x", "gpu", "name", "port", "groups"),
]
SAMPLES = [FULL, *(path.read_text(encoding="utf-8") for path in sorted(FILES.iterdir()))]
fragments = st.lists(st.sampled_from(FRAGMENTS), max_size=4).map("".join)


@st.composite
def mutated_files(draw):
    tokens = re.findall(r"\w+|\s+|.", draw(st.sampled_from(SAMPLES)))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(tokens)))
        tokens[start : start + draw(st.integers(0, 3))] = [draw(fragments)]
    return "".join(tokens)


def check(read):
    try:
        specs = [document.spec for document in read()]
    except SpecError as error:
        assert error.problems
        for problem in error.problems:
            assert problem.source == "t.yml"
            assert problem.line >= 1
            assert str(problem).isprintable()
    else:
        assert specs
        for spec in specs:
            validate(spec)


@seeded(150)
@given(st.text() | st.lists(fragments).map("".join))
def test_arbitrary_text(either_parser, text):
    check(lambda: read_text(text, "t.yml", {}))


@seeded(300)
@given(mutated_files())
def test_mutated_files(either_parser, text):
    check(lambda: read_text(text, "t.yml", {"HF_TOKEN": "a"}))


@seeded(150)
@given(st.binary())
def test_arbitrary_bytes(data):
    check(lambda: read_text(decode(data, "t.yml"), "t.yml", None))


@seeded(150)
@given(st.text(st.characters(exclude_categories=["C", "Zl", "Zp"]) | st.sampled_from(": #\n\t")))
def test_any_quoted_text_arrives_unchanged(value):
    entry = json.dumps(f"A={value}", ensure_ascii=False)
    assert spec_of(f"{TASK}env:\n  - {entry}\n").env == {"A": value}
