"""The benchmarks, in folders that follow the packages of sgmc. Run one from the checkout's root:

    python -m bench.engine.steps

Those that use the tests' models and exact answers need PYTHONPATH=tests, and say so.
docs/benchmarks.md gives each command, and the current figures.
"""
