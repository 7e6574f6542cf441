"""Run stored experiments again, and check that each is within the tolerance of docs/results.md.

    python experiments/rerun.py DATA_DIR results/quick/cifar100/lda.json ...

Each rerun is appended to results/reruns.json. The stored results are not changed.
"""

import json
import sys
from typing import Any

from promptcl_lib.experiment import Plan
from promptcl_lib.front.shipped import RESULTS
from promptcl_lib.front.stored_settings import complete_settings
from promptcl_lib.storage.files import write_text
from promptcl_lib.storage.result_file import Result, read_result

RECORD_PATH = RESULTS / "reruns.json"
DEFAULT_TOLERANCE = 3  # percentage points of last accuracy
TOLERANCES = {"apg": 5}


def summarise_result(result: Result) -> dict[str, Any]:
    environment = {name: result["provenance"][name] for name in ("hardware", "precision")}
    return {"last_accuracy": result["last_accuracy"]} | environment


def main(data_dir: str, *files: str) -> None:
    reruns = json.loads(RECORD_PATH.read_bytes())
    failed_files = []
    for file in files:
        stored = read_result(file)
        experiment = Plan.make(data_dir=data_dir, **complete_settings(stored["settings"], None)).start()
        if experiment.stream.data_hash != stored["provenance"]["data_hash"]:
            sys.exit(f"{file} is from other images than those in {data_dir}.")
        rerun = experiment.run()
        names = {"stream": stored["settings"]["stream"], "method": stored["label"]}
        reruns.append(names | {"first": summarise_result(stored), "again": summarise_result(rerun)})
        write_text(RECORD_PATH, json.dumps(reruns, indent=1) + "\n")
        print(f"{file}: stored {stored['last_accuracy']:.2f}, now {rerun['last_accuracy']:.2f}", flush=True)
        tolerance = TOLERANCES.get(stored["settings"]["method"], DEFAULT_TOLERANCE)
        if abs(rerun["last_accuracy"] - stored["last_accuracy"]) > tolerance:
            failed_files.append(file)
    if failed_files:
        sys.exit(f"Outside the tolerance: {', '.join(failed_files)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
