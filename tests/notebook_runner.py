"""Runs a notebook as a reader who changes its parameters, solves its exercises and moves its sliders."""

import contextlib
import re
from pathlib import Path

import nbformat
import papermill

from promptcl_lib.execution.notebook import start_kernel

NOTEBOOK_DIRECTORY = Path(__file__).parents[1] / "notebooks"
SOLUTION_PATTERN = re.compile(r"<details>\s*<summary>Solution</summary>(.*?)</details>", re.DOTALL)
CODE_PATTERN = re.compile(r"```python\n(.*?)```", re.DOTALL)
MOVE_SLIDERS = """
import gc
import ipywidgets

slider_types = (ipywidgets.IntSlider, ipywidgets.FloatSlider, ipywidgets.FloatLogSlider)
sliders = [item for item in gc.get_objects() if type(item) in slider_types]
for slider in sliders:
    print(f"initial {slider.description}={slider.value}")
    for limit in (slider.min, slider.max):  # an exception while redrawing propagates
        slider.value = slider.base**limit if hasattr(slider, "base") else limit
print("moved sliders:", *sorted(slider.description for slider in sliders))
"""


def list_solution_code(cell):
    """Return the Python blocks of the folded solutions in a Markdown cell."""
    return [code for text in SOLUTION_PATTERN.findall(cell.source) for code in CODE_PATTERN.findall(text)]


def run_with_solutions(name, output_directory, final_code="", **parameters):
    """Execute and return notebook `name`, with its solutions and `final_code` as cells."""
    notebook = nbformat.read(NOTEBOOK_DIRECTORY / f"{name}.ipynb", 4)
    cells = []
    for cell in notebook.cells:
        cells.append(cell)
        if cell.cell_type == "markdown":
            cells += map(nbformat.v4.new_code_cell, list_solution_code(cell))
    notebook.cells = [*cells, nbformat.v4.new_code_cell(final_code)]
    path = output_directory / f"{name}.ipynb"
    nbformat.write(notebook, path)
    with contextlib.chdir(output_directory), start_kernel(warm_up=False) as kernel:
        return papermill.execute_notebook(
            path, path, parameters, kernel_name="python3", progress_bar=False, km=kernel, start_timeout=600
        )


def run_with_sliders(name, output_directory, **parameters):
    """Execute notebook `name` with `parameters`. Return its text output, in which no warning may appear."""
    executed = run_with_solutions(name, output_directory, MOVE_SLIDERS, **parameters)
    outputs = [output for cell in executed.cells for output in cell.get("outputs", [])]
    text = "\n".join(output.get("text") or output["data"].get("text/plain", "") for output in outputs)
    assert "Warning" not in text
    return text
