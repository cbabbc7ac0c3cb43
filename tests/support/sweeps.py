"""Splitting a sweep of cases between the quick run and the slow one."""

import pytest


def quick_first(values, count=1):
    """For `parametrize` with one name. All but the first `count` values are marked slow."""
    return [pytest.param(value, marks=pytest.mark.slow if index >= count else ()) for index, value in enumerate(values)]
