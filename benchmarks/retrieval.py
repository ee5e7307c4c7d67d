"""Recall at 5 of search by words, by embeddings, and by both.

    uv run --extra embeddings python benchmarks/retrieval.py FOLDER [--embeddings NAME]

FOLDER has `corpus.jsonl`, with a `title` and a `text` on each line, and `items.jsonl`, with
HotpotQA's `question` and `supporting_facts`. Recall is the share of a question's supporting
paragraphs that are among the five passages found.
"""

import argparse
import json
import math
import statistics
import time
from pathlib import Path

from ponder.packs import TextIndex

K = 5


def lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def by_embeddings(index):
    """The ranking that an index fuses with that of the words. No option gives it alone."""

    def search(query):
        rows = index._vectors.nearest(index._vectors.embed([query])[0], K)
        return [index._db.passage(row)[1] for row in rows]

    return search


def recall(search, item):
    wanted = {title for title, _ in item["supporting_facts"]}
    return len(wanted & {passage.source for passage in search(item["question"])}) / len(wanted)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--embeddings", default="local")
    options = parser.parse_args()
    corpus, items = lines(options.folder / "corpus.jsonl"), lines(options.folder / "items.jsonl")
    indexes = {}
    for name, embeddings in [("words", None), ("both", options.embeddings)]:
        began = time.perf_counter()
        indexes[name] = TextIndex(corpus, k=K, embeddings=embeddings)
        print(f"{name}: {len(corpus)} paragraphs indexed in {time.perf_counter() - began:.2f} s")
    indexes["embeddings"] = by_embeddings(indexes["both"])
    scores = {name: [recall(search, item) for item in items] for name, search in indexes.items()}
    for name, own in scores.items():
        gains = [a - b for a, b in zip(own, scores["words"], strict=True)]
        margin = 1.96 * statistics.stdev(gains) / math.sqrt(len(gains))
        gain = f"{statistics.mean(gains):+.0%} ± {margin:.0%} against words"
        print(f"{name}: recall at {K} {statistics.mean(own):.0%} on {len(own)} questions; {gain}")


if __name__ == "__main__":
    main()
