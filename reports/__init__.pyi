from .remaking import report as report
