"""The order in which a dataset's classes arrive, including the orders of APG's code."""

import os
from pathlib import Path

import numpy as np
lazy from natsort import natsorted

from ..errors import PromptCLError, format_list, suggest_name
from ..settings import CLASS_ORDER_NAMES, split_names
from .sampling import shuffle_by_hash

MAX_FILE_BYTES = 2**22
# Indices into the sorted class names, which equal the published class indices of these datasets.
PUBLISHED_ORDERS = {
    "icarl": """
        87 0 52 58 44 91 68 97 51 15 94 92 10 72 49 78 61 14 8 86 84 96 18 24 32 45 88 11 4 67 69 66 77 47
        79 93 29 50 57 83 17 81 41 12 37 59 25 20 80 73 1 28 6 46 62 82 53 9 31 75 38 63 33 74 27 22 36 3 16
        21 60 19 70 90 89 43 5 42 65 76 40 30 23 85 2 95 56 48 71 64 98 13 99 7 34 55 54 26 35 39
    """,
    "apg_imagenet_r": """
        179 7 108 112 36 93 56 28 171 133 67 157 60 182 131 3 34 198 118 165 114 26 138 178 37 183 105 101
        167 191 50 73 44 23 110 174 19 120 193 70 84 89 197 77 127 14 195 119 189 122 128 103 185 38 79 78
        136 148 49 177 199 2 8 97 94 58 65 143 115 164 69 41 24 150 176 123 52 57 142 125 99 30 55 80 161 75
        13 6 180 145 175 156 10 184 1 32 188 59 163 53 146 62 54 137 113 155 15 27 61 48 172 25 51 82 100
        194 144 166 81 126 22 0 47 196 181 33 139 132 21 117 16 76 134 35 9 140 5 98 4 147 151 170 83 135
        168 162 46 102 149 87 107 18 39 159 173 104 95 129 190 20 96 85 12 124 11 29 92 106 187 86 90 72 74
        42 152 66 31 141 88 43 111 130 153 40 186 64 109 71 154 192 17 63 158 45 169 68 116 91 160 121
    """,
}


def is_order_file(value: object) -> bool:
    """Return whether `value`, given for the setting `class_order`, denotes a file. A named order wins."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    # Unlike Path's methods, these accept any text, such as a list that is too long for a file name.
    return value.strip().lower() not in CLASS_ORDER_NAMES and os.path.isfile(os.path.expanduser(value))  # noqa: PTH111, PTH113


def read_order_file(path: Path) -> list[str]:
    """Return the class names in `path`: one a line, or a list such as `a, b` or `["a", "b"]`."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise PromptCLError(f"The class_order file {path} is larger than the limit of 4 MB.")
        text = path.read_text(encoding="utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise PromptCLError(f"Cannot read the class_order file {path} as UTF-8 text: {error}") from None
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if not lines:
        raise PromptCLError(f"The class_order file {path} is empty: expected one class name a line.")
    if len(lines) == 1 or (text.startswith("[") and text.endswith("]")):
        return split_names(text)
    return [split_names(line)[0] if line.startswith('"') else line for line in lines]


def _check_class_names(order: tuple[str, ...], classes: list[str]) -> None:
    known_names = set(classes)
    if unknown_names := [name for name in order if name not in known_names]:
        hint = suggest_name(unknown_names[0], classes)
        if len(hint) > 200:
            hint = f"Its {len(classes):,} classes begin with {', '.join(classes[:5])}."
        raise PromptCLError(
            f"class_order has names that are not classes of the dataset, such as {unknown_names[0]!r}. {hint}"
            f"{format_list(unknown_names, 10) if len(unknown_names) > 1 else ''}"
        )


def order_classes(
    classes: list[str], order: str | tuple[str, ...], seed: int, natural_sort: bool = False
) -> list[str]:
    """Return `classes` in `order`, a value of the setting `class_order`. Only "seeded" uses `seed`.

    A tuple of names may omit classes. With `natural_sort` (default: False), "sorted" puts class2 before
    class10.
    """
    names = sorted(classes)
    if isinstance(order, tuple):
        _check_class_names(order, names)
        return list(order)
    if order == "seeded":
        return shuffle_by_hash(names, seed)
    if order == "sorted":
        return natsorted(names) if natural_sort else names
    if order == "numpy1993":
        return [names[index] for index in np.random.RandomState(1993).permutation(len(names))]
    indices = PUBLISHED_ORDERS[order].split()
    if len(indices) != len(names):
        raise PromptCLError(f"class_order={order} is for {len(indices)} classes, but there are {len(names)}.")
    return [names[int(index)] for index in indices]
