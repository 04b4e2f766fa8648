"""Finding a program in a reply, reading its tests, and running the one against the other."""
