"""The allow-list for user data in a bundle, and so in archives and reports. `docs/bundles.md` describes it for users.

Names that the user chose to publish are stored as given: datasets, sequences, classes, programs, parameters, short
names, `--label` and `--commit`. Every other value is stored only if a rule here allows it. A redacted value is
identified by a digest under a private key, so that a change is detected but a reader cannot verify a guessed value.
"""

import builtins
import getpass
import os
import re
import secrets
import shlex
import socket
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

import kit
from kit.backends.import_scanner import MODEL_SUFFIXES, find_entry_files
from kit.base.files import compute_digest, write_atomically
from kit.base.serialization import Parameter, encode_canonical_json
from kit.base.text import replace_control_characters
from kit.bundle.records import Method
from kit.data.data_directory import get_data_directory
from kit.runner.method_spec import format_spec, format_sweep_value, split_short_name
from kit.runner.suite_interface import ResolvedMethod

REDACTED = "(withheld)"
PRIVATE_KEY_VARIABLE = "KIT_PRIVATE_KEY"
# A smaller file may hold a password and otherwise predictable text, so its unkeyed digest would let a reader verify a
# guessed password.
MIN_PUBLIC_FILE_BYTES = 64 * 1024
MIN_SECRET_LENGTH = 4
MIN_ENVIRONMENT_VALUE_LENGTH = 8
VALUE_DIGEST_LENGTH = 12

_SECRET_NAME = re.compile(
    r"token(?!s)|secret|passw|passphrase|passcode|pwd$|(api|access|[_-]|^)key$|auth|credential|cookie"
    r"|^pass$|(^|[_-])(pin|otp|pw|psk)($|[_-])",
    re.I,
)
_PERSONAL_NAME = re.compile(
    r"(?<![a-z])(?i:user|login|account|e?mail|owner|host|server|endpoint|addr|phone|serial)|(User|Account|Host|Phone)"
)
_PLAIN_WORD = re.compile(r"[\w+ -]{0,24}(\.[A-Za-z]\w{0,9}|:\d{1,2})?")  # Such as "bilinear" or "best.pt".
_DEVICE = re.compile(r"cpu|cuda(:\d)?")
# A one-letter option may have its value attached, as in -pSECRET.
_OPTION = re.compile(r"(--[a-z]+(?:[-_][a-z]+)*|-[A-Za-z])(?:(=)(.*))?", re.S)
_URL = re.compile(r"\b[a-z][a-z0-9+.-]*://[^\s'\"<>]+", re.I)
_ADDRESS = re.compile(
    r"[\w.+-]+@[\w.-]+|\b\d{1,3}(\.\d{1,3}){3}\b|(?<=host=')[^']+|(?<=resolve ')[^']+"
    r"|\b[\w-]+(\.[\w-]+)*\.(com|org|net|edu|io|local|lan|internal|corp|example)\b"
)
_QUOTED_PATH = re.compile(r"\"([^\"]*[/\\][^\"]*)\"|(?<!\w)'((?:[^']|'(?=\w))*[/\\](?:[^']|'(?=\w))*)'")
# The directory names in an unquoted path may contain spaces.
_BARE_PATH = re.compile(r"[^\s'\"(=\[]*[/\\](?:[^/\\:,\"]*[/\\])*[^\s/\\:,'\")\]]*")
# Words of common Python, NumPy, OpenCV and signal messages that the kit's own source may lack.
_ERROR_WORDS = (
    "aborted assertion axis bounds broadcast bus callable convert defined division domain dumped expected floating "
    "illegal indices instruction integer iterable nonetype operand operands overflow positional recursion "
    "segmentation slices subscriptable supported together unexpected unpack unsupported"
)


def compute_keyed_digest(content: bytes) -> str:
    return compute_digest(_load_private_key() + content)


def get_private_directory() -> Path:
    return get_data_directory() / "method-files"


def _load_private_key() -> bytes:
    if shared_key := os.environ.get(PRIVATE_KEY_VARIABLE):
        return os.fsencode(shared_key)
    path = get_private_directory() / "key"
    if not path.exists():
        new_path = path.with_name(f"key-{secrets.token_hex(8)}")
        write_atomically(new_path, secrets.token_bytes(32))
        new_path.chmod(0o600)
        with suppress(FileExistsError):  # If two commands start together, both must use the first one's key.
            path.hardlink_to(new_path)
        new_path.unlink()
    return path.read_bytes()


def has_public_digest(path: Path) -> bool:
    """Return whether the plain SHA-256 of the file or directory `path` may be published."""
    if path.is_dir():
        return all(has_public_digest(file) for file in path.rglob("*") if file.is_file())
    if path.stat().st_size >= MIN_PUBLIC_FILE_BYTES:
        return True
    content = path.read_bytes()
    if path.suffix == ".py" or re.match(rb"#!.*python", content):
        is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        # A module that only assigns values is a configuration file.
        return is_installed or b"=" not in content or bool(re.search(rb"^\s*(def|class) ", content, re.M))
    return not content or content.startswith(b"\x7fELF")


def redact_opened_file_name(name: str) -> str:
    """Return the base name `name` of a file that a method opened if it is code or a model, or else `REDACTED`."""
    is_public = name.endswith((".py", ".so", *MODEL_SUFFIXES)) and _get_base_name(name) == name and name[0] != "."
    return name if is_public else REDACTED


def redact_names(resolved_method: ResolvedMethod) -> ResolvedMethod:
    """Return `resolved_method` with a redacted label and spec (the method as typed on the command line).

    Also set `spec_digest`, a keyed digest of the source's location, the short name and the unredacted arguments.
    """
    method = resolved_method.method
    public_parameters = _redact_parameters(resolved_method, resolved_method.explicit_parameters, with_digests=False)
    label = replace_arguments(method.label, resolved_method.explicit_parameters, public_parameters)
    spec = replace_arguments(method.spec, resolved_method.explicit_parameters, public_parameters)
    if short_name := split_short_name(method.spec)[0]:
        # A sweep appends the values to the short name.
        swept_values = {
            format_sweep_value(resolved_method.explicit_parameters[name]): public_parameters[name]
            for name in public_parameters
        }
        first_word, *words = short_name.split(" ")
        words = [
            word if word == format_sweep_value(swept_values.get(word, word)) else str(swept_values[word])
            for word in words
        ]
        label, spec = (" ".join([first_word, *words]) + text.removeprefix(short_name) for text in (label, spec))
    arguments = {**resolved_method.explicit_parameters, **resolved_method.path_parameters}
    spec_digest = resolved_method.source_id and compute_keyed_digest(
        encode_canonical_json([resolved_method.source_id, short_name, arguments])
    )
    return replace(resolved_method, method=replace(method, label=label, spec=spec, spec_digest=spec_digest))


def replace_arguments(text: str, old: Mapping[str, Parameter], new: Mapping[str, Parameter]) -> str:
    """Return the label or spec `text` with the arguments `old` replaced by `new`."""
    return text.replace(format_spec("", old), format_spec("", new)) if old else text


def redact_method(resolved_method: ResolvedMethod) -> Method:
    """Return the record of `resolved_method`, whose names are redacted and whose defaults are filled in."""
    method = resolved_method.method
    keyed_digests = {
        name: compute_keyed_digest(method.files[name].encode())
        for name, path in resolved_method.file_paths.items()
        if not has_public_digest(Path(path))
    }
    parameters = _redact_parameters(resolved_method, method.parameters, with_digests=True)
    files = {
        # The subdirectories of the user's package are replaced by the file's index in `method.files`.
        re.sub(r"/.*/", f"/({index})/", name): digest
        for index, (name, digest) in enumerate((method.files | keyed_digests).items())
    }
    return replace(method, parameters=parameters, files=files)


def _redact_parameters(
    resolved_method: ResolvedMethod, parameters: Mapping[str, Parameter], with_digests: bool
) -> dict[str, Parameter]:
    public_parameters: dict[str, Parameter] = {}
    for name, value in parameters.items():
        if name == resolved_method.command_parameter:
            public_parameters[name] = _redact_command(resolved_method, str(value), with_digests)
        elif name in resolved_method.path_parameters:
            path = resolved_method.path_parameters[name]
            is_private = _is_sensitive_name(name) or os.path.isdir(path)
            public_parameters[name] = "(path)" if is_private else _get_base_name(path)
        elif _is_public_value(resolved_method, name, value):
            public_parameters[name] = value
        else:
            # A credential from the environment is not part of the method, so replacing it supersedes no run.
            is_credential = name not in resolved_method.explicit_parameters and (
                _SECRET_NAME.search(name) or _is_environment_secret(value)
            )
            public_parameters[name] = _redact_value(value, with_digests and not is_credential)
    return public_parameters


def _redact_command(resolved_method: ResolvedMethod, command: str, with_digests: bool) -> str:
    program, *arguments = shlex.split(command)
    public_words = [replace_control_characters(Path(program).name)]
    option = ""  # The option whose value comes next.
    for index, word in enumerate(arguments, start=1):
        prefix, value = "", word
        if (match := _OPTION.fullmatch(word)) and not (_SECRET_NAME.search(option) and not match[1].startswith("--")):
            option = match[1].lstrip("-")
            if not match[2]:
                public_words.append(word)
                continue
            prefix, value = f"{match[1]}=", match[3]
        is_number = re.fullmatch(r"-?\d{1,20}(\.\d{1,20})?", value)
        is_module = option == "m" and index == 2 and Path(program).name.startswith("python")
        if f"word{index}" in resolved_method.path_parameters and not _is_sensitive_name(option):
            value = _get_base_name(value)
        elif not (is_module or _is_public_value(resolved_method, option, float(value) if is_number else value)):
            value = _redact_value(value, with_digests)
        public_words.append(prefix + value)
        option = ""
    return shlex.join(public_words)


def _is_sensitive_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _PERSONAL_NAME.search(name))


def _is_public_value(resolved_method: ResolvedMethod, name: str, value: Parameter) -> bool:
    if value is None or isinstance(value, bool) or value == "":
        return True
    if resolved_method.method.origin != "user":
        return not isinstance(value, str) or bool(_PLAIN_WORD.fullmatch(value))
    if _is_sensitive_name(name) or _is_environment_secret(value):
        return False
    if not isinstance(value, str):
        # Without a descriptive parameter name, a four-digit number may be a PIN.
        return _is_public_number(value, max_digit_count=4 if len(name) > 1 else 3)
    # A string literal in the tracker's source is a predefined option value, not the user's data.
    is_literal = any(f"{quote}{value}{quote}" in _read_source_text(resolved_method) for quote in "'\"")
    return bool(
        _DEVICE.fullmatch(value) or (is_literal and _PLAIN_WORD.fullmatch(value) and not _has_host_or_user_name(value))
    )


def _is_public_number(number: float, max_digit_count: int) -> bool:
    """Return whether `number` cannot be an identifier: it is fractional, short, round or a power of two."""
    integer = abs(int(number))
    is_round = len(str(integer).rstrip("0")) <= 2 or integer.bit_count() == 1
    return integer != abs(number) or integer < 10**max_digit_count or is_round


def _redact_value(value: Parameter, with_digest: bool) -> str:
    if not with_digest:
        return REDACTED
    return f"(withheld {compute_keyed_digest(encode_canonical_json(value))[:VALUE_DIGEST_LENGTH]})"


def _read_source_text(resolved_method: ResolvedMethod) -> str:
    paths = (path for path in find_entry_files(resolved_method) if path.suffix != ".so" and path.is_file())
    return "\n".join(_read_text_file(path, path.stat().st_ctime_ns) for path in paths)


@cache
def _read_text_file(path: Path, _change_time_ns: int) -> str:
    with path.open("rb") as file:
        content = file.read(2**20)
    return "" if b"\0" in content else content.decode(errors="replace")


def _get_environment_secrets() -> set[str]:
    return {
        value for name, value in os.environ.items() if _SECRET_NAME.search(name) and len(value) >= MIN_SECRET_LENGTH
    }


def _is_environment_secret(value: Parameter) -> bool:
    return str(value) in _get_environment_secrets()


def _remove_host_and_user_names(text: str) -> str:
    names = [socket.gethostname().partition(".")[0], os.path.basename(os.path.expanduser("~"))]
    with suppress(KeyError, OSError):  # A container's user may have no name.
        names.append(getpass.getuser())
    for name in names:
        if len(name) > 2 and name not in ("root", "user", "kit", "tmp"):  # These names identify nobody.
            text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", REDACTED, text, flags=re.I)
    return text


def _has_host_or_user_name(text: str) -> bool:
    return _remove_host_and_user_names(text) != text


def _get_base_name(path: str) -> str:
    """Return the last part of `path` if it is a file name. A directory is often named after its owner."""
    name = re.split(r"[/\\]", path)[-1]
    is_file_name = re.fullmatch(r".+\.[A-Za-z]\w{0,10}", name) and not re.search(r"(home|Users)[/\\][^/\\]*$", path)
    return replace_control_characters(name) if is_file_name and not _has_host_or_user_name(name) else "(path)"


def redact_failure_cause(text: str, resolved_method: ResolvedMethod) -> str:
    """Return the error message `text` of a run of `resolved_method`, as a bundle records it.

    Paths, addresses and known private values are removed first. A user's tracker may print anything, so its message
    then keeps only short numbers and the words that occur in the source of the tracker or of the kit.
    """
    text = _URL.sub("(address)", text)
    text = _QUOTED_PATH.sub(lambda match: f"'{_get_base_name(match[1] or match[2])}'", text)
    text = _BARE_PATH.sub(
        lambda match: match[0] if re.fullmatch(r"[\d./]+|I/O|Input/output", match[0]) else _get_base_name(match[0]),
        text,
    )
    for value in sorted(_list_private_values(resolved_method), key=len, reverse=True):
        text = text.replace(value, REDACTED)
    text = re.sub(r"(?i)\b(bearer |(?:token|password|secret|api.?key)['\"]?\s*[=:]\s*)\S+", rf"\1{REDACTED}", text)
    text = replace_control_characters(_remove_host_and_user_names(_ADDRESS.sub("(address)", text)))
    if resolved_method.method.origin != "user":
        return text
    names = " ".join([resolved_method.method.name, *resolved_method.method.files])
    allowed_words = _load_kit_vocabulary() | _split_words(f"{names} {_read_source_text(resolved_method)}")

    def redact_word(match: re.Match[str]) -> str:
        word = match[0]
        if word.isdecimal():
            return word if len(word) <= 20 and _is_public_number(int(word), max_digit_count=3) else "*"
        is_exception_type = match.start() == 0 and text[match.end() :].startswith(":")
        return word if is_exception_type or word.lower() in allowed_words else "*"

    return re.sub(r"\w+", redact_word, text)


def _list_private_values(resolved_method: ResolvedMethod) -> Iterable[str]:
    values = {value for value in os.environ.values() if len(value) >= MIN_ENVIRONMENT_VALUE_LENGTH}
    public_parameters = _redact_parameters(resolved_method, resolved_method.method.parameters, with_digests=False)
    for name, value in resolved_method.method.parameters.items():
        if name == resolved_method.command_parameter:
            values |= set(re.split(r"[\s=]", str(value))) - set(re.split(r"[\s=]", str(public_parameters[name])))
        elif public_parameters[name] == REDACTED:
            values |= {str(value), *re.split(r"[/:@?&=]+", str(value).rpartition("://")[2])}
    return {value for value in values | _get_environment_secrets() if len(value) >= MIN_SECRET_LENGTH}


def _split_words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


@cache
def _load_kit_vocabulary() -> set[str]:
    """Return words that are public already: those of the kit's source, and of standard error messages."""
    sources = (path.read_text(encoding="utf-8") for path in Path(kit.__file__).parent.rglob("*.py"))
    return _split_words(" ".join([_ERROR_WORDS, *dir(builtins), *map(os.strerror, range(1, 134)), *sources]))
