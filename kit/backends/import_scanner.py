"""Static analysis that finds the modules, models and other files on which a user's code depends."""

import ast
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

from kit.runner.suite_interface import ResolvedMethod
from kit.system.process_tree import SYSTEM_DIRECTORIES

# Libraries open these from C, which Python's audit hooks miss, and often by a path that is built at run time.
MODEL_SUFFIXES = (
    *(".onnx", ".ort", ".pt", ".pth", ".tflite", ".pb", ".h5", ".caffemodel", ".prototxt"),
    *(".bin", ".param", ".weights", ".engine", ".safetensors"),
)
SCRIPT_SUFFIXES = (".js", ".mjs", ".m", ".lua", ".rb", ".jl", ".pl", ".R", ".class")
MAX_PATH_LENGTH = 1000
MAX_NAME_LENGTH = 100


def _parse_ast_nodes(source: Path) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(source.read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return []


def find_referenced_files(source: Path, root: Path) -> set[Path]:
    """Return the files whose paths are string literals in `source`, and the model files that it may load.

    Model files are searched for in the directory of `source`, and in each directory whose path is a literal. A model
    file under `root` whose path is a literal is included even if it does not exist.
    """
    nodes = _parse_ast_nodes(source)
    literals = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    literals = {text for text in literals if text.strip("./ ") and len(text) < MAX_PATH_LENGTH and text.isprintable()}
    paths = {base / os.path.expanduser(text) for text in literals for base in (Path.cwd(), source.parent)}
    # A literal such as "/weights/" may be appended to the directory of `source`.
    paths |= {source.parent / text.lstrip("/") for text in literals}
    paths = {Path(os.path.normpath(path)) for path in paths}
    files = {path for path in paths if os.path.isfile(path) and not path.is_relative_to("/proc")}
    files |= {path for path in paths if path.suffix in MODEL_SUFFIXES and path.is_relative_to(root)}
    for directory in filter(os.path.isdir, (source.parent, *paths)):
        with suppress(OSError):
            files.update(path for path in directory.iterdir() if path.suffix in MODEL_SUFFIXES)
    return {path for path in files if not path.is_relative_to("/sys")}


def _find_referenced_modules(source: Path) -> set[str]:
    """Return the top-level modules that `source` may import. String literals count, for dynamic imports."""
    names = set()
    for node in _parse_ast_nodes(source):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value)
    return {
        module for name in names if (module := name.partition(".")[0]).isidentifier() and len(module) < MAX_NAME_LENGTH
    }


def _find_module_files(module: str, directory: Path) -> set[Path]:
    return {*directory.glob(f"{module}.py"), *directory.glob(f"{module}.*so"), *directory.glob(f"{module}/**/*.py")}


def find_entry_files(resolved_method: ResolvedMethod) -> set[Path]:
    """Return the source file of a user's method, or all the files of its package. Built-in methods have none."""
    if resolved_method.source_file:
        return {Path(resolved_method.source_file)}
    package = (resolved_method.class_reference or "").partition(":")[0].partition(".")[0]
    return set() if package == "kit" else _find_module_files(package, Path(resolved_method.import_root or "."))


def find_dependencies(sources: set[Path], root: Path) -> set[Path]:
    """Return `sources` and, recursively, the modules and packages under `root` and the files that they refer to."""
    pending = set(sources)
    dependencies = set()
    while pending:
        dependencies.add(file := pending.pop())
        if file.suffix == ".py" and file.is_relative_to(root):
            for module in _find_referenced_modules(file):
                pending |= _find_module_files(module, root) | _find_module_files(module, file.parent)
            pending = (pending | find_referenced_files(file, root)) - dependencies
    return dependencies


def find_program_files(paths: set[Path]) -> set[Path]:
    """Return the files that the scripts among `paths` may run, for interpreters that Python's audit hooks miss.

    These are the files and programs that a shell script names, and the modules beside a script in another language.
    """
    pending = set(paths)
    program_files: set[Path] = set()
    while pending:
        path = pending.pop()
        referenced: set[Path] = set()
        if path.suffix in SCRIPT_SUFFIXES:
            directories = (path.parent, *(path.parent / name for name in ("lib", "src")))
            referenced = {file for directory in directories for file in directory.glob(f"*{path.suffix}")}
        elif _is_shell_script(path):
            words = set(re.findall(r"[\w./+-]+", os.fsdecode(path.read_bytes())))
            # A word such as "/tracker" may follow an expression for the script's own directory.
            referenced = {
                base / text for word in words for base, text in ((Path.cwd(), word), (path.parent, f"./{word}"))
            }
            referenced |= {Path(program) for program in map(shutil.which, words) if program}
        referenced = {Path(os.path.abspath(file)) for file in referenced if os.path.isfile(file)}
        new_files = {file for file in referenced - program_files if not str(file).startswith(SYSTEM_DIRECTORIES)}
        program_files |= new_files
        pending |= new_files
    return program_files


def _is_shell_script(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return path.suffix == ".sh" or bool(re.match(rb"#!.*[/ ](ba|da|z)?sh\b", file.readline(100)))
    return False
