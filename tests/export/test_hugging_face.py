import numpy as np
import pytest
import torch

from edge_sdk import Trainer
from tests.export.helpers import assert_trains_alike, export

transformers = pytest.importorskip("transformers")
SMALL = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "num_labels": 3}


def encoder(kind, dropout):
    if kind == "bert":
        rates = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
        config = transformers.BertConfig(intermediate_size=32, max_position_embeddings=16, **SMALL, **rates)
    else:
        rates = {"dropout": dropout, "attention_dropout": dropout, "seq_classif_dropout": dropout}
        config = transformers.DistilBertConfig(hidden_dim=32, max_position_embeddings=16, **SMALL, **rates)
    return transformers.AutoModelForSequenceClassification.from_config(config)


def batch(rows, length):
    mask = (torch.arange(length) < torch.randint(1, length + 1, (rows, 1))).long()
    return torch.randint(1, 50, (rows, length)) * mask, mask, torch.randint(3, (rows,))


def loss(output, y):
    return torch.nn.functional.cross_entropy(output.logits, y)


@pytest.mark.parametrize("kind", ["bert", "distilbert"])
def test_five_steps_match_pytorch(kind):
    model = encoder(kind, 0.0)
    batches = [batch(*size) for size in [(4, 7), (4, 16), (1, 3), (2, 9), (4, 7)]]
    plan = assert_trains_alike(model, batches, loss, torch.optim.AdamW(model.parameters(), 1e-3, eps=1e-6)).plan
    assert [column.name for column in plan.model.columns] == ["input_ids", "attention_mask", "y"]


def test_it_learns_with_dropout_from_ragged_rows():
    model = encoder("bert", 0.1)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    trainer = Trainer(export(model, batch(8, 7), loss, optimizer, padding={"attention_mask": 0}), seed=0)
    tokens = [[1 + row % 3] * (2 + row % 5) for row in range(24)]
    data = (tokens, [[1] * len(row) for row in tokens], np.arange(24) % 3)
    trainer.fit(data, np.tile(np.arange(24), 25))
    assert trainer.evaluate(*data).correct == 24
