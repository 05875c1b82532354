"""Devices teach the last block of a language model from Hugging Face to write as their owners do.

python examples/text.py writer.plan distilbert/distilgpt2
edgefed simulate writer.plan --data ann.txt bo.txt cy.txt --cohort 3 --rounds 5 --save trained.plan
edgefed predict --model trained.plan --prompt "Good my lord,"
"""

import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from edge_sdk.export import export_plan
from edge_sdk.features import Text
from edge_sdk.plan import Plan


def next_token_loss(output: Any, targets: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(output.logits.flatten(0, 1), targets.flatten())


def writer_plan(name: str) -> Plan:
    """`name` is that of a GPT-2 model on the hub, or its folder."""
    model: Any = AutoModelForCausalLM.from_pretrained(name).requires_grad_(False)
    trained = model.transformer.h[-1].requires_grad_()
    return export_plan(
        model,
        name="writer",
        features=Text(AutoTokenizer.from_pretrained(name), length=32),
        loss=next_token_loss,
        optimizer=torch.optim.AdamW(trained.parameters(), lr=3e-4),
        batch_size=8,
        max_examples=64,
        metrics=["perplexity"],
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    writer_plan(sys.argv[2]).save(sys.argv[1])
