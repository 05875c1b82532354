"""The next-word network in PyTorch, after Hard et al. 2018, "Federated Learning for Mobile Keyboard Prediction"."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edge_models.keyboard.tokenizer import PADDING


class CIFG(nn.Module):
    """An LSTM whose input gate is one minus its forget gate, with a projected state and tied embeddings.

    Takes int64 tokens [rows, length] and returns logits [rows, length, words].
    """

    def __init__(self, words: int, width: int, units: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.from_word = nn.Linear(width, 3 * units)
        self.from_state = nn.Linear(width, 3 * units, bias=False)
        self.projection = nn.Linear(units, width, bias=False)
        # Embeddings have unit length, which keeps the first logits small; the gates' weights make up for it.
        nn.init.normal_(self.embedding.weight, std=width**-0.5)
        nn.init.normal_(self.from_word.weight, std=1.0)
        nn.init.zeros_(self.from_word.bias)
        nn.init.normal_(self.from_state.weight, std=0.5 * width**-0.5)
        nn.init.normal_(self.projection.weight, std=2 * units**-0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        state = self.projection.weight.new_zeros(tokens.shape[0], self.projection.out_features)
        cell = state.new_zeros(tokens.shape[0], self.projection.in_features)
        states = []
        for word in self.from_word(self.embedding(tokens)).unbind(1):
            forget, output, candidate = (word + self.from_state(state)).chunk(3, dim=1)
            keep = torch.sigmoid(forget)
            cell = keep * cell + (1 - keep) * torch.tanh(candidate)
            state = self.projection(torch.sigmoid(output) * torch.tanh(cell))
            states.append(state)
        return F.linear(torch.stack(states, dim=1), self.embedding.weight)


def next_word_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy over the positions that have a target."""
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=PADDING)
