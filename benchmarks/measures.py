"""The command line of a script that takes several measures."""

import argparse
from collections.abc import Collection


def chosen(measures: Collection[str], description: str) -> list[str]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("measures", nargs="*", default=list(measures), help="by default, all")
    names = parser.parse_args().measures
    if unknown := set(names) - set(measures):
        parser.error(f"no measure is called {min(unknown)!r}; there are: {', '.join(measures)}")
    return names
