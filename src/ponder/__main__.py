"""`python -m ponder`."""

from ponder.cli import main

main()
