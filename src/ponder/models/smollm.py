"""Converting SmolLM2's safetensors to a Q8_0 GGUF file, for hubs that serve no GGUF."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
from safetensors import safe_open
from tqdm import tqdm  # type: ignore[import-untyped]

from ponder.core.messages import Json


def convert(folder: Path, target: Path) -> None:
    """Write the model in a downloaded repository to a GGUF file."""
    config = json.loads((folder / "config.json").read_bytes())
    out = gguf.GGUFWriter(target, "llama")
    try:
        _add_shape(out, config)
        _add_vocabulary(out, folder)
        _add_weights(out, folder, config)
        out.write_header_to_file()
        out.write_kv_data_to_file()
        out.write_tensors_to_file()
    finally:
        out.close()


def _add_shape(out: gguf.GGUFWriter, config: Json) -> None:
    out.add_block_count(config["num_hidden_layers"])
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def _add_vocabulary(out: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    out.add_add_bos_token(False)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(out)


def _add_weights(out: gguf.GGUFWriter, folder: Path, config: Json) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    q8 = gguf.GGMLQuantizationType.Q8_0
    with safe_open(folder / "model.safetensors", "numpy") as weights:
        for key in tqdm(weights.keys(), desc="Converting", unit="tensor", disable=None):
            weight = weights.get_tensor(key).astype("float32")
            if "q_proj" in key:
                weight = _interleave(weight, config["num_attention_heads"])
            elif "k_proj" in key:
                weight = _interleave(weight, config["num_key_value_heads"])
            name = names.get_name(key, try_suffixes=(".weight",)) or key
            if weight.ndim == 1:
                out.add_tensor(name, weight)
            else:
                out.add_tensor(name, gguf.quants.quantize(weight, q8), raw_dtype=q8)


def _interleave(weight: Any, heads: int) -> Any:
    """Reorder rotary weights: llama.cpp rotates adjacent pairs, and the hub's layout halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
