"""One file for each command. `ponder.cli.app` lists them."""
