"""Prompt-based continual learning: the library under the promptcl notebooks."""

# These imports are lazy, so that `promptcl --help` does not import PyTorch.
lazy from .data.images import ImageSet
lazy from .data.streams import load_stream
lazy from .errors import PromptCLError
lazy from .experiment import Experiment
lazy from .front.comparison.compare import compare_runs
lazy from .front.figures.seed_table import load_seed_table
lazy from .learner import Learner
lazy from .registry import load_learner, make_learner
lazy from .storage.run_tables import read_predictions, read_training_log
lazy from .training.loss_terms import sum_loss_terms
lazy from .tuned_learner import TunedLearner

__all__ = [
    "Experiment",
    "ImageSet",
    "Learner",
    "PromptCLError",
    "TunedLearner",
    "compare_runs",
    "load_learner",
    "load_seed_table",
    "load_stream",
    "make_learner",
    "read_predictions",
    "read_training_log",
    "sum_loss_terms",
]
