"""Finding in a thread's journals where the value of an argument came from."""
