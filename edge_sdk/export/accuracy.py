"""Which accuracy a plan reports: that of its prediction, where the loss shows that this is a classifier's."""

from collections.abc import Collection, Mapping

import torch
from torch.utils._pytree import tree_map

from edge_sdk.export import arithmetic as m
from edge_sdk.export import arrange as r
from edge_sdk.export.capture import Capture
from edge_sdk.export.graph import Value, beneath, content
from edge_sdk.export.job import Job, prediction
from edge_sdk.export.lowering.losses import top_1
from edge_sdk.export.lowering.registry import Score

_VIEWS = ("Alias", "Reshape", "Transpose")
_MOST_TRIALS = 8


def accuracy(job: Job, call: Capture, padding: Mapping[str, int]) -> tuple[Value, Value]:
    """How many labels the prediction gets right, and how many there are. Both are 0 where it has no accuracy."""
    columns = list(call.columns.values())
    fitting = [s for s in call.findings.scores if _is_prediction(s, call.output) and _is_column(s.labels, columns)]
    # One prediction that is held to several columns of labels has no single accuracy.
    if fitting and len({beneath(score.labels, *_VIEWS, "Cast") for score in fitting}) == 1:
        return fitting[0].correct, fitting[0].count
    found = [
        _top_1(call.output, axis, call.columns[name], padding.get(name))
        for name in list(job.example)[len(job.example) - job.targets :]
        for axis in _class_axes(call.output, call.columns[name])
        if _rewards_the_label(job, name, axis, padding.get(name))
    ]
    return found[0] if len(found) == 1 else (r.number(0, "int64"), r.number(0, "int64"))


def _is_prediction(score: Score, output: Value) -> bool:
    """Whether the scores that a loss took give the same answers as the output."""
    if score.kind == "logit":
        return beneath(score.scores, *_VIEWS) is beneath(output, *_VIEWS, "Sigmoid")
    if score.kind == "probability":
        return beneath(score.scores, *_VIEWS, "Sigmoid") is beneath(output, *_VIEWS, "Sigmoid")
    classes = score.scores.shape[-1]
    if classes == 1 or classes not in output.shape[1:]:
        return False
    source, scores = _ranking(output, classes), _ranking(score.scores, classes)
    # The loss may leave positions out, as a language model's does the last.
    while scores is not source and scores.op == "Slice" and scores.shape[scores.attributes["_at"][0]] != classes:
        scores = _ranking(scores.inputs[0], classes)
    return scores is source


def _ranking(scores: Value, classes: int) -> Value:
    """What `scores` were made from by steps that keep the order of the classes."""
    while True:
        if scores.op in ("Softmax", "LogSoftmax"):
            keeps_order = scores.shape[scores.attributes["axis"]] == classes
        elif scores.op in ("Add", "Mul", "Div"):
            amount = content(scores.inputs[1])
            keeps_order = amount is not None and amount.size == 1 and amount.item() > 0
        else:
            keeps_order = scores.op in (*_VIEWS, "Log")
        if not keeps_order:
            return scores
        scores = scores.inputs[0]


def _is_column(labels: Value, columns: Collection[Value]) -> bool:
    """Whether labels are part of a column, perhaps with some of them masked by a constant."""
    labels = beneath(labels, *_VIEWS, "Slice", "Cast")
    if labels.op == "Where":
        kept = [x for x in labels.inputs[1:] if beneath(x, "Expand", "Reshape").op != "Constant"]
        return len(kept) == 1 and _is_column(kept[0], columns)
    return labels in columns


def _class_axes(output: Value, labels: Value) -> list[int]:
    if labels.dtype != "int64" or output.dtype != "float32":
        return []
    return [
        axis
        for axis, classes in enumerate(output.shape)
        if isinstance(classes, int) and classes > 1
        if labels.shape in (r.replaced(output.shape, axis), r.replaced(output.shape, axis, 1))
    ]


def _rewards_the_label(job: Job, column: str, axis: int, padding: int | None) -> bool:
    """For a loss written by hand: whether, from a tie between all classes, it raises the label's score and no other."""
    batch, split = {name: x.clone() for name, x in job.example.items()}, len(job.example) - job.targets
    with job.borrowed(), job.using(job.copied_state()):
        job.model.eval()
        output = job.model(*list(batch.values())[:split])
        first = prediction(output)
        assert first is not None
        classes = first.shape[axis]
        choices = torch.tensor([label for label in range(classes) if label != padding])
        tie = torch.full_like(first, 1 / classes, requires_grad=True)
        for start in torch.linspace(0, len(choices) - 1, min(len(choices), _MOST_TRIALS)).long():
            labels = choices[(torch.arange(batch[column].numel()) + start) % len(choices)]
            targets = list((batch | {column: labels.view(batch[column].shape)}).values())[split:]
            try:
                loss = job.loss_of(tree_map(lambda x: tie.clone() if x is first else x, output), targets)
                (slopes,) = torch.autograd.grad(loss, tie, retain_graph=True)
            except (RuntimeError, IndexError, ValueError):  # The loss takes other labels, or not the prediction.
                return False
            raised = slopes.movedim(axis, -1).reshape(-1, classes) < 0
            if not torch.equal(raised, labels[:, None] == torch.arange(classes)):
                return False
    return True


def _top_1(output: Value, axis: int, column: Value, padding: int | None) -> tuple[Value, Value]:
    """Labels that are no class, or are padding, do not count."""
    labels = r.reshape(column, (column.size, 1))
    counted = m.binary("And", m.compare("Greater", labels, -1), m.compare("Less", labels, output.shape[axis]))
    if padding is not None:
        counted = m.binary("And", counted, m.differs(labels, padding))
    return top_1(r.matrix(r.move(output, axis, -1)), labels, counted)
