"""Score `examples/support_desk.py` on the conversations in `desk_cases.jsonl`.

    python benchmarks/desk.py --model local [--tool-calls native] [CASES]

A conversation is right if it makes the expected calls and no other write. Each starts with a new
shop and a customer of whom nothing is remembered. The cases are model-written and model-labelled.
"""

import argparse
import dataclasses
import runpy
import tempfile
from contextlib import chdir
from pathlib import Path

from ponder.evals import compare_sync, read_cases
from ponder.evals.statistics import wilson
from ponder.models import resolve

HERE = Path(__file__).resolve().parent


def score(model, path):
    cases, right, tokens = read_cases(path), 0, 0
    for case in cases:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            desk = runpy.run_path(str(HERE.parent / "examples/support_desk.py"))["agent"]
            desk = desk.replace(model=model)
            comparison = compare_sync({"desk": desk}, [case], scorer=None, approve=True)
        (trial,), standing = comparison.trials, comparison.standings["desk"]
        right, tokens = right + standing.correct, tokens + standing.tokens
        print(f"{trial.verdict:<6} {case.id}  {trial.note}", flush=True)
        for message in trial.conversation:
            print(f"         {message.role}: {message.content}")
    low, high = wilson(right, len(cases))
    print(f"{right}/{len(cases)}, 95% interval {low:.0%}-{high:.0%}")
    print(f"{tokens / len(cases):,.0f} tokens a conversation")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="?", default=HERE / "desk_cases.jsonl")
    parser.add_argument("--model", default="local")
    parser.add_argument("--tool-calls", choices=("native", "json", "text"), help="by default auto")
    options = parser.parse_args()
    model, mode = resolve(options.model), options.tool_calls
    score(dataclasses.replace(model, tool_calls=mode) if mode else model, options.cases)


if __name__ == "__main__":
    main()
