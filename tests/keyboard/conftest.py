import pytest

from edge_models import keyboard
from edge_sdk import Release, Trainer

PHRASES = ["good my lord", "good my lord", "good my love", "I pray you"]


@pytest.fixture(scope="session")
def release_file(tmp_path_factory):
    """A keyboard that knows `PHRASES` well."""
    plan, path = keyboard.demo_plan(), tmp_path_factory.mktemp("release") / "keyboard.release"
    trainer, rows = Trainer(plan), keyboard.Vocabulary.from_plan(plan).encode(PHRASES)
    for step in range(80):
        trainer.learning_rate = 0.3 * (1 - step / 80)
        trainer.step(*rows)
    Release.build(plan, trainer.weights(), round=80, int8=True).save(path)
    return path
