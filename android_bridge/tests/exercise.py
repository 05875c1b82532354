"""The same work for either engine. Each folder holds a plan and its examples."""

import numpy as np

from edge_sdk import Plan, Trainer


def exercise(folder, runner=None):
    """Weights after some epochs, of which each ends in a short batch, and what the model then says."""
    plan = Plan.load(folder / "model.plan")
    with np.load(folder / "examples.npz") as file:
        examples = list(file.values())
    trainer = Trainer(plan, seed=7, runner=runner)
    losses = [trainer.fit(examples, range(len(examples[0]))) for _ in range(3)]
    evaluation = trainer.evaluate(*examples)
    outputs = trainer.predict(*(column[:3] for column in examples[: len(plan.model.inputs)]))
    return trainer.weights() | {"losses": np.array([*losses, evaluation.loss, evaluation.correct]), "outputs": outputs}
