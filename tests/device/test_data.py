import gzip
import json
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_models import keyboard
from edge_sdk.device.data import ExampleFile, files
from edge_sdk.errors import DataError
from edge_sdk.plan import Plan, Settings
from edge_tools.data import read_examples
from tests import toy
from tests.device.helpers import model_of
from tests.processes import assert_one_line, run


def plan_of(model, **settings):
    return Plan.assemble("columns", model, Settings().changed(**settings), {"w": np.zeros(100)}, {})


gzipped = partial(gzip.compress, mtime=0)  # Tests are named after their files, so those must not depend on the time.
PLAN = plan_of(model_of((2,)))
X, Y = [[1.5, -2], [1000, 0.25]], [2, 0]


@pytest.fixture
def read(tmp_path):
    def read(name, content, plan=PLAN, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_examples(tmp_path / name, plan, **options)

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "x0,x1,y\n1.5,-2,2\n1000,0.25,0\n"),
        ("A.CSV", '\ufeffY , X_2,"x_1"\r\n2.0, -2 ,"1.5"\r\n\r\n,,\r\n0,.25,1e3'),
        ("a.csv", "sep=;\nReadings of May;;\n\nx[0];x[1];y;\n1,5;−2;2;\n1000;0,25;0;\n"),
        ("a.csv", ",when,pixel0,pixel1,label\n0,noon,1.5,-2,2\n,when,pixel0,pixel1,label\n1,,1000,0.25,0\n# end\n"),
        ("a.csv", "# x0 x1 y\n1.5  -2 2\n1000 0.25 0\n"),
        ("a.csv", 'x,y\n"[1.5, -2]",2\n1000 0.25,false\n'),
        ("a.csv", '"x0","x1","y"\n"1",1.5,-2,2\n"2",1000,0.25,0\n'),
        ("a.csv", "x0,x1,y\n1,1.5,-2,2\n2,1000,0.25,0\n"),
        ("a.txt", '"x0" "x1" "y"\n"Ann Lee" 1.5 -2 2\n"Bo" 1000 0.25 0\n'),
        ("a.csv", "size,x0,x1,y\naverage,1.5,-2,2\nlarge,1000,0.25,0\n"),
        ("a.tsv", "x0\tx1\ty\r1.5\t-2\t2\r1000\t0.25\t0\r"),
        ("a.csv.gz", gzipped(b"x0|x1|y\n1.5|-2|2\n1000|0.25|0\n")),
        ("a.jsonl", '{"x": [1.5, -2], "y": 2}\n\n{"Y": "0", "note": null, "x": [1000, 0.25]}'),
        ("a.jsonl", '{"x0": 1.5, "x1": -2, "label": 2},\n{"x0": 1000, "x1": "0,25", "label": 0},\n'),
        ("a.json", json.dumps([{"x": x, "y": y} for x, y in zip(X, Y, strict=True)], indent=2)),
    ],
)
def test_ordinary_variants_give_the_same_examples(read, name, content):
    x, y = read(name, content).arrays
    assert (x.tolist(), y.tolist(), x.dtype, y.dtype) == (X, Y, "float32", "int64")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "x0,x1,y\n1,2,0.5\n", "line 2, column 'y' holds 0.5"),
        ("a.csv", "x0,x1,y\n1,2,cat\n", "line 2, column 'y' holds 'cat', which is not a number"),
        ("a.csv", "x0,x1,y\n1,,0\n", "line 2, column 'x1' is empty"),
        ("a.csv", "x0,x1,y\n1,5,2,0\n", "line 2 has 4 values, but the header names 3"),
        ("a.csv", "x0;x1;y\n1,234;2;0\n", "line 2, column 'x0' holds '1,234', whose comma may mark thousands"),
        ("a.csv", "x0,x2,y\n1,2,0\n", "lacks x1"),
        ("a.csv", "x0,x1,x2,y\n1,2,3,0\n", "line 2 gives x, which has length 3; the model takes at most 2"),
        ("a.csv", "x0,x1,y,Y\n1,2,0,1\n", "2 columns named 'y'"),
        ("a.csv", "heat,damp,y\n1,2,0\n", "no column x .* only 'heat', 'damp', 'y'.*--columns"),
        ("a.csv", "1,2,0\n", "no column x"),
        ("a.csv", 'x0,x1,y,note\n1,2,0,"open\n1,2,0,\n', "line 2 .* quote"),
        ("a.csv", "", "empty"),
        ("a.csv", "x0,x1,y\n".encode("utf-16"), "not UTF-8"),
        ("a.csv.gz", gzipped(b"x0,x1,y\n1,2,0\n")[:-9], "damaged"),
        ("a.jsonl", '{"x": [1, 2]}\n', "no column y"),
        ("a.jsonl", '{"x": ' + "[" * 100_000, "line 1 is not a JSON object"),
        ("a.json", '[{"x": ' + "[" * 100_000, "nested too deeply"),
        ("a.jsonl", "[1, 2]\n", "line 1 is not a JSON object"),
        ("a.txt", "hello\n", "no column x"),
        ("a.npz", "hello\n", "damaged"),
        ("a.xlsx", "", "must end in"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_gets_a_message_that_names_the_place(read, name, content, message):
    with pytest.raises(DataError, match=message):
        read(name, content)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "x0,x1,y\n\n1,2,0\n1,NaN,0\n", "a.csv: line 4, column 'x1' holds 'NaN'"),
        ("a.csv", "x0,x1,y\n1,,0\n1,2,0\n", "line 2, column 'x1' is empty"),
        ("a.csv", "x0,x1,y\n1,2\n1,2,0\n", "line 2 has 2 values, but the header names 3"),
        ("a.csv", "x0,x1,y\n1,2,0\n1,5,2,0\n", "line 3 has 4 values, but the header names 3"),
        ("a.csv", "x0,x1,y\nm,kg,\n1,2,0\n", "line 2, column 'x0' holds 'm', which is not a number"),
        ("a.csv", "day,x0,x1,y\nMon,1,2,0\nTotal,1,2,1\n", "line 3 looks like a row of totals"),
        ("a.jsonl", '{"x": [1, 2], "y": 0}\n{"x": [1], "y": 0}\n', "line 2, column 'x' has length 1"),
        ("a.jsonl", '{"x": [1, 2]}\n{"x": [1, 2], "y": 0}\n', "line 1, column 'y' is empty"),
        ("a.jsonl", '{"x": [1, \n{"x": [1, 2], "y": 0}\n', "line 1 is not a JSON object"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_row_is_skipped_and_named(read, caplog, name, content, message):
    x, y = read(name, content).arrays
    assert (x.tolist(), y.tolist()) == ([[1, 2]], [0]) and message in caplog.text


def test_many_bad_rows_are_counted_and_few_are_named(read, caplog):
    assert len(read("a.csv", "x0,x1,y\n" + "1,2,0\n" * 30_000 + "1,2,3\n" * 40).arrays[1]) == 30_000
    assert "line 30002, column 'y' holds 3, outside 0 to 2" in caplog.text and "40 rows are skipped" in caplog.text
    assert len(caplog.records) < 10


def test_named_features_are_found_by_the_plan_or_the_option_in_any_order(read):
    table = "Damp,state,Air heat\n-2,2,1.5\n0.25,0,1000\n"
    named = plan_of(model_of((2,)), columns="x=air_heat,damp;y=state")
    assert read("a.csv", table, named).arrays[0].tolist() == X
    assert read("a.csv", table, named, columns="x=*; y=state").arrays[0][:, ::-1].tolist() == X
    with pytest.raises(DataError, match="fill x or y"):
        read("a.csv", table, columns="z=damp")


def test_flat_rows_take_the_models_shape_and_short_ones_are_padded(read):
    assert read("a.csv", "x0,x1,x2,x3,y\n1,2,3,4,0\n", plan_of(model_of((2, 2)))).arrays[0].tolist() == [
        [[1, 2], [3, 4]]
    ]
    tokens = plan_of(model_of((-1,), "int64", padding=0))
    for name, content in {"a.csv": "y,x0,x1\n0,5,\n1,6,7\n", "a.jsonl": '{"x":[5],"y":0}\n{"x":[6,7],"y":1}'}.items():
        assert read(name, content, tokens).arrays[0].tolist() == [[5, 0], [6, 7]]


def test_npz_files(tmp_path):
    np.savez(tmp_path / "unnamed.npz", X, Y)
    np.savez_compressed(tmp_path / "named.npz", X=X, labels=Y, user=["a", "b"])
    np.savez(tmp_path / "pickled.npz", x=np.array([None]), y=[0])
    assert read_examples(tmp_path / "unnamed.npz", PLAN).arrays[0].tolist() == X
    (_, y), owners = read_examples(tmp_path / "named.npz", PLAN, owner="User")
    assert (y.tolist(), owners.tolist()) == (Y, ["a", "b"])
    with pytest.raises(DataError, match="pickle"):
        read_examples(tmp_path / "pickled.npz", PLAN)


@pytest.mark.parametrize(
    ("name", "content", "owner"),
    [
        ("a.txt", "Ann: Good my lord.\nCome hither!\n\nBo\tI will, sir\n", "speaker"),
        ("a.txt", "Good my lord. Come hither!\r\n\r\nI will, sir", "paragraph"),
        ("a.csv", 'user,Text\nAnn,"Good my lord.\nCome hither!"\nCy,\nBo,"I will, sir"\n', "user"),
        ("a.jsonl", '{"id": 1, "text": ["Good my lord", "Come hither"]}\n{"id": 2, "text": "I will, sir"}', "id"),
    ],
)
def test_text_becomes_the_keyboards_rows_with_their_owners(read, name, content, owner):
    plan = keyboard.demo_plan()
    arrays, owners = read(name, content, plan, owner=owner)
    np.testing.assert_array_equal(
        arrays, keyboard.Vocabulary.from_plan(plan).encode("good my lord. come hither. i will sir")
    )
    assert owners[0] == owners[1] != owners[2]


def test_limits_refuse_quickly(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE", 100)
    with pytest.raises(DataError, match="line 2 passes the limit"):
        read("a.csv.gz", gzipped(b"x0,x1,y\n" + b"1" * 1000))


def test_a_device_reads_its_file_again_when_it_changes(tmp_path):
    (tmp_path / "a.csv").write_text("x0,x1,y\n1,2,0\n")
    file = ExampleFile(tmp_path / "a.csv")
    assert file.read(PLAN) is file.read(PLAN)
    (tmp_path / "a.csv").write_text("x0,x1,y\n1,2,0\n3,4,1\n")
    assert file.read(PLAN)[1].tolist() == [0, 1]
    with pytest.raises(DataError, match="No such file"):
        ExampleFile(tmp_path / "b.csv")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@given(
    st.lists(st.tuples(*[st.floats(width=32, allow_nan=False, allow_infinity=False)] * 2, st.integers(0, 2))),
    st.sampled_from(",;\t|"),
    st.permutations(range(3)),
)
def test_any_table_reads_back_exactly(scratch, rows, separator, order):
    lines = [separator.join(str(row[index]) for index in order) for row in [("x0", "x1", "y"), *rows]]
    (scratch / "a.csv").write_text("\n".join(lines))
    x, y = read_examples(scratch / "a.csv", PLAN).arrays
    assert [(*a, b) for a, b in zip(x.tolist(), y.tolist(), strict=True)] == rows


CELLS = ["1", "2.5", "1,5", "[", "]", "[1,2]", "[]", "null", '"', '"1"', ",", ";", "\n", " ", "{}", "1e999", "9" * 400]


@given(st.sampled_from(["x0,x1,y\n%s", "x;y\n%s;1", '{"x": %s, "y": 1}', '{"x": [1, 2], "y": %s}']), st.data())
def test_noise_is_examples_or_a_data_error(scratch, template, data):
    path = scratch / ("a.jsonl" if template[0] == "{" else "a.csv")
    for _ in range(10):
        path.write_text(template % "".join(data.draw(st.lists(st.sampled_from(CELLS), max_size=6))))
        with suppress(DataError):
            x, y = read_examples(path, PLAN).arrays
            assert x.shape == (len(y), 2) and np.isfinite(x).all()


def test_simulate_deals_a_table_by_a_column(tmp_path):
    toy.plan().save(tmp_path / "toy.plan")
    lines = [
        f"home {n % 5};{y};{';'.join(map(str, x))}" for n, (x, y) in enumerate(zip(*toy.examples(50), strict=True))
    ]
    (tmp_path / "a.csv").write_text("\n".join(["Home;y;" + ";".join(f"x{n}" for n in range(toy.FEATURES)), *lines]))
    command = ("simulate", tmp_path / "toy.plan", "--data", tmp_path / "a.csv", "--cohort", 5, "--rounds", 1, "--json")
    assert json.loads(run(*command, "--partition", "by:home", "--workers", 1).stdout)["contributors"] == 5
    assert_one_line(run(*command, "--partition", "by:street"), "no column 'street'")
