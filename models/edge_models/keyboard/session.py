"""The keyboard on a device: it suggests from the released model, and keeps what is typed for training."""

import hashlib
from collections.abc import Callable

from edge_models.keyboard.prediction import Completion, offer
from edge_sdk.device import consent
from edge_sdk.device.data.store import ExampleStore
from edge_sdk.errors import StateError
from edge_sdk.features.words import Vocabulary
from edge_sdk.files import sync_folder, write_atomically
from edge_sdk.prediction import Personalisation, Predictor, ReleasedModel

_NOT_LEARNING = "not-learning"


class Keyboard:
    """What a page, a terminal or an app needs. Text is stored as word numbers, so unknown words are not stored."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.store = predictor, ExampleStore(predictor.folder)
        self._known: tuple[ReleasedModel, Vocabulary] | None = None

    def offer(self, text: str) -> Completion:
        """Suggestions for the text before the cursor."""
        model, vocabulary = self._current()
        return offer(model.predict, vocabulary, text)

    @property
    def learning(self) -> bool:
        """Whether `learn` keeps text. The choice is in the device's folder, and holds for every program there."""
        return not (self.predictor.folder / _NOT_LEARNING).exists()

    @learning.setter
    def learning(self, wanted: bool) -> None:
        folder = self.predictor.folder
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if wanted:
            (folder / _NOT_LEARNING).unlink(missing_ok=True)
        else:
            (folder / _NOT_LEARNING).touch(0o600)
        sync_folder(folder)

    def learn(self, text: str) -> int:
        """Keep finished text for later rounds and for personalising. Returns how many examples were kept."""
        if not self.learning:
            return 0
        return self.store.append(**self._stored_vocabulary().encode(text)._asdict())

    def personalise(self, should_stop: Callable[[], bool] | None = None) -> Personalisation:
        self._stored_vocabulary()
        return self.predictor.personalise(self.store, should_stop=should_stop)

    def forget(self) -> None:
        """Erase what was typed and all that this device made of it. It leaves `learning` as it is."""
        consent.erase(self.predictor.folder)

    def _current(self) -> tuple[ReleasedModel, Vocabulary]:
        model, known = self.predictor.require_model(), self._known
        if known is None or known[0] is not model:
            known = self._known = model, Vocabulary.from_plan(model.plan)
        return known

    def _stored_vocabulary(self) -> Vocabulary:
        """The model's vocabulary, provided that the stored examples are in it: in another they would be nonsense."""
        _, vocabulary = self._current()
        path, name = self.predictor.folder / "vocabulary.sha256", hashlib.sha256(vocabulary.to_bytes()).digest()
        if (stored := path.read_bytes() if path.exists() else None) != name:
            if stored and len(self.store):
                raise StateError("what was typed before is stored under another model's vocabulary: forget it first")
            write_atomically(path, name)
        return vocabulary
