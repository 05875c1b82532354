"""Raw rows in and named answers out, against `edgefed predict` in the environment that has the decoders."""

import csv
import io
import wave

import jpype
import numpy as np
import pytest
from java import jclass

from android_bridge.tests.phone import Failure, on_host, tensor
from edge_android.runner import JavaRunner
from edge_sdk import ExampleStore, Plan, Predictor
from tests.processes import run

Row = jclass("org.edgefed.core.Row")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    on_host("export_features", folder := tmp_path_factory.mktemp("models"))
    return folder


def predicted(*arguments):
    result = run("predict", *arguments)
    assert result.returncode == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout)))


def assert_same(answer, printed):
    assert answer.problem is None and answer.label == printed["label"] and not len(answer.values)
    shares = {f"p({name})": float(answer.probabilities[name]) for name in answer.probabilities.keySet()}
    assert shares == pytest.approx({name: float(printed[name]) for name in printed if name[0] == "p"}, abs=1e-5)


def install(phone, file):
    Predictor(phone.folder, runner=JavaRunner).install(file)


def test_from_raw_rows_through_a_secure_round_to_answers(site, phone, models):
    patients = [(age, "east", "high" if age > 50 else "low") for age in range(30, 70)]
    with (file := site.folder / "rows.csv").open("w") as table:
        csv.writer(table).writerows([("age", "ward", "risk"), *patients])
    site.serve(Plan.load(models / "table.plan").with_settings(cohort=3, rounds=1))
    invite = site.invite()
    for name in ("one", "two"):
        site.start(name, "join", invite, "--state", site.folder / name, "--data", file, "--ignore-conditions")
    phone.device.enrol(invite)
    rows = [Row().put("Age", age).put("ward", ward).put("risk", risk) for age, ward, risk in patients]
    assert phone.device.addRows(*rows) == 40
    assert phone.run_job() == "round 1: contributed"

    site.output("release")
    assert phone.device.update()
    file.write_text("age,ward\n31,1\n68.5,\n,east\n")
    asked = Row().put("age", 31).put("ward", 1.0), Row().put("age", 68.5), Row().put("age", np.nan).put("ward", "East")
    *answers, unreadable = phone.device.answer(*asked, Row().put("age", "old"))
    for answer, printed in zip(answers, predicted("--state", site.state, file), strict=True):
        assert_same(answer, printed)
    assert [answer.label for answer in answers[:2]] == ["low", "high"]
    assert unreadable.label is None and "holds 'old'" in unreadable.problem
    with pytest.raises(Failure, match="no column 'age'"):
        phone.device.answer(Row().put("years", 3))


def test_a_regression_gives_values_in_their_own_units(phone, models, tmp_path):
    install(phone, models / "values.release")
    (tmp_path / "row.csv").write_text("age,ward\n61,east\n")
    [answer] = phone.device.answer(Row().put("age", 61).put("ward", "east"))
    [printed] = predicted("--model", models / "values.release", tmp_path / "row.csv")
    assert answer.label is None and list(answer.values) == pytest.approx([float(printed["label"])])
    assert 800 < answer.values[0] < 1200


def test_pixels_need_no_pillow_and_files_say_that_they_do(phone, models):
    install(phone, models / "images.release")
    rgb = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint32)
    argb = 0xFF000000 | rgb[:, :, 0] << 16 | rgb[:, :, 1] << 8 | rgb[:, :, 2]
    argb[0, :2], rgb[0, 0], rgb[0, 1] = (0, 0x33000000), 255, 204
    row = Row().putPixels("images", jpype.JInt[:](argb.view(np.int32).ravel()), 6, 4)
    from_pixels, from_array = phone.device.answer(row, Row().put("images", tensor(rgb.astype(np.uint8))))
    assert from_pixels.probabilities == from_array.probabilities and from_pixels.label in ("red", "blue")

    assert phone.device.addRows(row.put("label", "Blue")) == 1
    pictures, labels = ExampleStore(phone.folder).read(Plan.load(models / "images.plan"))
    np.testing.assert_allclose(pictures[0], (np.moveaxis(rgb, 2, 0) / 255 - 0.5) / 0.25, atol=1e-6)
    assert labels.tolist() == [1]

    photo = Row().putFile("images", b"\xff\xd8\xff\x00").put("label", "red")
    assert phone.device.addRows(photo) == 1
    assert next(ExampleStore(phone.folder).chunks(["images"]))["images"][1] == b"\xff\xd8\xff\x00"
    with pytest.raises(Failure, match="add pillow to"):
        phone.device.answer(photo)


def test_samples_give_the_answer_of_their_wav_file(phone, models, tmp_path):
    install(phone, models / "audio.release")
    samples = (9000 * np.sin(np.arange(1200) ** 2 / 900)).astype(np.int16)
    with wave.open(str(tmp_path / "sound.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    [answer] = phone.device.answer(Row().putSamples("audio", jpype.JShort[:](samples)))
    assert_same(answer, *predicted("--model", models / "audio.release", tmp_path / "sound.wav"))
