"""Whether indexing grows in step with the documents: 10,000 PDF pages against 1,000.

    uv run --extra documents python benchmarks/indexing.py

The pages have 400 made-up words each, and come 50 to a file. Each time is the best of three, with
a new index on disk. The exit status is 1 if ten times the pages take over 12 times as long.
"""

import os
import random
import statistics
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path

from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from ponder.packs import TextIndex

SIZES, PAGES_IN_A_FILE, TARGET = (1000, 10_000), 50, 12

chance = random.Random(0)
WORDS = ["".join(chance.choices("abcdefghijklmnop", k=3 + n % 6)) for n in range(50_000)]
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))  # a few are common


def phrase(length):
    return " ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=length))


def entries(**given):
    values = (NameObject(each) if isinstance(each, str) else each for each in given.values())
    return DictionaryObject(zip((NameObject(f"/{key}") for key in given), values, strict=True))


def write_pdf(path):
    writer, font = PdfWriter(), entries(Type="/Font", Subtype="/Type1", BaseFont="/Helvetica")
    for _ in range(PAGES_IN_A_FILE):
        page, drawn = writer.add_blank_page(612, 792), DecodedStreamObject()
        lines = " ".join(f"({phrase(10)}) Tj T*" for _ in range(40))
        drawn.set_data(f"BT /F1 10 Tf 14 TL 72 720 Td {lines} ET".encode())
        page[NameObject("/Resources")] = entries(Font=entries(F1=font))
        page.replace_contents(drawn)
    writer.write(path)
    os.utime(path, (1e9, 1e9))  # a file from the last moments is always checked by its content


def timed(function, *arguments, **options):
    began = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - began


def measure(top, pages):
    folder = top / str(pages)
    folder.mkdir()
    for number in range(pages // PAGES_IN_A_FILE):
        write_pdf(folder / f"{number}.pdf")
    files = [top / f"{pages}-{n}.db" for n in range(3)]
    built = min(timed(TextIndex, folder, path=file) for file in files)
    opened, index = timed(TextIndex, folder, path=files[0]), TextIndex(folder, path=files[0])
    assert index(WORDS[0])
    query = statistics.median(timed(index, phrase(8)) for _ in range(30))
    print(
        f"{pages:,} pages: {built:.1f} s to index, {opened * 1e3:.0f} ms to open again, "
        f"{query * 1e3:.0f} ms for a query, {files[0].stat().st_size / 1e6:.0f} MB"
    )
    return built


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        few, many = (measure(Path(name), pages) for pages in SIZES)
    print(f"{many / few:.1f} times as long; the target is at most {TARGET}")
    sys.exit(many / few > TARGET)
