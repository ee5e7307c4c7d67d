"""A BERT or XLM-RoBERTa sentence encoder, run with NumPy from the files that its makers publish."""

from __future__ import annotations

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors.numpy import load_file
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]
from tokenizers import Tokenizer, Truncation

from ponder.core.errors import ModelError, UsageError, describe

_SETTINGS = ("config.json", "modules.json", "sentence_bert_config.json", "1_Pooling/config.json")
_WORDS = "embeddings.word_embeddings.weight"
_MAX_CHARACTERS = 10_000  # far more than any of these models reads

Array = np.ndarray[Any, Any]


@lru_cache(maxsize=2)
def load(source: str) -> Encoder:
    """The encoder in a folder, or in a hub repository. Once it is cached, no request is made."""
    config, modules, sentence, pooling = (
        json.loads(_file(source, name).read_bytes()) for name in _SETTINGS
    )
    steps = {module["type"].rpartition(".")[2] for module in modules}
    modes = [name for name, on in pooling.items() if name.startswith("pooling_mode") and on]
    if not (
        config.get("model_type") in ("bert", "xlm-roberta")
        and config.get("hidden_act") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and steps <= {"Transformer", "Pooling", "Normalize"}
        and modes in (["pooling_mode_cls_token"], ["pooling_mode_mean_tokens"])
    ):
        raise UsageError(
            f"{source} is not a plain BERT or XLM-RoBERTa sentence encoder. "
            "Serve it, or pass embeddings= a function."
        )
    config |= {"length": sentence["max_seq_length"], "by_first": "cls" in modes[0]}
    return Encoder(config, _file(source, "tokenizer.json"), _file(source, "model.safetensors"))


def _file(source: str, name: str) -> Path:
    if (folder := Path(source).expanduser()).is_dir():
        if not (folder / name).is_file():
            raise UsageError(f"{source} has no {name}, as a Sentence Transformers model does.")
        return folder / name
    try:
        if isinstance(cached := try_to_load_from_cache(source, name), str):
            return Path(cached)
        if name.endswith(".safetensors"):
            print(f"Downloading {source} (once).", file=sys.stderr)
        return Path(hf_hub_download(source, name))
    except Exception as error:  # the hub's client raises those of its HTTP library too
        why = " ".join(describe(error).split())
        raise ModelError(f"Could not fetch {name} of {source}: {why}") from error


class Encoder:
    """Call it with a list of texts, to get a vector for each. A text that is too long is cut."""

    def __init__(self, config: dict[str, Any], tokenizer: Path, weights: Path) -> None:
        self._config, self._tokenizer = config, Tokenizer.from_file(str(tokenizer)).compile()
        stored = load_file(weights)
        # The table of words is most of the model, and only a few of its rows are used at a time.
        self._words = stored.pop(_WORDS)
        self._weights = {name: each.astype(np.float32) for name, each in stored.items()}

    def __call__(self, texts: list[str]) -> Array:
        # BLAS's own threads wait for each other, which on a busy machine is many times slower.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(os.cpu_count()) as pool:
            return np.stack([*pool.map(self._encode, texts)])

    def _encode(self, text: str) -> Array:
        config, weights = self._config, self._weights
        text = text[:_MAX_CHARACTERS].encode(errors="replace").decode()
        limit = Truncation(max_length=config["length"])
        ids = self._tokenizer.encode(text, padding=None, truncation=limit).ids
        first = config["pad_token_id"] + 1 if config["model_type"] == "xlm-roberta" else 0
        x = self._words[ids].astype(np.float32)
        x += weights["embeddings.position_embeddings.weight"][first : first + len(ids)]
        x += weights["embeddings.token_type_embeddings.weight"][0]
        x = self._norm(x, "embeddings")
        for layer in (f"encoder.layer.{n}" for n in range(config["num_hidden_layers"])):
            attended = self._dense(self._attend(x, layer), f"{layer}.attention.output.dense")
            x = self._norm(x + attended, f"{layer}.attention.output")
            inner = _gelu(self._dense(x, f"{layer}.intermediate.dense"))
            x = self._norm(x + self._dense(inner, f"{layer}.output.dense"), f"{layer}.output")
        return np.asarray(x[0] if config["by_first"] else x.mean(axis=0))

    def _attend(self, x: Array, layer: str) -> Array:
        shape = len(x), self._config["num_attention_heads"], -1
        query, key, value = (
            self._dense(x, f"{layer}.attention.self.{name}").reshape(shape).swapaxes(0, 1)
            for name in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(1, 2) * query.shape[2] ** -0.5
        scores = np.exp(scores - scores.max(axis=2, keepdims=True))
        mixed: Array = scores @ value / scores.sum(axis=2, keepdims=True)
        return mixed.swapaxes(0, 1).reshape(x.shape)

    def _dense(self, x: Array, name: str) -> Array:
        return np.asarray(x @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"])

    def _norm(self, x: Array, name: str) -> Array:
        scale, shift = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        spread = np.sqrt(x.var(axis=1, keepdims=True) + self._config["layer_norm_eps"])
        return np.asarray((x - x.mean(axis=1, keepdims=True)) / spread * scale + shift)


def _gelu(x: Array) -> Array:
    """By its usual approximation, since NumPy has no error function."""
    return np.asarray(0.5 * x * (1 + np.tanh(0.7978845608 * x * (1 + 0.044715 * x * x))))
