import base64
import dataclasses
import json
import runpy
import shutil
import struct
import subprocess
import zlib
from contextlib import suppress
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk.errors import InviteError, PlanError, WireError
from edge_sdk.privacy.invite import Invite
from edge_sdk.privacy.terms import Terms
from edge_sdk.wire import bits
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import IDENTIFIER, decode, encode
from edge_sdk.wire.lines import from_line, to_line
from edge_sdk.wire.records import ROOTS, TAGS, fields_of
from tests.parties import bare_plan

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "tools/scripts/write_schema.py"))
SCALARS = {
    bool: st.booleans(),
    int: st.integers(-(2**63), 2**63 - 1),
    float: st.floats(allow_nan=False),
    str: st.text(max_size=20),
    bytes: st.binary(max_size=40),
}


def records(kind):
    def values(field):
        one = st.sampled_from(field.choices) if field.choices else SCALARS.get(field.kind)
        one = records(field.kind) if one is None else one
        one = st.lists(one, max_size=3).map(tuple) if field.repeated else one
        return st.none() | one if field.optional else one

    return st.builds(kind, **{field.name: values(field) for field in fields_of(kind)})


MESSAGES = st.one_of([records(kind) for kind in ROOTS.values() if kind.__module__ == m.__name__])
MANIFEST = bare_plan(epsilon=8, max_examples=64, server_optimizer="adam").manifest
INVITE = Invite("https://127.0.0.1:8443", bytes(32), bytes(range(32)), "plan", Terms.of(MANIFEST.settings), b"token")


@settings(max_examples=300)
@given(MESSAGES | records(Invite))
def test_messages_survive_the_wire(message):
    assert decode(encode(message), type(message)) == message


@given(MESSAGES, st.data())
def test_any_truncation_is_named(message, data):
    encoded = encode(message)
    with pytest.raises(WireError, match="truncated"):
        decode(encoded[: data.draw(st.integers(0, len(encoded) - 1))], type(message))


@settings(max_examples=1000)
@given(MESSAGES | st.just(MANIFEST), st.lists(st.tuples(st.integers(4, 4000), st.integers(0, 255)), max_size=6))
def test_damage_gives_our_error_or_a_message_of_the_right_type(message, changes):
    damaged = bytearray(encode(message))
    for at, value in changes:
        damaged[at % len(damaged)] = value
    with suppress(WireError, PlanError):
        assert type(decode(bytes(damaged), type(message))) is type(message)


def test_another_kind_or_version_is_named():
    with pytest.raises(WireError, match="expected Poll or Leave, got Wait"):
        decode(encode(m.Wait()), m.Poll | m.Leave)
    with pytest.raises(WireError, match="not an edgefed message"):
        decode(b"<html>Sign in to this network</html>", m.Wait)
    with pytest.raises(WireError, match=r"version 2 .* upgrade"):
        decode(envelope(m.Wait, lambda builder: builder.StartObject(0), version=2), m.Wait)


def envelope(kind, start_body, version=1):
    builder = flatbuffers.Builder(0)
    start_body(builder)
    body = builder.EndObject()
    builder.StartObject(3)
    builder.PrependUint16Slot(0, version, 0)
    builder.PrependUint8Slot(1, TAGS[kind], 0)
    builder.PrependUOffsetTRelativeSlot(2, body, 0)
    builder.FinishSizePrefixed(builder.EndObject(), IDENTIFIER)
    return bytes(builder.Output())


def test_a_field_from_a_later_version_is_never_skipped():
    def body(builder):
        builder.StartObject(2)
        builder.PrependInt64Slot(1, 7, 0)

    with pytest.raises(WireError, match="does not know"):
        decode(envelope(m.Wait, body), m.Wait)


def test_offsets_cannot_multiply_a_message():
    def body(builder):
        shared = builder.CreateByteVector(bytes(1000))
        builder.StartObject(4)
        for slot in range(4):
            builder.PrependUOffsetTRelativeSlot(slot, shared, 0)

    with pytest.raises(WireError, match="more content than it holds"):
        decode(envelope(m.RoundModel, body), m.RoundModel)


def test_the_schema_file_is_current():
    assert SCRIPT["SCHEMA"].read_text() == SCRIPT["schema"](), "run tools/scripts/write_schema.py"


@pytest.mark.skipif(not shutil.which("flatc"), reason="needs flatc, the FlatBuffers compiler")
@pytest.mark.parametrize("record", [MANIFEST, INVITE, m.Roster(3, 10, b"cards")], ids=lambda r: type(r).__name__)
def test_flatc_reads_what_we_write_and_the_reverse(record, tmp_path):
    def flatc(*arguments):
        options = ["--size-prefixed", "--no-warnings", "--strict-json", "-o", tmp_path / "out"]
        subprocess.run(["flatc", *options, *arguments], check=True)

    (tmp_path / "ours.bin").write_bytes(encode(record))
    flatc("--json", "--raw-binary", SCRIPT["SCHEMA"], "--", tmp_path / "ours.bin")
    read = json.loads((tmp_path / "out/ours.json").read_text())
    assert read["body_type"] == type(record).__name__
    assert read["body"].keys() == {
        field.name for field in dataclasses.fields(record) if getattr(record, field.name) is not None
    }
    flatc("--binary", "--force-defaults", SCRIPT["SCHEMA"], tmp_path / "out/ours.json")
    assert decode((tmp_path / "out/ours.bin").read_bytes(), type(record)) == record


@given(st.integers(1, 32), st.integers(0, 70), st.integers(0, 2**32))
def test_integers_pack_to_their_width(width, count, seed):
    values = np.random.default_rng(seed).integers(2**32, size=count).astype(bits.word(width))
    packed = bits.pack(values, width)
    assert len(packed) <= count * width / 8 + 3
    assert bits.unpack(packed, count, width).tolist() == [int(value) % 2**width for value in values]


@pytest.mark.parametrize("retype", [str, " {}\r\n".format, '"{}"'.format, lambda line: f"{line[:70]}\n  {line[70:]}"])
def test_an_invite_survives_being_pasted(retype):
    assert from_line(retype(to_line(INVITE)), Invite) == INVITE


@given(st.integers(0, 250), st.sampled_from("Aa0_-+é"), st.booleans())
def test_a_mistyped_invite_is_never_misread(at, character, cut):
    line = to_line(INVITE)
    at %= len(line) - 1
    with suppress(InviteError):
        assert from_line(line[:at] if cut else line[:at] + character + line[at + 1 :], Invite) == INVITE


def test_an_invite_cannot_inflate():
    huge = struct.pack("<II4s", 10**8, 0, IDENTIFIER) + bytes(10**7)
    with pytest.raises(InviteError, match="mistyped"):
        from_line("edgefed:" + base64.urlsafe_b64encode(zlib.compress(huge)).decode(), Invite)
