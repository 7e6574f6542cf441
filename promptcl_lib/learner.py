"""The base class of every method: the estimator interface."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .backbones.backbone import Backbone, resolve_backbone_name
from .backbones.pretrained import round_image_size
from .checkpoint.file import resolve_checkpoint_path, write_checkpoint
from .checkpoint.method_identity import get_method_identity
from .data.images import ImageSet
from .data.pixels import ImageSource
from .errors import PromptCLError
from .feed import Batch, Feed
from .parts.calibration import Calibrator, compute_tempered_probabilities
from .parts.preprocessing import Preprocessing
from .parts.replacement_classifier import ReplacementClassifier
from .settings import LearnerSettings
from .state import pack_state, snapshot_state
from .training.seeding import seed_generators
from .vit import PromptedViT
lazy from .training.scratch import get_or_train_weights

__all__ = ["Learner"]

type Images = ImageSet | Iterable[ImageSource] | ImageSource


class Learner:
    """A continual learner. A method subclasses it and implements `setup`, `fit` and `scores`.

    Every instance attribute is state, and is saved; state.py lists the supported types. PyTorch's generators
    are seeded from `seed` and the task index.

    Args:
        **settings: Fields of the class's `Settings`. docs/settings.md gives their defaults.

    Attributes:
        classes_: The labels seen so far, in order of arrival.
        tasks_seen_: The number of tasks learned.
        groups_: For a method that routes, the task indices of each group. Otherwise None.
    """

    Settings: ClassVar[type[LearnerSettings]] = LearnerSettings
    registered_name: ClassVar[str]  # only built-in methods have one; see registry.py
    keeps_images: ClassVar[bool] = False  # only for an upper bound, which is evaluated after the last task
    # The log odds that a prediction adds to the calibrator's posterior. See docs/calibration.md.
    prediction_evidence: ClassVar[float] = 0.8
    groups_: list[list[int]] | None = None
    _calibrator: Calibrator | None = None  # a learner that was saved without one never gets one
    _replacement_classifier: ReplacementClassifier | None = None  # for the setting `classifier`
    settings: LearnerSettings

    def __init__(self, **settings: Any) -> None:
        self.settings = self.resolve_settings(settings)
        self.backbone = Backbone(self.settings)
        self._validate_blocks()
        self._preprocessing = Preprocessing(self.settings)
        self.classes_: list[str] = []
        self.tasks_seen_ = 0
        with self.seeded("setup"):
            self.setup()

    # Implemented by a method

    def setup(self) -> None:
        """Create the state that exists before the first task."""

    def fit(self, task: Feed) -> None:
        """Learn `task`, whose index is `tasks_seen_`. `classes_` already includes its classes."""
        raise NotImplementedError(f"{type(self).__name__} must define fit(self, task).")

    def prepare_prediction(self) -> None:
        """Finish any work that `fit` deferred. This is called before each prediction."""

    def scores(self, batch: Batch) -> Tensor:
        """Return logits, (B, len(classes_)). Each row must depend only on its own image."""
        raise NotImplementedError(f"{type(self).__name__} must define scores(self, batch).")

    def features(self, batch: Batch) -> Tensor:
        """Return the input of the method's classifier at test time, (B, d)."""
        raise NotImplementedError(f"{type(self).__name__} must define features(self, batch).")

    def route(self, batch: Batch) -> Tensor:
        """For a method with `groups_`: return each image's group index, (B,)."""
        raise NotImplementedError(f"{type(self).__name__} has groups_, so it must define route(self, batch).")

    def compute_prompt_weights(self, batch: Batch) -> Tensor:
        """For a method that combines the prompts of a pool: return their weights, (B, prompts)."""
        raise NotImplementedError(f"{type(self).__name__} must define compute_prompt_weights(self, batch).")

    @property
    def variant(self) -> str:
        """How the settings differ from the published method, for table labels. Empty if they do not."""
        return ""

    @property
    def has_calibrated_scores(self) -> bool:
        """Whether the softmax of `scores` is already calibrated, so that no calibrator is fitted."""
        return False

    def diagnostics(self) -> dict[str, Any]:
        """Return method-specific JSON data for result.json."""
        return {}

    # Called by a user

    def learn(self, train: ImageSet) -> None:
        """Learn one task from the labelled images `train`. An error or Ctrl-C rolls the state back."""
        if not isinstance(train, ImageSet) or not train:
            raise PromptCLError(
                "learn() takes a non-empty ImageSet: task.train, or ImageSet.from_images(images, labels)."
            )
        previous_state = snapshot_state(vars(self), shared_objects=[self.backbone, self.vit])
        try:
            self._preprocessing.fit(train)
            self.configure_backbone()
            train = self._preprocessing.scale_image_set(train)
            if self.needs_backbone:
                self.train_backbone(train)
            self.classes_ = list(dict.fromkeys(self.classes_ + train.classes))
            task = self.feed(train)
            self._update_calibrator(task)  # before `fit`, which may modify the feed's tensors
            with self.seeded(f"task {self.tasks_seen_}"):
                self.fit(task)
            if not self.keeps_images:  # an upper bound has not trained yet
                self.update_replacement_classifier(task, previous_state if self.tasks_seen_ else None)
            self.tasks_seen_ += 1
        except BaseException:
            self.__dict__ = previous_state
            self.configure_backbone()
            raise

    def train_backbone(self, images: ImageSet) -> None:
        """With `pretrained=false`: train the ViT on the labelled `images`, instead of on the first task."""
        if not isinstance(images, ImageSet) or not images:
            raise PromptCLError("train_backbone() takes a non-empty ImageSet.")
        if not self.needs_backbone:
            raise PromptCLError("train_backbone() needs pretrained=false, and a ViT that is not yet trained.")
        with self.seeded("backbone"):
            self.use_trained_weights(get_or_train_weights(self.backbone, images, self.settings))

    def predict(self, images: Images) -> list[str]:
        """Return the label of each image. `images` is an ImageSet, or one or several paths or PIL images."""
        return [self.classes_[index] for index in self.decision_function(images).argmax(axis=1)]

    def predict_proba(self, images: Images) -> np.ndarray:
        """Return class probabilities for `images`, (images, len(classes_)).

        A row's maximum is at the predicted class, and estimates the probability that this class is correct.
        """
        images = self.scale_images(images)
        return self.calibrate_scores(self.decision_function(images), images)

    @torch.no_grad()
    def calibrate_scores(self, scores: np.ndarray, images: Images) -> np.ndarray:
        """Return `predict_proba(images)`, given `scores`, the result of `decision_function(images)`."""
        images = self.scale_images(images)
        if len(scores) != len(images):
            raise PromptCLError(f"scores has {len(scores)} rows, but there are {len(images)} images.")
        logits = torch.from_numpy(scores)
        if self._calibrator is None or not images:
            return logits.softmax(dim=1).numpy()
        confidences = self._calibrator.estimate_confidences(
            Feed(self.backbone, images).summaries,
            logits.argmax(dim=1).to(self.device),
            self.prediction_evidence,
        )
        return compute_tempered_probabilities(logits, confidences.cpu()).numpy()

    def decision_function(self, images: Images) -> np.ndarray:
        """Return the method's logits for `images`, (images, len(classes_))."""
        scores = self._map_batches(
            self._compute_scores, images, empty_result=torch.empty(0, len(self.classes_))
        )
        if scores.shape[1:] != (len(self.classes_),) or np.isnan(scores).any():
            raise PromptCLError(
                f"scores() must return shape (images, {len(self.classes_)}) without NaN. It returned shape "
                f"{scores.shape} with {np.isnan(scores).sum()} NaN values."
            )
        return scores

    def predict_group(self, images: Images) -> np.ndarray:
        """Return the index in `groups_` that each of `images` is routed to, (images,)."""
        return self._map_batches(self.route, images, empty_result=torch.empty(0, dtype=torch.long))

    def predict_prompt_usage(self, images: Images) -> np.ndarray:
        """Return each prompt's fraction of the absolute `compute_prompt_weights`, (images, prompts)."""
        images = self.scale_images(images)
        weights = self._map_batches(
            lambda batch: self.compute_prompt_weights(batch).float(), images, empty_result=torch.empty(0, 0)
        )
        if weights.ndim != 2 or len(weights) != len(images) or not np.isfinite(weights).all():
            raise PromptCLError(
                f"compute_prompt_weights() must return finite values of shape ({len(images)}, prompts). It "
                f"returned shape {weights.shape} with {(~np.isfinite(weights)).sum()} non-finite values."
            )
        return F.normalize(torch.from_numpy(weights).double().abs(), p=1, dim=1).numpy()

    def save(self, path: str | Path, progress: dict[str, Any] | None = None) -> None:
        """Write the learner atomically, for `load_learner`.

        Args:
            path: A file, or an existing directory to write learner.safetensors into.
            progress: JSON data of an unfinished experiment, stored in the header. Default: none.
        """
        tensors: dict[str, Tensor] = {}
        header = {
            **get_method_identity(type(self)),
            "settings": self.settings.model_dump(mode="json"),
            "weights": self.backbone.weights_hash,
            "state": self._pack_state(tensors),
        }
        if self.backbone.trained_weights:  # the only other copy is in the cache, which may be deleted
            header["trained_weights"] = pack_state(self.backbone.trained_weights, tensors, "backbone")
        if progress:
            header["progress"] = progress
        write_checkpoint(resolve_checkpoint_path(path), header, tensors)

    # Available to both

    @property
    def vit(self) -> PromptedViT:
        return self.backbone.vit

    @property
    def device(self) -> torch.device:
        """The device for the learner's tensors."""
        return self.backbone.device

    @property
    def needs_backbone(self) -> bool:
        """Whether the ViT still has the placeholder weights of `pretrained=false`."""
        return not self.settings.pretrained and not self.backbone.trained_weights

    @property
    def state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("settings", "backbone")}

    @property
    def state_tensors(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        self._pack_state(tensors)
        return tensors

    @property
    def trainable_parameters(self) -> int:
        """The number of state elements that are parameters, unless the method has frozen them."""
        return sum(
            t.numel() for t in self.state_tensors.values() if isinstance(t, nn.Parameter) and t.requires_grad
        )

    @property
    def state_bytes(self) -> int:
        """The size of the method's arrays. It excludes the calibrator, which no prediction depends on."""
        tensors: dict[str, Tensor] = {}
        pack_state(self.state | {"_calibrator": None}, tensors)
        return sum(tensor.nbytes for tensor in tensors.values())

    def feed(self, images: ImageSet) -> Feed:
        """Return a labelled Feed of `images`, as `fit` takes it. Their labels must be in `classes_`."""
        class_indices = {label: index for index, label in enumerate(self.classes_)}
        return Feed(
            self.backbone, self.scale_images(images), [class_indices[label] for label in images.labels]
        )

    @contextmanager
    def seeded(self, purpose: str) -> Iterator[None]:
        """Enable gradients, and seed PyTorch from `seed` and `purpose`. Both are restored on exit."""
        with seed_generators(self.settings.seed, purpose, self.backbone.vit_device), torch.enable_grad():
            yield

    def update_replacement_classifier(self, task: Feed, previous_state: dict[str, Any] | None = None) -> None:
        """Fit the classifier that the setting `classifier` names, if any. `learn` calls this after `fit`.

        Args:
            task: The labelled images that the method has just trained on.
            previous_state: The learner's attributes before that training. Default: start a new classifier.
        """
        if not (name := self.settings.replacement_classifier):
            return
        previous_learner = None
        if previous_state is None or self._replacement_classifier is None:
            self._replacement_classifier = ReplacementClassifier(name)
        else:
            previous_learner = copy.copy(self)
            previous_learner.__dict__ = previous_state
        with self.seeded(f"classifier {self.tasks_seen_}"):
            self._replacement_classifier.update(self, previous_learner, task)

    def use_trained_weights(self, weights: dict[str, Tensor]) -> None:
        """With `pretrained=false`: load `weights` into a new ViT, and run `setup` again."""
        self.backbone = Backbone(self.settings, weights)
        self.configure_backbone()
        with self.seeded("setup"):
            self.setup()

    def configure_backbone(self) -> None:
        """Give the backbone the resize mode in the learner's state. Call it after replacing either."""
        self.backbone.resize_mode = self._preprocessing.resize_mode

    def scale_images(self, images: Images) -> ImageSet | list[ImageSource]:
        """Return `images` as a collection, with high-bit-depth images scaled as the training images were."""
        images = _collect_images(images)
        if isinstance(images, ImageSet):
            return self._preprocessing.scale_image_set(images)
        return self._preprocessing.scale_sources(images)

    @classmethod
    def resolve_settings(cls, overrides: dict[str, Any]) -> LearnerSettings:
        """Validate `overrides`, and complete them with the profile's defaults and the backbone's tag."""
        settings = cls.Settings.resolve(overrides)
        if settings.replacement_classifier and cls.features is Learner.features:
            raise PromptCLError(
                f"Bad setting classifier={settings.classifier!r}: it classifies the method's features, so "
                f"{cls.__name__} must define features(self, batch)."
            )
        backbone_name = resolve_backbone_name(settings.backbone, settings.pretrained)
        image_size = settings.image_size
        if "image_size" not in overrides:
            image_size = round_image_size(backbone_name, image_size)
        return settings.model_copy(update={"backbone": backbone_name, "image_size": image_size})

    def _compute_scores(self, batch: Batch) -> Tensor:
        if not self.settings.replacement_classifier:
            return self.scores(batch)
        if self._replacement_classifier is None:
            raise PromptCLError("With keeps_images, call update_replacement_classifier(feed) after training.")
        return self._replacement_classifier(self.features(batch))

    def _inherits_builtin(self, name: str) -> bool:
        """Whether the method `name` is the library's own implementation, rather than a user's override."""
        module_name = getattr(getattr(self, name), "__globals__", {}).get("__name__", "")
        return module_name.startswith(f"{__package__}.")

    @torch.no_grad()
    def _update_calibrator(self, task: Feed) -> None:
        is_calibrated = self.has_calibrated_scores and not self.settings.replacement_classifier
        if self.tasks_seen_ == 0 and not is_calibrated:
            self._calibrator = Calibrator(self.device)
        if self._calibrator is not None:
            self._calibrator.update(task.summaries, task.labels)

    def _pack_state(self, tensors: dict[str, Tensor]) -> dict[str, Any]:
        return {name: pack_state(value, tensors, name) for name, value in self.state.items()}

    def _validate_blocks(self) -> None:
        for name, blocks in self.settings:
            if not name.endswith("blocks") or not isinstance(blocks, tuple):
                continue
            if max(blocks, default=0) >= self.vit.depth or len(set(blocks)) < len(blocks):
                raise PromptCLError(
                    f"Bad setting {name}={list(blocks)}: expected distinct blocks below {self.vit.depth}."
                )

    @torch.no_grad()
    def _map_batches(
        self, function: Callable[[Batch], Tensor], images: Images, empty_result: Tensor
    ) -> np.ndarray:
        if not self.tasks_seen_:
            raise PromptCLError("This learner has learned no task yet: call learn() first.")
        images = self.scale_images(images)
        if not images:
            return empty_result.numpy()
        self.prepare_prediction()
        batches = Feed(self.backbone, images).batches(self.settings.eval_batch_size)
        return torch.cat([function(batch) for batch in batches]).cpu().numpy()


def _collect_images(images: Images) -> ImageSet | list[ImageSource]:
    """Return `images` as a collection that can be iterated more than once."""
    if isinstance(images, ImageSource):
        return [images]
    if not isinstance(images, Iterable):
        raise PromptCLError(f"Expected paths, PIL images or an ImageSet, not {type(images).__name__}.")
    return images if isinstance(images, ImageSet) else list(images)
