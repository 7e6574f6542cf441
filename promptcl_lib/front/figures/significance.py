"""The paired t-test over seeds, for `promptcl compare` and for the best values of tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

lazy from scipy.stats import ttest_rel

from ...errors import PromptCLError
from ...settings import StreamSettings
from ...storage.result_file import Result
from .names import format_value, get_metric

SIGNIFICANCE_LEVEL = 0.05
MIN_SEED_COUNT = 3  # accuracies are discrete, so two differences can be equal by chance, which gives p = 0
ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class PairedDifference:
    """The difference A - B in one metric, over the seeds that both sets of runs have.

    Attributes:
        seeds: Those seeds, in ascending order.
        mean_a: The mean of A over `seeds`.
        mean_b: The mean of B over `seeds`.
        interval: The 95% confidence interval of the mean difference. None for fewer than 3 seeds.
        p_value: The two-sided p-value. None for fewer than 3 seeds.
    """

    seeds: list[int]
    mean_a: float
    mean_b: float
    interval: tuple[float, float] | None = None
    p_value: float | None = None

    @property
    def difference(self) -> float:
        """`mean_a - mean_b`."""
        return self.mean_a - self.mean_b

    @property
    def is_significant(self) -> bool:
        """Whether there are enough seeds, and `p_value` is below 0.05."""
        return self.p_value is not None and self.p_value < SIGNIFICANCE_LEVEL


def compute_paired_difference(
    results_a: Sequence[Result], results_b: Sequence[Result], metric: str
) -> PairedDifference:
    """Test the difference in `metric` between `results_a` and `results_b`, which have one result per seed.

    Raises:
        PromptCLError: If no seed is in both, a pair differs in its data, or a result lacks `metric`.
    """
    by_seed_a, by_seed_b = ({r["settings"]["seed"]: r for r in results} for results in (results_a, results_b))
    seeds = sorted(by_seed_a.keys() & by_seed_b.keys())
    if not seeds:
        raise PromptCLError(
            f"Runs are paired by seed, but A has seeds {sorted(by_seed_a)} and B has {sorted(by_seed_b)}."
        )
    for seed in seeds:
        _check_same_data(by_seed_a[seed], by_seed_b[seed])
    values_a = [_read_metric(by_seed_a[seed], metric) for seed in seeds]
    values_b = [_read_metric(by_seed_b[seed], metric) for seed in seeds]
    return compare_paired_values(seeds, values_a, values_b)


def compare_paired_values(
    seeds: list[int], values_a: Sequence[float], values_b: Sequence[float]
) -> PairedDifference:
    """Test the difference between `values_a` and `values_b`, which have one value for each of `seeds`."""
    mean_a = fmean(values_a)
    mean_b = fmean(values_b)
    if len(seeds) < MIN_SEED_COUNT:
        return PairedDifference(seeds, mean_a, mean_b)
    differences = [a - b for a, b in zip(values_a, values_b, strict=True)]
    if max(differences) - min(differences) < ROUNDING_TOLERANCE:  # the t statistic would divide by zero
        difference = mean_a - mean_b
        p_value = 1.0 if abs(difference) < ROUNDING_TOLERANCE else 0.0
        return PairedDifference(seeds, mean_a, mean_b, (difference, difference), p_value)
    test = ttest_rel(values_a, values_b)
    lower, upper = test.confidence_interval(1 - SIGNIFICANCE_LEVEL)
    return PairedDifference(seeds, mean_a, mean_b, (float(lower), float(upper)), float(test.pvalue))


def is_significantly_better(results: Sequence[Result], other_results: Sequence[Result], metric: str) -> bool:
    """Whether `results` are significantly better in `metric`. False if the two cannot be compared."""
    direction = get_metric(metric).direction
    try:
        test = compute_paired_difference(results, other_results, metric)
    except PromptCLError:
        return False
    return test.is_significant and direction * test.difference > 0


def _check_same_data(result_a: Result, result_b: Result) -> None:
    if result_a["provenance"]["data_hash"] != result_b["provenance"]["data_hash"]:
        differences = describe_setting_differences(
            result_a, result_b, ["stream", *StreamSettings.model_fields]
        )
        cause = "; ".join(differences) or "their stream settings are equal, so the images or labels differ"
        raise PromptCLError(
            f"The runs of seed {result_a['settings']['seed']} are on different data, and cannot be compared: "
            f"{cause}."
        )


def describe_setting_differences(result_a: Result, result_b: Result, names: Iterable[str]) -> list[str]:
    """Describe each of the settings `names` that both results have, with different values."""
    settings_a = result_a["settings"]
    settings_b = result_b["settings"]
    return [
        f"{name} is {format_value(settings_a[name])} in A and {format_value(settings_b[name])} in B"
        for name in names
        if name in settings_a and name in settings_b and settings_a[name] != settings_b[name]
    ]


def _read_metric(result: Result, metric: str) -> float:
    value = get_metric(metric).read(result)
    if value is None:
        raise PromptCLError(f"{result['label']} with seed {result['settings']['seed']} has no {metric}.")
    return value
