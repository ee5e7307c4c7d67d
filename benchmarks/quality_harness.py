"""What scoring Ponder and scoring its peers share: the items, the stored results, the report."""

import argparse
import hashlib
import json
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from pathlib import Path

import quality_scoring

from ponder.evals.statistics import wilson

MAX_STEPS = 10
SAMPLING = {"temperature": 0, "max_tokens": 1024}  # the embedded model's own settings
SHORT_ANSWER = "Answer with only the value or values asked for, not a sentence."

_CATEGORY = {"bfcl": "category", "spider": "hardness", "wtq": "expected_type", "hotpotqa": "type"}


@dataclass
class Attempt:
    given: object
    tokens: int | None
    calls: int
    note: str = ""
    """How the run ended, if not well."""
    failed: bool = False
    """The server failed. The item counts as wrong, and is tried again next time."""
    trace: list = field(default_factory=list)


def parser(description, sets):
    def count(text):
        if not text.isdecimal():
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
        return int(text)

    style = argparse.RawDescriptionHelpFormatter
    options = argparse.ArgumentParser(description=description, formatter_class=style)
    add = options.add_argument
    add("set", choices=sets)
    add("--data", type=Path, required=True, metavar="DIR", help="the set's folder, or its parent")
    add("--model", required=True)
    add("--base-url", metavar="URL", help="a server that has --model; its key is PONDER_API_KEY")
    add("--limit", type=count, metavar="N", help="N items, spread over categories and databases")
    add("--skip", type=count, default=0, metavar="N", help="leave out the items of --limit N")
    add("--max-steps", type=count, metavar="N", help=f"steps for an item; usually {MAX_STEPS}")
    add("--parallel", type=count, default=1, metavar="N", help="items at once, with --base-url")
    add("--store", type=Path, metavar="FILE", help="keep results and traces here, and resume")
    return options


def load(options):
    """The set's folder, and the chosen items with those of one database together."""
    folder = options.data / options.set
    folder = folder if folder.is_dir() else options.data
    if not (folder / "items.jsonl").is_file():
        sys.exit(f"There is no items.jsonl in {options.data / options.set} or {options.data}.")
    items = spread(read_lines(folder / "items.jsonl"))[options.skip :][: options.limit]
    if not items:
        sys.exit("There are no items to score. Check --skip and --limit.")
    return folder, sorted(items, key=lambda item: item.get("database", ""))


def read_lines(path):
    with path.open(encoding="utf-8-sig") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def spread(items):
    """One from each category or database in turn, so that any slice is an even sample."""
    groups = defaultdict(list)
    for item in sorted(items, key=lambda item: digest(item["id"])):  # files start with easy ones
        groups[item.get("category") or item.get("database")].append(item)
    return [item for item in chain(*zip_longest(*groups.values())) if item]


def digest(*parts):
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def digest_files(paths):
    return digest([hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(paths)])


def score(options, solver, setup):
    """Score `solver(folder)(item)` on each item. `setup` is what else its answers depend on."""
    folder, items = load(options)
    ignored = ("data", "limit", "skip", "store", "verbose", "parallel")
    setup = setup | {name: value for name, value in vars(options).items() if name not in ignored}
    setup["benchmark"] = digest_files([Path(__file__), Path(quality_scoring.__file__)])
    store, solve, results = Store(options.store, setup), solver(folder), []

    def result_of(item):
        key = digest(item, digest_files(_files(folder, item)))
        stored = store.results.get(key)
        return stored or store.add(key, _judge(options.set, item, solve)), bool(stored)

    with ThreadPoolExecutor(max(options.parallel, 1)) as pool:
        each = pool.map if options.parallel > 1 else map  # Ctrl-C can't end a thread's item
        for number, (result, stored) in enumerate(each(result_of, items), 1):
            results.append(result)
            print(f"{number:>3}/{len(items)} {_line(result, stored)}", flush=True)
    summarise(options.set, results)
    return int(any(result["failed"] for result in results))


def _files(folder, item):
    named = [folder / item[name] for name in ("database", "table") if name in item]
    return [*named, *folder.glob("corpus.jsonl")]


def _judge(name, item, solve):
    started = time.perf_counter()
    attempt = solve(item)
    seconds = time.perf_counter() - started
    correct = not attempt.failed and getattr(quality_scoring, name)(attempt.given, item)
    result = {field: item[field] for field in ("id", "question", "expected")}
    result |= {"category": item.get(_CATEGORY.get(name)), "correct": correct, "seconds": seconds}
    if name == "hotpotqa":
        result["f1"] = quality_scoring.hotpotqa_f1(attempt.given, item)
    return result | vars(attempt)


class Store:
    """JSON Lines, one result a line. Only those with this very setup are used again."""

    def __init__(self, path, setup):
        self.path, self.setup, self.results = path, setup, {}
        self._writing = threading.Lock()
        lines = path.read_bytes().splitlines() if path and path.exists() else []
        if lines and not lines[0].startswith(b'{"key": '):
            sys.exit(f"{path} is not a file of results. Give --store another name.")
        differing = set()
        for line in lines:
            try:
                result = json.loads(line)
            except ValueError:  # the process died as it wrote this one
                continue
            differing |= {name for name in setup if result["setup"].get(name) != setup[name]}
            if result["setup"] == setup and not result["failed"]:
                self.results[result["key"]] = result
        if differing:
            print(f"Not using the stored results with another {', '.join(sorted(differing))}.")
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._append("\n" if lines and not path.read_bytes().endswith(b"\n") else "")

    def add(self, key, result):
        if self.path:
            line = json.dumps({"key": key, **result, "setup": self.setup}, default=str)
            self._append(line + "\n")
        return result

    def _append(self, text):
        with self._writing, self.path.open("a", encoding="utf-8") as file:
            file.write(text)


def _line(result, stored):
    verdict = "FAILED" if result["failed"] else "ok" if result["correct"] else "MISS"
    line = f"{verdict:<6} {result['id']}  {result['calls']} calls  {result['tokens']} tokens"
    line += f"  {result['seconds']:.1f} s" + "  (stored)" * stored
    if result["note"]:
        line += f"  {_short(result['note'])}"
    if not result["correct"]:
        line += f"  expected {_short(result['expected'])}  given {_short(result['given'])}"
    return line


def _short(value):
    text = json.dumps(value, default=str)
    return text if len(text) <= 400 else text[:400] + "..."


def summarise(name, results):
    categories = {
        category: _figures([result for result in results if result["category"] == category])
        for category in sorted({result["category"] for result in results} - {None})
    }
    print()
    for label, each in [*categories.items(), ("all", _figures(results))]:
        low, high = each["interval"]
        count = f"{each['correct']}/{each['n']}"
        print(f"{label:<18} {count:>8} {each['accuracy']:>7.1%}  95% interval {low:.1%}-{high:.1%}")
    if failed := sum(result["failed"] for result in results):
        print(f"The server failed on {failed} of these. They count as wrong, so run this again.")
    tokens = [result["tokens"] for result in results]
    summary = {"set": name, **_figures(results), "tokens": None if None in tokens else sum(tokens)}
    summary["seconds"] = round(sum(result["seconds"] for result in results), 2)
    summary |= {"calls": sum(result["calls"] for result in results), "failed": failed}
    if name == "hotpotqa":
        summary["f1"] = round(sum(result["f1"] for result in results) / len(results), 4)
    print(json.dumps(summary | {"categories": categories}))


def _figures(results):
    n, correct = len(results), sum(result["correct"] for result in results)
    interval = [round(bound, 4) for bound in wilson(correct, n)]
    return {"n": n, "correct": correct, "accuracy": round(correct / n, 4), "interval": interval}
