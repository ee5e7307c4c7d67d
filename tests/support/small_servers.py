"""Real Ollama and llama.cpp servers, with a small model whose template has a place for tools."""

import os
from contextlib import contextmanager

from support.ollama import ONE_THREAD, ollama_server

from ponder.models import weights

CAPABLE = os.environ.get("PONDER_CONTRACT_MODEL")  # one that was trained on ChatML, as SmolLM3 was
MODEL = CAPABLE or "HuggingFaceTB/SmolLM2-360M-Instruct"

# SmolLM2's own template has none, and so small a model needs to be shown the form.
_SHOWN = """<|im_start|>user
Find the price of K7.<|im_end|>
<|im_start|>assistant
<tool_call>{"name": "price", "arguments": {"sku": "K7"}}</tool_call><|im_end|>
<|im_start|>tool
23<|im_end|>
<|im_start|>assistant
The result is 23.<|im_end|>
"""
_OLLAMA = (
    "{{- if .Tools }}<|im_start|>system\nCall one of these tools:\n"
    "{{ range .Tools }}{{ .Function }}{{ end }}<|im_end|>\n" + _SHOWN + "{{ end }}"
    "{{- range .Messages }}<|im_start|>{{ .Role }}\n{{ if .ToolCalls }}{{ range .ToolCalls }}"
    '<tool_call>{"name": "{{ .Function.Name }}", '
    '"arguments": {{ .Function.Arguments }}}</tool_call>'
    "{{ end }}{{ else }}{{ .Content }}{{ end }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)
_LLAMA_CPP = (
    "{% if tools %}<|im_start|>system\nCall one of these tools:\n"
    "{% for tool in tools %}{{ tool.function | tojson }}{% endfor %}<|im_end|>\n"
    + _SHOWN.replace("}}", "} }")
    + "{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    '{% for call in m.tool_calls or [] %}<tool_call>{"name": "{{ call.function.name }}", '
    '"arguments": {{ call.function.arguments | tojson }}}</tool_call>{% endfor %}<|im_end|>\n'
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@contextmanager
def ollama():
    """Gives a model's settings."""
    modelfile = f'FROM {weights.find(MODEL)}\nTEMPLATE """{_OLLAMA}"""\nPARAMETER stop <|im_end|>\n'
    with ollama_server({"m": modelfile + ONE_THREAD}) as url:
        yield {"base_url": url, "temperature": 0, "max_tokens": 100}


@contextmanager
def llama_cpp():
    """Gives a model's settings."""
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path, params.chat_template = str(weights.find(MODEL)), _LLAMA_CPP
    params.n_ctx, params.api_keys, params.ui, params.verbosity = 1024, ["test-key"], False, 0
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
    server = xllamacpp.Server(params)
    url = f"{server.listening_address}/v1"
    yield {"base_url": url, "api_key": "test-key", "temperature": 0, "max_tokens": 100}
    del server  # which stops it
