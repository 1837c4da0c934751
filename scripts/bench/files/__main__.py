"""Measures submitting folders and arrays, with the installed command. Exits 1 if a target is missed."""

from bench.files.arrays import accepting, sweep, sweep_of_a_large_folder
from bench.files.editing import edit
from bench.findings import run_parts

run_parts(__doc__, [edit, sweep, sweep_of_a_large_folder, accepting])
