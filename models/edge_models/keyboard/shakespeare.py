"""Shakespeare's plays as a federated data set: each speaking role is a device. Credit: data/CREDIT.md."""

import gzip
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from edge_sdk.features.words import Rows, Sentence, Vocabulary, sentences

CORPUS = Path(__file__).parent / "data" / "shakespeare.tsv.gz"
MIN_SENTENCES = 10


@dataclass(frozen=True)
class Role:
    """One role's sentences in the order spoken: the first 70% train, the next 10% validate, the last fifth tests."""

    train: list[Sentence]
    validation: list[Sentence]
    test: list[Sentence]

    @classmethod
    def split(cls, spoken: list[Sentence]) -> "Role":
        test_start = len(spoken) - len(spoken) // 5
        validation_start = test_start - len(spoken) // 10
        return cls(spoken[:validation_start], spoken[validation_start:test_start], spoken[test_start:])


@dataclass(frozen=True)
class Shakespeare:
    """Each role's training rows by name, such as "hamlet/HAM", and the held-out rows of all roles together."""

    vocabulary: Vocabulary
    train: dict[str, Rows]
    validation: Rows
    test: Rows


def read_roles() -> dict[str, Role]:
    """The roles that speak at least `MIN_SENTENCES` sentences."""
    speeches = defaultdict(list)
    for line in gzip.decompress(CORPUS.read_bytes()).decode().splitlines():
        name, speech = line.split("\t")
        speeches[name].append(speech)
    spoken = {name: sentences("\n".join(lines)) for name, lines in speeches.items()}
    return {name: Role.split(list(said)) for name, said in spoken.items() if len(said) >= MIN_SENTENCES}


def load_shakespeare(vocabulary: Vocabulary | int) -> Shakespeare:
    """The corpus, encoded. Given a size, the vocabulary is the commonest words of its (public) training part."""
    roles = read_roles()
    if not isinstance(vocabulary, Vocabulary):
        vocabulary = Vocabulary.from_public_sentences((s for role in roles.values() for s in role.train), vocabulary)
    return Shakespeare(
        vocabulary,
        train={name: vocabulary.encode_sentences(role.train) for name, role in roles.items()},
        validation=vocabulary.encode_sentences(s for role in roles.values() for s in role.validation),
        test=vocabulary.encode_sentences(s for role in roles.values() for s in role.test),
    )
