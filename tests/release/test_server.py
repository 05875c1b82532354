"""Releases from a real server to real devices."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from torch import nn

from edge_models import keyboard
from edge_models.keyboard.session import Keyboard
from edge_sdk import Client, Predictor, Trainer
from edge_sdk.device.net.transport import Transport
from edge_sdk.errors import NetworkError
from tests import toy


def contribute(invite, folders, examples=None):
    def one(folder):
        with Client(invite, folder, examples, ignore_conditions=True) as client:
            assert any(outcome.contributed for outcome, _ in zip(client.run(), range(5), strict=False))

    with ThreadPoolExecutor(len(folders)) as pool:
        list(pool.map(one, folders))


def test_release_rollback_and_working_offline(site, monkeypatch):
    plan = toy.export(nn.Sequential(nn.Linear(toy.FEATURES, 8), nn.Linear(8, toy.CLASSES)), frozen=["0"])
    server, folders = site.serve(plan, "--cohort", 3, "--rounds", 2), [site.folder / name for name in "abc"]
    invite, (x, y) = site.invite(), toy.examples(40)
    contribute(invite, folders, (x, y))
    predictor = Predictor(folders[0])
    assert not predictor.update()
    assert predictor.model is None

    fetched, stream = [], Transport.stream

    def watched(transport, part, start, write, stop=None):
        fetched.append((part.name, start))
        if fetched == [("released.bin", 0)]:
            stream(transport, part, start, write, 20)
            raise NetworkError("cut")
        stream(transport, part, start, write, stop)

    site.output("release")
    monkeypatch.setattr(Transport, "stream", watched)
    assert predictor.update()
    assert sorted(fetched) == [("infer.onnx", 0), ("released.bin", 0)]
    first = predictor.predict(x)
    assert predictor.evaluate(x, y).loss < Trainer(plan).evaluate(x, y).loss

    contribute(invite, folders, (x, y))
    site.output("release")
    fetched.clear()
    with pytest.raises(NetworkError, match="cut"):
        predictor.update()
    np.testing.assert_array_equal(Predictor(folders[0]).predict(x), first)
    assert predictor.update() and not predictor.update()
    assert fetched == [("released.bin", 0), ("released.bin", 20)]
    assert predictor.model.release.round == 2
    assert (predictor.predict(x) != first).any()

    site.output("rollback")
    assert predictor.update()
    assert (predictor.model.release.sequence, predictor.model.release.round) == (3, 1)
    server.destroy()
    with pytest.raises(NetworkError):
        predictor.update()
    np.testing.assert_array_equal(Predictor(folders[0]).predict(x), first)


def test_what_is_typed_trains_the_next_release(site):
    site.serve(keyboard.demo_plan(), "--cohort", 3, "--rounds", 2, "--set", "epochs=4")
    invite, folders = site.invite(), [site.folder / name for name in "abc"]
    boards = [Keyboard(Predictor(folder)) for folder in folders]
    contribute(invite, folders, keyboard.Vocabulary.from_plan(keyboard.demo_plan()).encode("good my lord"))
    site.output("release", "--int8")
    for board in boards:
        assert board.predictor.update()
        assert board.offer("").words[0] != "Horse"
        board.learn("Horse and crown. " * 40)
    contribute(invite, folders)
    site.output("release", "--int8")
    assert boards[0].predictor.update()
    assert "Horse" in boards[0].offer("").words
