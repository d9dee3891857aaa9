"""The pytest plugin of `make gpu`: prints the results as one Markdown table, and recovers from CUDA errors."""

import os
import sys

import pytest

_STATUSES = {"passed": "passed", "failed": "FAILED", "skipped": "not run"}
_reports = {}


def pytest_runtest_logreport(report):
    """Keep each test's first failure, or else the report of its call or skip."""
    previous = _reports.get(report.nodeid)
    if (report.when == "call" or not report.passed) and not (previous and previous.failed):
        _reports[report.nodeid] = report


def pytest_collectreport(report):
    if not report.passed:
        _reports[report.nodeid] = report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown():
    """Exit the worker after a sticky CUDA error, which would fail every later test. pytest-xdist starts a new one."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            os._exit(1)


def _describe_result(report):
    """Return the properties that a test recorded, followed by the reason for its failure or skip."""
    parts = [
        f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in getattr(report, "user_properties", ())
    ]
    if report.skipped:
        parts.append(report.longrepr[2])
    elif report.failed:
        crash = getattr(report.longrepr, "reprcrash", None)
        parts.append((crash.message.splitlines()[0] if crash else report.longreprtext.splitlines()[-1])[:300])
    return "; ".join(parts).replace("|", "/")


def pytest_terminal_summary(terminalreporter):
    lines = ["", "| Test | Result | Measurements | Seconds |", "|---|---|---|--:|"]
    for node_id, report in _reports.items():
        name = node_id.partition("::")[2].removeprefix("test_") or node_id
        seconds = getattr(report, "duration", 0)
        lines.append(f"| {name} | {_STATUSES[report.outcome]} | {_describe_result(report)} | {seconds:.0f} |")
    terminalreporter.write_line("\n".join([*lines, ""]))
