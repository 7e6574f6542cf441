"""AdaPromptCL's grouping time on 50 tasks, and its number of stored prompts. It prints JSON."""

import json
from time import perf_counter
from typing import Any

from promptcl_lib.experiment import Plan
from promptcl_lib.parts.grouping import Grouping

if __name__ == "__main__":
    experiment = Plan.make("adapromptcl", "recurring", repeats=10).start()
    result = experiment.run()
    learner: Any = experiment.learner
    grouping = Grouping(radius=learner.settings.radius)
    start_time = perf_counter()
    for vector in learner.grouping.vectors:
        grouping.add(vector)
    assert grouping.steps == learner.grouping.steps
    measurements = {
        "grouping_seconds": round(perf_counter() - start_time, 2),
        "run_seconds": round(result["seconds"], 2),
        "peak_mb": result["peak_bytes"] // 2**20,
        "groups": result["group_count"],
        "prompts_trained": sum(result["diagnostics"]["prompts_trained"]),
        "prompts_stored": result["diagnostics"]["prompts_stored"],
    }
    print(json.dumps(measurements))
