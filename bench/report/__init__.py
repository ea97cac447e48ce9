"""What the benchmarks measured: its form, its file, and its tables and plots. Nothing here starts a program."""
