"""Converting a Llama-shaped model from safetensors to a GGUF file, as its config describes it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
from safetensors import safe_open
from tqdm import tqdm  # type: ignore[import-untyped]

from ponder.core.errors import UsageError
from ponder.core.messages import Json

QUANTIZATIONS = ("Q8_0", "Q5_0", "Q4_0", "F16")

_ARCHITECTURES = ("llama", "smollm3", "granite")  # the hub and llama.cpp use the same names
_UNSUPPORTED = ("rope_scaling", "attention_bias", "mlp_bias", "quantization_config")
_SETTINGS = {
    "num_hidden_layers": gguf.GGUFWriter.add_block_count,
    "max_position_embeddings": gguf.GGUFWriter.add_context_length,
    "hidden_size": gguf.GGUFWriter.add_embedding_length,
    "intermediate_size": gguf.GGUFWriter.add_feed_forward_length,
    "num_attention_heads": gguf.GGUFWriter.add_head_count,
    "num_key_value_heads": gguf.GGUFWriter.add_head_count_kv,
    "head_dim": gguf.GGUFWriter.add_rope_dimension_count,
    "rope_theta": gguf.GGUFWriter.add_rope_freq_base,
    "rms_norm_eps": gguf.GGUFWriter.add_layer_norm_rms_eps,
    "attention_multiplier": gguf.GGUFWriter.add_attention_scale,
    "embedding_multiplier": gguf.GGUFWriter.add_embedding_scale,
    "residual_multiplier": gguf.GGUFWriter.add_residual_scale,
    "logits_scaling": gguf.GGUFWriter.add_logit_scale,
}
_LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


class Checkpoint:
    """A model in a folder. Making one needs only its JSON files, and refuses what won't convert."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        self.config = self._config()
        self.tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
        self.splitting = self._splitting()

    def convert(self, target: Path, quantization: str) -> None:
        """Write the GGUF file. Only one tensor is in memory at a time."""
        out = gguf.GGUFWriter(target, self.config["model_type"])
        try:
            out.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantization}"])
            self._add_shape(out)
            self._add_vocabulary(out)
            self._add_weights(out, quantization)
        finally:
            out.close()

    def _refusal(self, why: str) -> UsageError:
        return UsageError(f"Can't convert {self.name}: {why}. Name a repository of GGUF files.")

    def _config(self) -> Json:
        config: Json = json.loads((self.folder / "config.json").read_bytes())
        if (kind := config.get("model_type")) not in _ARCHITECTURES:
            raise self._refusal(f"its type is {kind}, and not one of {', '.join(_ARCHITECTURES)}")
        rope = config.get("rope_parameters") or {}  # where newer configs keep rope_theta
        config["rope_scaling"] = config.get("rope_scaling") or rope.get("factor")
        if used := [name for name in _UNSUPPORTED if config.get(name)]:
            raise self._refusal(f"it uses {used[0]}")
        heads = config["num_attention_heads"]
        usual = {"head_dim": config["hidden_size"] // heads, "num_key_value_heads": heads}
        return usual | rope | {name: value for name, value in config.items() if value is not None}

    def _splitting(self) -> str:
        """Return llama.cpp's name for the way that the tokenizer cuts text into words."""
        first = self.tokenizer.get("pre_tokenizer") or {}
        match first.get("pretokenizers", [first]):
            case [{"type": "ByteLevel"}]:
                return "gpt-2"
            case [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel"}]:
                return "smollm"
            case [{"pattern": {"Regex": words}}, {"type": "ByteLevel"}] if words == _LLAMA_3_WORDS:
                return "llama-bpe" if self.tokenizer["model"].get("ignore_merges") else "smaug-bpe"
        raise self._refusal("its tokenizer is of a kind that Ponder does not know")

    def _add_shape(self, out: gguf.GGUFWriter) -> None:
        for name, add in _SETTINGS.items():
            if name in self.config:
                add(out, self.config[name])
        out.add_key_length(self.config["head_dim"])
        out.add_value_length(self.config["head_dim"])

    def _add_vocabulary(self, out: gguf.GGUFWriter) -> None:
        kinds = gguf.TokenType
        # The embeddings may have more rows than there are tokens.
        tokens = [(f"[PAD{at}]", kinds.UNUSED) for at in range(self.config["vocab_size"])]
        for text, at in self.tokenizer["model"]["vocab"].items():
            tokens[at] = text, kinds.NORMAL
        for added in self.tokenizer["added_tokens"]:
            kind = kinds.CONTROL if added["special"] else kinds.USER_DEFINED
            tokens[added["id"]] = added["content"], kind
        out.add_tokenizer_model("gpt2")
        out.add_tokenizer_pre(self.splitting)
        out.add_token_list([text for text, _ in tokens])
        out.add_token_types([kind for _, kind in tokens])
        special = gguf.SpecialVocab(self.folder, load_merges=True)
        special.add_special_token.setdefault("bos", False)
        special.add_to_gguf(out)

    def _add_weights(self, out: gguf.GGUFWriter, quantization: str) -> None:
        layers = self.config["num_hidden_layers"]
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
        kinds = {}
        for key, shard in self._tensors():
            if not (name := names.get_name(key, try_suffixes=(".weight",))):
                raise self._refusal(f"it has the unknown tensor {key}")
            shape = shard.get_slice(key).get_shape()
            kind = kinds[key] = _storage(name, shape, quantization)
            block, size = gguf.GGML_QUANT_SIZES[kind]
            length = shape[-1] // block * size * (shape[0] if len(shape) > 1 else 1)
            out.add_tensor_info(name, shape, None, length, kind)  # type: ignore[arg-type]
        out.write_header_to_file()
        out.write_kv_data_to_file()
        out.write_ti_data_to_file()
        for key, shard in tqdm(self._tensors(), "Converting", len(kinds), disable=None):
            weight = shard.get_tensor(key).astype("float32")
            if ".q_proj." in key or ".k_proj." in key:
                weight = _interleave(weight, self.config["head_dim"])
            out.write_tensor_data(gguf.quants.quantize(weight, kinds[key]))

    def _tensors(self) -> Iterator[tuple[str, Any]]:
        for path in sorted(self.folder.glob("model*.safetensors")):
            with safe_open(path, "numpy") as shard:
                yield from ((key, shard) for key in shard.keys())  # noqa: SIM118


def _storage(name: str, shape: list[int], quantization: str) -> gguf.GGMLQuantizationType:
    kinds = gguf.GGMLQuantizationType
    if len(shape) == 1:
        return kinds.F32
    if quantization == "F16" or shape[-1] % 32:
        return kinds.F16
    # Rounding costs most in the tensors that pick the next token.
    return kinds[quantization if name.startswith("blk.") else "Q8_0"]


def _interleave(weight: Any, head: int) -> Any:
    """Reorder rotary weights: llama.cpp rotates adjacent pairs, and the hub's layout halves."""
    return weight.reshape(-1, 2, head // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
