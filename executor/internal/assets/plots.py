"""The sitecustomize module of a job that may plot.

It gives matplotlib a font list that was made ahead and fonts to fall back on, and
makes show() write PNG files beside this one. Nothing is imported until the program
imports it. The interpreter of cells loads it too, and replaces write.
"""

import os
import sys
import time
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, Callable, Dict, List, Optional

HERE = os.path.dirname(os.path.abspath(__file__))
FONT_LISTS = "/opt/mayfly/matplotlib"
# Families for Chinese, Japanese and Korean, the best first. Every face of Noto's has all three.
ALL_SCRIPTS = ["Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "Source Han Sans", "WenQuanYi Micro Hei"]
FALLBACKS = [
    ALL_SCRIPTS + ["WenQuanYi Zen Hei", "Noto Sans SC", "Droid Sans Fallback"],
    ALL_SCRIPTS + ["Noto Sans JP", "IPAexGothic", "IPAGothic", "TakaoGothic", "VL Gothic"],
    ALL_SCRIPTS + ["Noto Sans KR", "NanumGothic", "UnDotum", "WenQuanYi Zen Hei"],
]
FIRST_CJK = "\u2e80"


def lend_font_list(_: ModuleType) -> None:
    import shutil

    try:
        for name in os.listdir(FONT_LISTS):
            cache = sys.modules["matplotlib"].get_cachedir()
            shutil.copyfile(os.path.join(FONT_LISTS, name), os.path.join(cache, name))
    except OSError:
        pass  # matplotlib has a list, or makes one


def fallback_fonts(weight: Any) -> List[str]:
    """Returns the files of the installed FALLBACKS, in the nearest weight."""
    module = sys.modules["matplotlib.font_manager"]
    manager = module.fontManager
    installed = {font.name for font in manager.ttflist}
    files = []
    for families in FALLBACKS:
        family = next((name for name in families if name in installed), None)
        if family is None:
            continue
        # matplotlib logs a warning when it is asked for a weight that a family lacks.
        weights = [font.weight for font in manager.ttflist if font.name == family]
        nearest = min(weights, key=lambda other: float(manager.score_weight(weight, other)))
        file = manager.findfont(module.FontProperties(family=[family], weight=nearest))
        if file not in files:
            files.append(file)
    return files


def adapt_fonts(module: Any) -> None:
    """Ends every list of fonts with the fallbacks, which then outlast a change of style."""
    import functools

    find: Any = getattr(module.FontManager, "_find_fonts_by_props", None)
    if find is None:  # before 3.6, a text has one font
        return
    cached = functools.lru_cache(maxsize=None)(fallback_fonts)

    def find_with_fallbacks(self: Any, prop: Any, fontext: str = "ttf", *args: Any, **kwargs: Any) -> List[str]:
        files = list(find(self, prop, fontext, *args, **kwargs))
        if fontext == "ttf":
            weight = module.FontProperties._from_any(prop).get_weight()
            files += [file for file in cached(weight) if file not in files]
        return files

    module.FontManager._find_fonts_by_props = find_with_fallbacks


def adapt_mathtext(module: Any) -> None:
    """Does the same for a label with a formula, which has fonts of its own."""
    def with_fallbacks(get_glyph: Any) -> Any:
        def get(self: Any, name: str, kind: str, symbol: str, *args: Any, **kwargs: Any) -> Any:
            if len(symbol) == 1 and symbol >= FIRST_CJK and not self._get_font("default").get_char_index(ord(symbol)):
                for file in fallback_fonts("normal"):
                    font = module.get_font(file)
                    if font.get_char_index(ord(symbol)):
                        return font, ord(symbol), False
            return get_glyph(self, name, kind, symbol, *args, **kwargs)

        return get

    if hasattr(sys.modules["matplotlib.font_manager"].FontManager, "_find_fonts_by_props"):
        for fonts in module.UnicodeFonts, module.BakomaFonts:
            fonts._get_glyph = with_fallbacks(fonts._get_glyph)


def is_blank(artist: Any) -> bool:
    """Reports whether a figure, or a part of one, is only a background and untouched axes."""
    if not artist.get_visible():
        return True
    if hasattr(artist, "add_axes"):
        return all(is_blank(child) for child in artist.get_children() if child is not artist.patch)
    if type(artist).__name__ == "Text":
        return not artist.get_text()
    if getattr(artist, "name", None) != "rectilinear":
        return False
    if not artist.get_autoscale_on() or artist.viewLim.bounds != (0, 0, 1, 1):
        return False
    frame = [artist.patch, artist.xaxis, artist.yaxis, *artist.spines.values()]
    parts = [child for child in artist.get_children() if child not in frame]
    return all(map(is_blank, [*parts, artist.xaxis.label, artist.yaxis.label]))


def render(figure: Any) -> bytes:
    """Returns a figure as PNG, and notes on it how it looked."""
    import hashlib
    import io

    png = io.BytesIO()
    figure.savefig(png, format="png")
    figure._mayfly_shown = hashlib.sha256(png.getvalue()).digest()
    return png.getvalue()


def save(figure: Any) -> None:
    """Writes a figure, unless it is blank or looks as it did when it was last shown."""
    if is_blank(figure):
        return
    before = getattr(figure, "_mayfly_shown", None)
    png = render(figure)
    if figure._mayfly_shown != before:
        write(png)


def write(png: bytes) -> None:
    # The names sort in the order shown, whichever process showed them.
    name = os.path.join(HERE, "%020d-%d" % (time.monotonic_ns(), os.getpid()))
    try:
        with open(name, "wb") as file:
            file.write(png)
        os.rename(name, name + ".png")
    except OSError as error:
        print("mayfly: a plot was left out:", error.strerror, "in /workspace", file=sys.stderr)


def adapt_figure(module: Any) -> None:
    def show(self: Any, warn: bool = True) -> None:
        """Adds the figure to the job's result."""
        save(self)

    module.Figure.show = show


def adapt_pyplot(pyplot: Any) -> None:
    def show(*args: Any, block: Optional[bool] = None, **kwargs: Any) -> None:
        """Adds the open figures to the job's result, and closes them as a user would."""
        managers = sys.modules["matplotlib._pylab_helpers"].Gcf.figs
        for _, manager in sorted(managers.items()):
            save(manager.canvas.figure)
        if block or block is None and not pyplot.isinteractive():
            pyplot.close("all")

    pyplot.show = show


Hook = Callable[[Any], None]
BEFORE: Dict[str, Hook] = {"matplotlib.font_manager": lend_font_list}
AFTER: Dict[str, Hook] = {"matplotlib.font_manager": adapt_fonts, "matplotlib._mathtext": adapt_mathtext}
SHOWING: Dict[str, Hook] = {"matplotlib.figure": adapt_figure, "matplotlib.pyplot": adapt_pyplot}
if os.environ.get("MAYFLY_PLOTS"):
    AFTER.update(SHOWING)


class Finder:
    """Runs the hooks around the import of their modules."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        if name not in BEFORE and name not in AFTER:
            return None
        spec = PathFinder.find_spec(name, path, target)
        if spec is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            if name in BEFORE:
                BEFORE[name](module)
            execute(module)
            if name in AFTER:
                AFTER[name](module)

        loader.exec_module = exec_module
        return spec


def give_way() -> None:
    """Runs the sitecustomize module that this one hides."""
    from importlib.util import module_from_spec

    sys.path[:] = [entry for entry in sys.path if entry != HERE]
    spec = PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


sys.meta_path.insert(0, Finder)
if __name__ == "sitecustomize":
    give_way()
