"""The font of charts. Embedding all of DejaVu Sans's tables in a PDF takes longer than drawing the chart."""

from functools import cache

import matplotlib
from matplotlib.font_manager import FontEntry, findfont, fontManager, get_font
lazy from fontTools import subset

from ...errors import PromptCLError
from ...storage.disk_cache import get_cache_directory
from ...storage.files import write_atomically

FULL_FAMILY = "DejaVu Sans"
SUBSET_FAMILY = "DejaVu Sans Latin"
CODE_POINTS = [*range(0x20, 0x100), *range(0x391, 0x3CA), *map(ord, "–—…−")]  # Latin-1, Greek, punctuation


@cache
def register_chart_font() -> list[str]:
    """Register a cached subset of DejaVu Sans, and return the families for `font.family`.

    Other characters fall back to the full font, as does all text if the cache is unwritable.
    """
    path = get_cache_directory() / "fonts" / f"chart-{matplotlib.__version__}.ttf"
    try:
        if not path.exists():
            options = subset.Options(legacy_kern=True, notdef_outline=True)
            options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "FFTM"]
            subsetter = subset.Subsetter(options)
            subsetter.populate(unicodes=CODE_POINTS)
            with subset.load_font(str(findfont(FULL_FAMILY)), options) as font:
                subsetter.subset(font)
                with write_atomically(path) as temporary_path:
                    font.save(temporary_path)
        get_font(path)  # raises RuntimeError if the file is corrupt
    except OSError, RuntimeError, PromptCLError:
        return ["sans-serif"]
    fontManager.ttflist.append(FontEntry(str(path), name=SUBSET_FAMILY, size="scalable"))
    return [SUBSET_FAMILY, "sans-serif"]
