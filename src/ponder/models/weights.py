"""Finding a local model's GGUF file, and downloading it the first time."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from pathlib import Path

import httpx2
from filelock import FileLock
from huggingface_hub import cached_assets_path, hf_hub_download, list_repo_files
from huggingface_hub.constants import HF_ASSETS_CACHE
from huggingface_hub.errors import HfHubHTTPError

from ponder.core.errors import ModelError, UsageError
from ponder.core.extras import needs

DEFAULT = "ibm-granite/granite-3.3-2b-instruct"
QUANTIZATIONS = ("Q4_K_M", "Q8_0", "Q5_K_M", "Q6_K", "Q4_0")

_REPOSITORY = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::([\w./-]+))?", re.ASCII)
_SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
_DESCRIPTION = re.compile(r"[^/]+\.(json|jinja|txt)")
_WEIGHTS = re.compile(r"model[^/]*\.safetensors")


def find(source: str | None, quantization: str | None = None) -> Path:
    """Return the GGUF file for a `Local` source. Once it is cached, no request is made."""
    if source is None:
        return _default(quantization or "Q4_0")
    if (path := Path(source).expanduser()).is_file():
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise UsageError(f"{source} is not a GGUF file.")
        if quantization:
            raise UsageError(f"{source} is a file, so its quantization can't be chosen.")
        return path.resolve()
    named = _REPOSITORY.fullmatch(source)
    if not named or named[1].endswith(".gguf") or path.is_dir():
        raise UsageError(f"{source} is neither a GGUF file nor a hub repository (OWNER/NAME).")
    if quantization and named[2]:
        raise UsageError(f"{source} names a file already, so give it no quantization.")
    choice = named[2] or quantization or ""
    return _cached(named[1], choice) or _fetch(named[1], choice)


def prompts_folder() -> Path:
    """Return the folder for the starts of prompts. They may show data, so it is private."""
    folder = Path(HF_ASSETS_CACHE, "ponder-prompts").expanduser()
    with suppress(OSError):  # then nothing is kept
        folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def _default(choice: str) -> Path:
    """Its makers' own GGUF file, or else the same weights, converted here."""
    ready = f"{DEFAULT}-GGUF"
    if path := _cached(ready, choice) or _cached(DEFAULT, choice):
        return path
    try:
        return _fetch(ready, choice)
    except ModelError as error:
        if error.status not in (401, 403, 404):
            raise
    _say(f"The hub refused {ready}, so using its safetensors.")
    return _fetch(DEFAULT, choice)


def _entry(repository: str, choice: str) -> Path:
    """Return the file that holds the path of the weights. It is written once they are complete."""
    folder = cached_assets_path("ponder", namespace=repository, subfolder=choice or "default")
    return folder / "weights.txt"


def _cached(repository: str, choice: str = "") -> Path | None:
    entry = _entry(repository, choice)
    path = entry.parent / entry.read_text("utf-8") if entry.exists() else None
    return path if path and path.is_file() else None


def _fetch(repository: str, choice: str = "") -> Path:
    entry = _entry(repository, choice)
    try:
        with FileLock(entry.with_suffix(".lock")):
            if path := _cached(repository, choice):  # another process was first
                return path
            path = _download(repository, choice, entry.parent)
            entry.with_suffix(".part").write_text(str(path.absolute()), "utf-8")
            entry.with_suffix(".part").replace(entry)
            return path.absolute()
    except (OSError, httpx2.HTTPError) as error:
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        reason = " ".join(str(error).split())
        raise ModelError(f"Could not fetch {repository}: {reason}", status=status) from error


def _download(repository: str, choice: str, folder: Path) -> Path:
    files = list_repo_files(repository)
    if shards := _pick(repository, files, choice):
        _say(f"Downloading {repository}/{shards[0]} (once).")
        paths = [Path(hf_hub_download(repository, shard)) for shard in shards]
        return paths[0]
    return _convert(repository, files, choice.upper() or "Q8_0", folder)


def _convert(repository: str, files: list[str], quantization: str, folder: Path) -> Path:
    with needs("local"):
        from ponder.models import conversion

    weights = list(filter(_WEIGHTS.fullmatch, files))
    if not (weights and {"config.json", "tokenizer.json"} <= set(files)):
        raise UsageError(f"{repository} has no GGUF file, and no safetensors model to convert.")
    if quantization not in conversion.QUANTIZATIONS:
        known = ", ".join(conversion.QUANTIZATIONS)
        raise UsageError(f"{repository} can be converted to {known}, and not {quantization}.")
    described = [hf_hub_download(repository, n) for n in files if _DESCRIPTION.fullmatch(n)]
    checkpoint = conversion.Checkpoint(Path(described[0]).parent, repository)
    _say(f"Downloading {repository} and converting it to {quantization} for llama.cpp (once).")
    for name in weights:
        hf_hub_download(repository, name)
    partial = folder / "model.part"
    try:
        checkpoint.convert(partial, quantization)
        return partial.replace(folder / "model.gguf")
    finally:
        partial.unlink(missing_ok=True)


def _pick(repository: str, files: list[str], choice: str) -> list[str]:
    """Return the shards of the file that was asked for, or else of a mid-sized quantization."""
    models = sorted(name for name in files if name.endswith(".gguf") and "mmproj" not in name)
    for wanted in [choice] if choice else [*QUANTIZATIONS, "gguf"]:
        word = re.compile(rf"(?<![a-z0-9]){re.escape(wanted)}(?![a-z0-9_])", re.IGNORECASE)
        if first := next(filter(word.search, models), None):
            return [name for name in models if _SHARD.sub("", name) == _SHARD.sub("", first)]
    if models:
        raise UsageError(f"{repository} has no {choice} file. It has {', '.join(models)}.")
    return []


def _say(line: str) -> None:
    print(line, file=sys.stderr)
