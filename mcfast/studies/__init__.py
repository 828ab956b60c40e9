"""Convergence studies: many runs of several methods, measured against the truth."""

from mcfast.studies.conduct import study
from mcfast.studies.design import grid
from mcfast.studies.result import Study

__all__ = ["Study", "grid", "study"]
