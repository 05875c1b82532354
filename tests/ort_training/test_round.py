from contextlib import closing

import numpy as np
import pytest
import torch

from edge_sdk import Plan, Trainer
from edge_server.storage import Store
from tests.ort_training.models import classifier, save_onnx


def examples(seed):
    x = np.random.default_rng(seed).normal(size=(80, 6)).astype(np.float32)
    return x, x[:, :3].argmax(1)


@pytest.fixture
def plan(in_engine, tmp_path):
    torch.manual_seed(0)
    model, x, _ = classifier()
    save_onnx(model, x, tmp_path / "model.onnx")
    in_engine("""
        settings = dict(learning_rate=0.3, cohort=3, rounds=3, selection_window=60)
        plan = plan_from_onnx("model.onnx", name="test", loss="cross_entropy", batch_size=8, **settings)
        plan.save("model.plan")
    """)
    return Plan.load(tmp_path / "model.plan")


def test_devices_on_the_second_engine_train_through_a_plain_server(plan, site, engine_python, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    server = site.serve(plan, "--exit-when-done")
    invite, program = site.invite(), (engine_python, "-m", "edge_tools")
    devices = [site.join(invite, number, examples=examples(number), program=program) for number in range(3)]
    assert [process.wait(60) for process in (*devices, server)] == [0, 0, 0, 0]

    assert site.status()["round"] == 3
    with closing(Store(site.state)) as store:
        trained = store.checkpoint().weights(plan.model)
    before, after = (Trainer(plan, weights=weights).evaluate(*examples(99)) for weights in (None, trained))
    assert before.correct / before.count < 0.6 and after.correct / after.count > 0.85
    assert not list((tmp_path / "scratch").iterdir())


def test_a_device_on_plain_onnxruntime_is_told_what_to_install(plan, site):
    site.serve(plan, "--cohort", 3)
    invite = site.invite()
    devices = [site.join(invite, number, "--once", examples=examples(number)) for number in range(3)]
    for device in devices:
        assert device.wait(60) != 0
        assert "install_ort_training.py" in device.log
