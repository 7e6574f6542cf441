"""Which tasks share a prompt: AdaPromptCL's assignment, prospective groups and refinement.

Plain NumPy and scikit-learn. A task is its row index in `vectors`, a group is a sorted tuple of tasks,
and a partition is a sorted list of groups.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

import numpy as np
lazy from sklearn.cluster import KMeans
lazy from sklearn.metrics import silhouette_score

from ..state import Part

Group = tuple[int, ...]
Partition = list[Group]


def group_radius(points: np.ndarray) -> float:
    """δ, the root mean square distance from `points`, (n, d), to their mean (Eq. 7)."""
    offsets = points - points[0]  # makes the radius of equal points exactly 0
    return float(np.sqrt(offsets.var(axis=0).sum()))


def assign_task(groups: Partition, task: int, vectors: np.ndarray, radius: float) -> Partition:
    """Eq. 9: add `task` to the group with the smallest resulting radius, or to a new one above `radius`."""
    radii = [group_radius(vectors[[*group, task]]) for group in groups]
    if not radii or min(radii) > radius:
        return sorted([*groups, (task,)])
    best = groups[radii.index(min(radii))]
    return sorted(tuple(sorted((*group, task))) if group == best else group for group in groups)


def assign_in_order(order: Iterable[int], vectors: np.ndarray, radius: float) -> Partition:
    """Partition the task indices in `order`, rows of `vectors`, by Eq. 9 with the threshold `radius`."""
    groups: Partition = []
    for task in order:
        groups = assign_task(groups, int(task), vectors, radius)
    return groups


def sample_partitions(
    tasks: Group, vectors: np.ndarray, radius: float, order_count: int, rng: np.random.Generator
) -> list[Partition]:
    """The result of `assign_in_order` for each of `order_count` random orders of `tasks`."""
    orders = [tuple(rng.permutation(tasks)) for _ in range(order_count)]
    outcomes = {order: assign_in_order(order, vectors, radius) for order in set(orders)}
    return [outcomes[order] for order in orders]


def find_prospective_groups(
    tasks: Group, vectors: np.ndarray, radius: float, runs: int, top_counts: int, rng: np.random.Generator
) -> set[Group]:
    """Algorithm 2: k-means clusters, for the group counts whose partitions have the best silhouettes."""
    points = vectors[list(tasks)]
    scores: dict[tuple[Group, ...], float] = {}
    by_count = defaultdict(list)
    for partition in map(tuple, sample_partitions(tasks, vectors, radius, runs, rng)):
        if 1 < len(partition) < len(tasks):  # otherwise there is no silhouette
            if partition not in scores:
                scores[partition] = silhouette_score(points, get_group_labels(partition))
            by_count[len(partition)].append(scores[partition])

    clusters = set()
    for count in sorted(by_count, key=lambda count: -np.mean(by_count[count]))[:top_counts]:
        for seed in rng.integers(2**31, size=runs):
            labels = KMeans(count, n_init=1, random_state=seed).fit_predict(points)
            clusters |= {tuple(np.array(tasks)[labels == label].tolist()) for label in set(labels)}
    return clusters


def select_best_partition(
    partitions: Iterable[Partition], vectors: np.ndarray, is_usable: Callable[[Group], bool]
) -> Partition | None:
    """Eq. 11: the fewest groups, all of them usable. A tie goes to the least within-group variance."""

    def compute_cost(partition: Partition) -> tuple[int, float]:
        return len(partition), sum(len(g) * group_radius(vectors[list(g)]) ** 2 for g in partition)

    return min(
        (partition for partition in partitions if all(map(is_usable, partition))),
        key=compute_cost,
        default=None,
    )


def get_group_labels(groups: Sequence[Sequence[int]]) -> list[int]:
    """The index of each task's group, in task order."""
    return [index for _, index in sorted((task, i) for i, group in enumerate(groups) for task in group)]


def remove_task(group: Group, task: int) -> Group:
    return tuple(member for member in group if member != task)


@dataclass
class Step(Part):
    """The outcome of adding one task."""

    assigned: Partition  # after assignment
    groups: Partition  # after refinement
    to_train: list[Group]  # θ of Eq. 12: the groups that learn this task, the active one first

    @property
    def refined(self) -> bool:
        return self.groups != self.assigned


@dataclass
class Grouping(Part):
    """Algorithm 1 without the prompts. Call `add` with each task's vector.

    `stored` is Ĝ: the groups that have a prompt trained on exactly their tasks. With `refinement="average"`
    prompts are averaged instead, so none is trained in advance and any partition is usable. The constructor's
    arguments are AdaPromptCL's settings of the same names, which docs/settings.md describes.
    """

    radius: float = 0.4  # R
    neighbour_scale: float = 1.5  # γ
    refinement: Literal["prospective", "average", "none"] = "prospective"
    clustering_runs: int = 100  # r
    top_counts: int = 2  # η
    refine_orders: int = 100  # κ
    patience: int = 3
    seed: int = 0

    vectors: list[np.ndarray] = field(default_factory=list, init=False, repr=False)
    groups: Partition = field(default_factory=list, init=False)
    neighbours: Partition = field(default_factory=list, init=False)
    stored: dict[Group, int] = field(default_factory=dict, init=False)  # tasks since it was last proposed
    steps: list[Step] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """Take each argument of the constructor from AdaPromptCL's `settings`."""
        return cls(**{item.name: settings[item.name] for item in fields(cls) if item.init})

    def add(self, vector: np.ndarray) -> Step:
        """Assign the next task, whose semantic vector is `vector`, (d,), and refine the groups."""
        task = len(self.vectors)
        self.vectors.append(np.asarray(vector, dtype=float))
        vectors = np.stack(self.vectors)
        rng = np.random.default_rng([self.seed, task])
        self.groups = assigned = assign_task(self.groups, task, vectors, self.radius)
        self.neighbours = assign_task(self.neighbours, task, vectors, self.neighbour_scale * self.radius)

        def is_usable(group: Group) -> bool:
            return self.refinement == "average" or group == (task,) or remove_task(group, task) in self.stored

        # A group can span two neighbour sets, so the scope includes every group that intersects this one.
        neighbours = set(next(group for group in self.neighbours if task in group))
        nearby = [group for group in assigned if neighbours.intersection(group)]
        scope = tuple(sorted(member for group in nearby for member in group))
        prospects: set[Group] = set()
        partitions: list[Partition] = []
        if self.refinement != "none":
            partitions = sample_partitions(scope, vectors, self.radius, self.refine_orders, rng)
            best = select_best_partition(partitions, vectors, is_usable)
            if best is not None and len(best) < len(nearby):
                self.groups = sorted([group for group in assigned if group not in nearby] + best)
        if self.refinement == "prospective":
            clusters = find_prospective_groups(
                scope, vectors, self.radius, self.clustering_runs, self.top_counts, rng
            )
            prospects = set(filter(is_usable, clusters | {scope}))  # `scope`, in case a later task bridges it

        active = next(group for group in self.groups if task in group)
        to_train = [active, *sorted(group for group in prospects - {active} if task in group)]
        self._update_store(to_train, prospects.union(*partitions), scope)
        self.steps.append(Step(assigned, self.groups, to_train))
        return self.steps[-1]

    def _update_store(self, trained: list[Group], proposed: set[Group], scope: Group) -> None:
        """Evict an inactive group after `patience` consecutive tasks in its scope have not proposed it."""
        max_idle_count = self.patience if self.refinement == "prospective" else 0
        idle_counts = {
            group: 0 if group in proposed else idle_count + (not set(group).isdisjoint(scope))
            for group, idle_count in self.stored.items()
        }
        self.stored = {
            group: idle_count for group, idle_count in idle_counts.items() if idle_count < max_idle_count
        }
        self.stored |= dict.fromkeys([*self.groups, *trained], 0)
