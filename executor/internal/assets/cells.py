"""Runs cells in one namespace, with IPython if it is installed. Package livewire describes the protocol.

Images bring their own Python, so this keeps to what 3.6 has.
"""

import ast
import binascii
import builtins
import importlib
import importlib.util
import json
import linecache
import os
import signal
import site
import sys
import textwrap
import threading
import traceback
import warnings
from contextlib import suppress
from types import FrameType
from typing import Any, Callable, Dict, List, Optional

Bundle = Dict[str, Any]  # the forms of one display, by media type

REQUESTS, REPLIES = 3, 4
OWN_FILE = sys._getframe().f_code.co_filename
OWN_PID = os.getpid()
CELL_FILES = ("<cell ", "<ipython-input-")
RICH_FORMS = {
    "html": "text/html", "markdown": "text/markdown", "latex": "text/latex", "json": "application/json",
    "svg": "image/svg+xml", "png": "image/png", "jpeg": "image/jpeg",
}
CO_COROUTINE, ALLOW_INCOMPLETE_INPUT = 0x80, 0x4000
TEXT_BYTES = 64_000  # with the note of what is left out, within jobs.MaxCellTextBytes

given_folder = ""  # the latest cell's
replying = threading.RLock()
plots: Dict[str, Any] = {"__name__": "plots", "__file__": OWN_FILE}  # the globals of the plot hook


def reply(kind: str, body: object = None) -> None:
    if os.getpid() != OWN_PID:
        return
    # The first newline ends a line that an interrupt cut short.
    line = memoryview(f"\n{kind} {json.dumps(body)}\n".encode())
    with replying:
        while line:
            line = line[os.write(REPLIES, line):]


def shorten(text: str) -> str:
    whole, half = text.encode(errors="backslashreplace"), TEXT_BYTES // 2
    if len(whole) > TEXT_BYTES:
        whole = whole[:half] + b"\n[... %d bytes left out ...]\n" % (len(whole) - TEXT_BYTES) + whole[-half:]
    return whole.decode(errors="ignore")


def as_text(media_type: str, content: object) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, bytes):
        return json.dumps(content, default=str)
    if media_type.startswith("text/") or media_type.endswith("+xml"):
        return content.decode(errors="replace")
    return binascii.b2a_base64(content, newline=False).decode()


def show(bundle: Bundle) -> None:
    reply("display", {media_type: as_text(media_type, content) for media_type, content in bundle.items()})


def show_value(bundle: Bundle) -> None:
    if "text/plain" in bundle:
        bundle = {**bundle, "text/plain": shorten(bundle["text/plain"])}
        reply("value", bundle["text/plain"])
    if bundle.keys() - {"text/plain"}:
        show(bundle)


class Awaiter:
    """Runs the cells that await, all on one event loop."""

    loop: Any = None

    def __call__(self, coroutine: Any) -> Any:
        import asyncio

        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(coroutine)
        try:
            return self.loop.run_until_complete(task)
        finally:
            if task.cancel():  # it was interrupted, and must not go on in a later cell
                self.loop.run_until_complete(asyncio.wait([task]))


def forms(value: Any) -> Bundle:
    """Returns the forms that a value offers by Jupyter's conventions."""
    bundle: Bundle = {"text/plain": repr(value)}

    def ask(method: str, **options: None) -> Any:
        with suppress(Exception):  # it has no such form
            form = getattr(type(value), method)(value, **options)
            return form[0] if isinstance(form, tuple) else form  # the rest is metadata

    for name, media_type in RICH_FORMS.items():
        form = ask(f"_repr_{name}_")
        if form is not None:
            bundle[media_type] = form
    bundle.update(ask("_repr_mimebundle_", include=None, exclude=None) or {})
    if isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ())):
        bundle["image/png"] = plots["render"](value)
    return bundle


def display(*values: Any, raw: bool = False) -> None:
    """Adds values to the cell's displays. With raw, each is a dict from media type to content."""
    for value in values:
        show(value if raw else forms(value))


class PlainShell:
    """Runs cells with the standard library alone."""

    def __init__(self) -> None:
        self.names = vars(sys.modules["__main__"])
        self.count = 0
        self.finish = Awaiter()
        vars(builtins)["display"] = display

    def __call__(self, code: str) -> None:
        if code.lstrip("\r\n").startswith((" ", "\t")):  # as IPython does, for a cell written inside other code
            code = textwrap.dedent(code)
        self.count += 1
        file = f"<cell {self.count}>"
        linecache.cache[file] = (len(code), None, code.splitlines(True), file)
        module = ast.parse(code, file)
        last = module.body[-1] if module.body else None
        if not isinstance(last, ast.Expr) or code.rstrip().endswith(";"):
            self.evaluate(module, file, "exec")
            return
        module.body.pop()
        self.evaluate(module, file, "exec")
        value = self.evaluate(ast.Expression(last.value), file, "eval")
        if value is not None:
            vars(builtins)["_"] = value
            show_value(forms(value))

    def evaluate(self, tree: Any, file: str, mode: str) -> Any:
        compiled = compile(tree, file, mode, getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0))
        value = eval(compiled, self.names)
        return self.finish(value) if compiled.co_flags & CO_COROUTINE else value


class IPythonShell:
    """Runs cells with IPython, whose values, displays and errors it takes in place of a terminal."""

    def __init__(self) -> None:
        config = importlib.import_module("traitlets.config").Config()
        config.HistoryManager.enabled = False
        config.InteractiveShell.cache_size = 0  # or no value that was shown is ever freed
        shell = importlib.import_module("IPython.core.interactiveshell").InteractiveShell.instance(config=config)
        shell.loop_runner = Awaiter()
        shell.system = shell.system_raw  # !command writes to the cell's own streams
        shell.enable_matplotlib = lambda gui=None: (None, "agg")  # figures are always inline
        shell.showtraceback = shell.showsyntaxerror = shell.showindentationerror = self.note_error
        shell.displayhook.write_output_prompt = lambda: None
        shell.displayhook.write_format_data = lambda bundle, metadata=None: show_value(bundle)
        shell.display_pub.publish = lambda data, *args, **options: show(data)
        shell.display_pub.clear_output = lambda wait=False: None
        shell.display_formatter.active_types = shell.display_formatter.format_types
        shell.display_formatter.formatters["image/png"].for_type_by_name("matplotlib.figure", "Figure", plots["render"])
        shell.user_ns.update(exit=sys.exit, quit=sys.exit)  # IPython's own need a terminal to leave
        shell.compile.flags &= ~ALLOW_INCOMPLETE_INPUT  # no more will come, so that is a SyntaxError
        warnings.filterwarnings("ignore", "To exit: use")
        self.shell = shell
        self.errors: List[Optional[BaseException]] = []

    def note_error(self, *args: object, **options: object) -> None:
        self.errors.append(sys.exc_info()[1])

    def __call__(self, code: str) -> None:
        self.errors.clear()
        result = self.shell.run_cell(code, store_history=True)
        for error in (result.error_before_exec, result.error_in_exec, *self.errors):
            if error is not None:
                raise error


def open_shell() -> Callable[[str], None]:
    if importlib.util.find_spec("IPython"):
        try:
            return IPythonShell()
        except Exception as error:
            print(f"mayfly: cells run without IPython, which failed to start: {error!r}", file=sys.stderr)
    return PlainShell()


def enter(cell: Dict[str, Any]) -> None:
    """Gives the interpreter a cell's variables, arguments, input and folder."""
    global given_folder
    for name, value in cell["env"].items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    sys.argv = ["", *cell["args"]]
    sys.stdin = open(0, encoding="utf-8", closefd=False)
    importlib.invalidate_caches()  # a step may have installed something
    forget_proxies()
    if cell["cwd"] != given_folder:
        os.chdir(cell["cwd"])
        given_folder = cell["cwd"]


def forget_proxies() -> None:
    """Has urlopen read the environment again, since each cell has a proxy of its own."""
    urllib: Any = sys.modules.get("urllib.request")
    for handler in getattr(getattr(urllib, "_opener", None), "handlers", ()):
        if type(handler) is urllib.ProxyHandler:
            handler.__init__()


def execute(shell: Callable[[str], None], cell: Dict[str, Any]) -> None:
    try:
        enter(cell)
    finally:
        reply("started")
    try:
        shell(cell["code"])
    finally:
        if os.getpid() != OWN_PID:  # a child of os.fork has reached the cell's end
            error = sys.exc_info()[1]
            os._exit(0 if error is None else exit_code(error))
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].show(block=True)


def interrupt(number: int, frame: Optional[FrameType]) -> None:
    """Raises only inside execute, whose caller is ready for it."""
    while frame is not None:
        if frame.f_code is execute.__code__:
            raise KeyboardInterrupt
        frame = frame.f_back


def exit_code(error: BaseException) -> int:
    if isinstance(error, SystemExit) and (error.code is None or isinstance(error.code, int)):
        return (error.code or 0) & 0xFF
    return 1


def describe(error: BaseException) -> Dict[str, str]:
    """Returns an error with its traceback from the cell's first frame on."""
    frames = error.__traceback__
    while frames is not None and not frames.tb_frame.f_code.co_filename.startswith(CELL_FILES):
        frames = frames.tb_next
    report = traceback.TracebackException(type(error), error, frames)
    report.stack[:] = [frame for frame in report.stack if frame.filename != OWN_FILE]
    parts = {"name": type(error).__name__, "message": str(report), "traceback": "".join(report.format())}
    return {name: shorten(text) for name, text in parts.items()}


def add_import_paths() -> None:
    """Lets cells import from the current folder, and what pip will install for the user."""
    sys.path.insert(0, "")
    packages = site.getusersitepackages()
    if site.ENABLE_USER_SITE and packages not in sys.path:
        system = [sys.path.index(folder) for folder in site.getsitepackages() if folder in sys.path]
        sys.path.insert(min(system, default=len(sys.path)), packages)
        with suppress(OSError):  # Python does not look twice for a folder that is missing
            os.makedirs(packages)


def main(plot_hook: str) -> None:
    for descriptor in REQUESTS, REPLIES:
        os.set_inheritable(descriptor, False)
    exec(compile(plot_hook, OWN_FILE, "exec"), plots)
    plots["AFTER"].update(plots["SHOWING"])
    plots["write"] = lambda png: show({"image/png": png})
    shell = open_shell()
    add_import_paths()
    signal.signal(signal.SIGURG, lambda number, frame: None)  # ends a wait that has missed an interrupt
    for line in open(REQUESTS, "rb"):
        cell = json.loads(line)
        if cell == "interrupt":  # SIGINT has done that
            continue
        signal.signal(signal.SIGINT, interrupt)
        code = 0
        try:
            execute(shell, cell)
        except BaseException as error:
            code = exit_code(error)
            if code != 0:
                reply("exception", describe(error))
        for stream in sys.stdout, sys.stderr:
            with suppress(Exception):  # the cell may have closed or replaced it
                stream.flush()
        reply("done", code)
