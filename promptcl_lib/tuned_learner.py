"""The base class of methods that train prompts and one linear head by gradient descent."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, cast

from torch import Tensor

from .errors import PromptCLError
from .feed import Batch, Feed
from .learner import Learner
from .parts.head import Head
from .parts.prompts import Pair, create_uniform_parameter, gather_prompts
from .settings import KeySettings, LearnerSettings, PrefixSettings, TrainingSettings
from .training.loop import train_parameters
from .vit import Prompts, by_block

__all__ = ["TunedLearner"]


class TunedLearner(Learner):
    """A learner with a linear `head`. A method defines `setup`, `features`, and a `fit` using `tune`."""

    Settings: ClassVar[type[LearnerSettings]] = TrainingSettings
    settings: TrainingSettings

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.head = Head(self.vit.width, self.device)

    def scores(self, batch: Batch) -> Tensor:
        return self.head(self.features(batch))

    def new_prefixes(self, low: float = -1, high: float = 1) -> Tensor:
        """Return a prompt, (len(prompt_blocks), 2, prompt_length, d), uniform between `low` and `high`."""
        settings = cast(PrefixSettings, self.settings)
        shape = len(settings.prompt_blocks), 2, settings.prompt_length, self.vit.width
        return create_uniform_parameter(*shape, device=self.device, low=low, high=high)

    def new_key(self) -> Tensor:
        """Return a key, (d,), uniform within ±`key_scale`. Adam rotates a shorter key in fewer steps."""
        scale = cast(KeySettings, self.settings).key_scale
        return create_uniform_parameter(self.vit.width, device=self.device, low=-scale, high=scale)

    def with_prefixes(self, batch: Batch, prefixes: Tensor) -> Tensor:
        """Return the class tokens, (B, d), under `prefixes`: (blocks, 2, L, d) or (B, blocks, 2, L, d)."""
        return batch.under(Prompts(by_block(prefixes, cast(PrefixSettings, self.settings).prompt_blocks)))

    def with_routed_prefixes(self, batch: Batch, pairs: Sequence[Pair]) -> Tensor:
        """Return the class tokens, (B, d), each under the prompt of the pair that `route` selects for it."""

        def compute(selection: Batch, routes: Tensor) -> Tensor:
            return self.with_prefixes(selection, gather_prompts(pairs, routes))

        if not self._inherits_builtin("with_prefixes"):  # an override may depend on any other state
            return compute(batch, self.route(batch))
        name = "prefixes", cast(PrefixSettings, self.settings).prompt_blocks
        return batch.get_or_compute_features(
            name, [[pair.prompt] for pair in pairs], self.route(batch), compute
        )

    def task_loss(self, batch: Batch, features: Tensor) -> Tensor:
        """Return the head's cross-entropy on `features`, (B, d), among the current task's classes only."""
        if len(batch.feed.classes) == 1:
            raise PromptCLError(
                f"{type(self).__name__} cannot learn a task whose only class is "
                f"{self.classes_[batch.feed.classes[0]]!r}: its loss compares the classes within a task. Use "
                "tasks of at least two classes, or one of the methods apg, grouppool, lda, ncm and ranpac."
            )
        return self.head.compute_masked_loss(features, batch.labels, batch.feed.classes)

    def tune(
        self,
        task: Feed,
        parameters: Sequence[Tensor],
        loss: Callable[[Batch], Tensor] | None = None,
        epochs: float | None = None,
        after_step: Callable[[], None] | None = None,
    ) -> None:
        """Train `parameters` and the head on `task`.

        Args:
            task: The labelled images that `fit` received.
            parameters: The tensors to train besides the head.
            loss: Maps a batch to a scalar, which may come from `sum_loss_terms`. Default: `task_loss` on
                `features`.
            epochs: May be fractional. Default: the setting `epochs`.
            after_step: Called after each optimiser step. Default: none.
        """
        self.head.grow(len(self.classes_))
        epochs = self.settings.epochs if epochs is None else epochs
        step_count = round(epochs * task.count_batches(self.settings.batch_size))
        loss = loss or (lambda batch: self.task_loss(batch, self.features(batch)))
        batches = task.training_batches(self.settings)
        train_parameters(
            batches, loss, parameters, self.head.parameters(), self.settings, step_count, after_step
        )
