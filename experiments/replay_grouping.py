"""Group the task vectors of a stored AdaPromptCL run again, in random task orders, without training.

    python experiments/replay_grouping.py RESULT_FILE RADIUS...

A warm-up vector depends only on its task, so any order can be replayed. The measurements are written to
results/grouping_orders.json.
"""

import sys
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from promptcl_lib.metrics import grouping_quality
from promptcl_lib.parts.grouping import Grouping
from promptcl_lib.storage.result_file import Result, read_result, write_result

RECORD_PATH = Path(__file__).parents[1] / "results" / "grouping_orders.json"
ORDER_COUNT = 10
VARIANTS = {"No Refine": "none", "Avg Merge": "average", "AdaPromptCL": "prospective"}


def group_in_order(result: Result, order: np.ndarray, **overrides: Any) -> list[tuple[int, ...]]:
    """Return the groups of indices into `order`. `overrides` replace settings of `result`."""
    values, directions = np.linalg.eigh(result["diagnostics"]["task_cosines"])
    vectors = directions * np.sqrt(values.clip(0))  # a rotation of the original vectors
    grouping = Grouping.from_settings(result["settings"] | overrides)
    for vector in vectors[order]:
        grouping.add(vector)
    return grouping.groups


def main(result_file: str, *radii: str) -> None:
    result = read_result(Path(result_file))
    sources = np.array(result["sources"])
    orders = [np.random.default_rng(seed).permutation(len(sources)) for seed in range(ORDER_COUNT)]
    rows = []
    for radius, (method, refinement) in product(map(float, radii), VARIANTS.items()):
        qualities = [
            grouping_quality(
                group_in_order(result, order, radius=radius, refinement=refinement), sources[order].tolist()
            )
            for order in orders
        ]
        rows.append({"radius": radius, "method": method, "orders": qualities})
        print(rows[-1], flush=True)
    write_result(RECORD_PATH, {"run_id": result["provenance"]["run_id"], "rows": rows})


if __name__ == "__main__":
    main(*sys.argv[1:])
