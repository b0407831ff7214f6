"""The leakage verdict: a family of tests that share alpha, beside the literature's t.

    statistic.py   `ttest`, and `TTest`: the literature's t (accumulation.py)
    family.py      the further tests (pairs.py), set up on some of the traces (pilot.py)
    cleaning.py    the traces with less noise (steadying.py)
    checked_run.py both on one read, with the health checks
    formulas.py    each t, and the pooled z, as kernels
    scores.py      the z that all tests use, refined where it matters
    verdict.py     from scores to a verdict, under rules.py; planning.py goes the other way
    result.py      the verdict with its words, its plots (plots.py) and its files

docs/guides/verdicts.md says how to read a verdict. docs/reference/detection.md has the formulas.
"""
