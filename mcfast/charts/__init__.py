"""Strategy charts for `Casino`."""

from mcfast.charts.chart import Chart

__all__ = ["Chart"]
