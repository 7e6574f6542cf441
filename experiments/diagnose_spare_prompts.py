"""Find out why AdaPromptCL's spare prompts cost accuracy in the runs of train_task_orders.py.

    python experiments/diagnose_spare_prompts.py DATA_DIR ORDER_INDEX...

When a task has m prompts, the active one receives 1/m of the images, and the head sees features under all m.
`Subsampled` has the first effect without the second. It leaves the spares untrained, so use orders in which
refinement never acts. Each measurement is added to results/spare_prompts.json, so the script resumes.
"""

import sys
from pathlib import Path

import torch
from torch import Tensor
from train_task_orders import VARIANTS as ORDER_VARIANTS
from train_task_orders import Variant, record_variants

from promptcl_lib.feed import Batch, Feed
from promptcl_lib.methods.adapromptcl import AdaPromptCL
from promptcl_lib.parts.prompts import Pair, compute_key_loss, select_by_one_hot

RECORD_PATH = Path(__file__).parents[1] / "results" / "spare_prompts.json"


class Subsampled(AdaPromptCL):
    """Every image uses the active pair, but only the 1/m that Eq. 13 draws for it give it a gradient."""

    def _train_pairs(self, task: Feed, pairs: list[Pair], epochs: int) -> None:
        def compute_loss(batch: Batch) -> Tensor:
            is_detached = (torch.randint(len(pairs), (len(batch),)) > 0).to(self.device)
            prompts, keys = (
                select_by_one_hot(torch.stack([tensor, tensor.detach()]), is_detached)
                for tensor in pairs[0].parameters()
            )
            key_loss = self.settings.key_weight * compute_key_loss(batch.queries, keys)
            return self.task_loss(batch, self.with_prefixes(batch, prompts)) + key_loss

        self.tune(task, pairs[0].parameters(), compute_loss, epochs)


VARIANTS: dict[str, Variant] = {
    "No Refine": ORDER_VARIANTS["No Refine"],
    "No spares, gradient from 1/m of the images": (Subsampled, {"max_epoch_factor": 1}),
    "AdaPromptCL, equal steps": ORDER_VARIANTS["AdaPromptCL, equal steps"],
}

if __name__ == "__main__":
    record_variants(VARIANTS, RECORD_PATH, *sys.argv[1:])
