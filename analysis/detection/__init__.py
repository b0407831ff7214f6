"""Leakage detection: do two groups of traces differ, and in which statistical moment?"""
