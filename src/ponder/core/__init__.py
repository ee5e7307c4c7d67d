"""The vocabulary that every other folder shares. Nothing here does I/O."""
