"""Converting safetensors to GGUF."""

import json
import urllib.request
from pathlib import Path

import gguf
import pytest
from huggingface_hub import hf_hub_download
from support.asking import ask
from tokenizers import Tokenizer

from ponder import UsageError
from ponder.models import Local, weights
from ponder.models.conversion import Checkpoint

TINY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG = {"model_type": "llama", "hidden_size": 64, "num_attention_heads": 2}


@pytest.mark.parametrize(
    ("config", "splitting", "cause"),
    [
        ({"model_type": "mamba"}, "ByteLevel", "its type is mamba"),
        ({"rope_scaling": {"factor": 8}}, "ByteLevel", "it uses rope_scaling"),
        ({"rope_parameters": {"factor": 8}}, "ByteLevel", "it uses rope_scaling"),
        ({"attention_bias": True}, "ByteLevel", "it uses attention_bias"),
        ({}, "Metaspace", "its tokenizer"),
    ],
)
def test_what_would_convert_wrongly_is_refused_by_its_config(tmp_path, config, splitting, cause):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | config))
    (tmp_path / "tokenizer.json").write_text(json.dumps({"pre_tokenizer": {"type": splitting}}))
    with pytest.raises(UsageError, match=f"Can't convert a/b: {cause}"):
        Checkpoint(tmp_path, "a/b")


@pytest.mark.real_model
async def test_a_quantization_is_made_once_and_the_model_still_answers():
    path = weights.find(TINY, "q4_0")
    kinds = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}
    assert (kinds["blk.0.attn_q.weight"], kinds["token_embd.weight"]) == ("Q4_0", "Q8_0")
    assert weights.find(f"{TINY}:q4_0") == path != weights.find(TINY)
    model = Local(TINY, quantization="q4_0", max_tokens=12)
    assert "Paris" in (await ask(model, "What is the capital of France?")).message.content


@pytest.mark.real_model
@pytest.mark.parametrize(
    ("source", "cause"), [(TINY, "can be converted to Q8_0, "), (f"{TINY}:Q8_0", "names a file")]
)
async def test_a_quantization_that_cant_be_had_is_refused(source, cause):
    with pytest.raises(UsageError, match=cause):
        await Local(source, quantization="Q3_K").profile()


@pytest.mark.real_model
async def test_text_gets_the_tokens_that_the_makers_tokenizer_gives():
    text = "It's  12,345.6 €\n\n\tSELECT naïve_x;  <|im_end|>東京"
    client = await Local(TINY).serve()
    request = urllib.request.Request(
        client.base_url.removesuffix("/v1") + "/tokenize",
        json.dumps({"content": text}).encode(),
        {"x-api-key": client.api_key},
    )
    theirs = Tokenizer.from_str(Path(hf_hub_download(TINY, "tokenizer.json")).read_text())
    with urllib.request.urlopen(request) as reply:
        assert json.load(reply)["tokens"] == theirs.compile().encode(text).ids
