"""Score `examples/support_desk.py` on the conversations in `desk_cases.jsonl`.

    PONDER_MODEL=local python benchmarks/desk.py [CASES]

A conversation is right if it makes the expected calls and no other write. Each starts with a new
shop and a customer of whom nothing is remembered. The cases are model-written and model-labelled.
"""

import runpy
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from ponder.evals import compare_sync, read_cases
from ponder.evals.statistics import wilson

HERE = Path(__file__).resolve().parent


def main(path=HERE / "desk_cases.jsonl"):
    cases, right, tokens = read_cases(path), 0, 0
    for case in cases:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            desk = runpy.run_path(str(HERE.parent / "examples/support_desk.py"))["agent"]
            comparison = compare_sync({"desk": desk}, [case], scorer=None, approve=True)
        (trial,), standing = comparison.trials, comparison.standings["desk"]
        right, tokens = right + standing.correct, tokens + standing.tokens
        print(f"{trial.verdict:<6} {case.id}  {trial.note}", flush=True)
        for message in trial.conversation:
            print(f"         {message.role}: {message.content}")
    low, high = wilson(right, len(cases))
    print(f"{right}/{len(cases)}, 95% interval {low:.0%}-{high:.0%}")
    print(f"{tokens / len(cases):,.0f} tokens a conversation")


if __name__ == "__main__":
    main(*sys.argv[1:])
