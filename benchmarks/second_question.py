"""How long `ponder ask` takes over a file that it has seen, beside another checkout.

    python benchmarks/second_question.py MODEL OTHER_CHECKOUT

Each question is a new process, and the two checkouts take turns. MODEL must be downloaded already.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent.parent
FIRST = "What is the average salary in Engineering?"
LATER = ("Who has the highest salary?", "How many people work in Sales?")


def ask(checkout, model, question, folder):
    env = os.environ | {"PYTHONPATH": str(Path(checkout, "src")), "XDG_DATA_HOME": folder}
    options = ["--csv", HERE / "examples/staff.csv", "--model", model]
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "ponder", "ask", question, *options],
        env=env,
        capture_output=True,
        text=True,
        check=True,
    )
    return time.perf_counter() - began, done.stdout.strip()


def main(model, other):
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        ask(HERE, model, FIRST, ours)
        for question in LATER:
            before, said = ask(other, model, question, theirs)
            now, says = ask(HERE, model, question, ours)
            print(f"{question} {now:.1f} s against {before:.1f} s, or {now / before:.2f} times")
            print(f"  this checkout: {says}\n  the other: {said}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
