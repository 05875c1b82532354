import json

import pytest

from edge_sdk.errors import EdgefedError
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import VERSION, decode, encode
from edge_sdk.wire.records import TAGS
from tests.protocol import reference, sdk
from tests.protocol.vectors import FILE, answer, from_json, to_json

VECTORS = json.loads(FILE.read_text())
CHANGED = "if the protocol is meant to change, edit docs/protocol.md and run `python -m tests.protocol.vectors`"


def cases(result, wanted=lambda kind: True):
    return [
        pytest.param(kind, from_json(case["input"]), case[result], id=f"{kind}-{case.get('note', number)}")
        for kind in sorted(VECTORS.keys() - {"version"})
        for number, case in enumerate(VECTORS[kind])
        if result in case and wanted(kind)
    ]


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), CHANGED
        for key in expected:
            assert_same(found[key], expected[key])
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == (pytest.approx(expected, 1e-6, 2e-6) if isinstance(expected, float) else expected), CHANGED


@pytest.mark.parametrize(("kind", "given", "expected"), cases("output"))
def test_the_sdk_gives_each_output(kind, given, expected):
    assert_same(to_json(answer(sdk, kind, given)), expected)
    if kind == "message":
        assert encode(decode(given["data"], sdk.MESSAGES)) == given["data"], CHANGED


@pytest.mark.parametrize(("kind", "given", "reason"), cases("refused"))
def test_the_sdk_refuses_each_invalid_input(kind, given, reason):
    with pytest.raises(EdgefedError) as caught:
        answer(sdk, kind, given)
    assert str(caught.value)[:20] == reason[:20], CHANGED


def is_in_the_reference(kind):
    return kind == "pairwise" or hasattr(reference, kind)


@pytest.mark.parametrize(("kind", "given", "expected"), cases("output", is_in_the_reference))
def test_a_client_written_from_the_doc_gives_it_too(kind, given, expected):
    assert_same(to_json(answer(reference, kind, given)), expected)


def test_every_message_has_a_vector_and_a_place_in_the_doc():
    messages = {kind.__name__ for kind in TAGS if kind.__module__ == m.__name__}
    assert {case["output"]["type"] for case in VECTORS["message"] if "output" in case} == messages, CHANGED
    doc = FILE.with_name("protocol.md").read_text()
    assert [name for name in (*messages, *VECTORS) if f"`{name}`" not in doc] == []
    assert VECTORS["version"] == VERSION
