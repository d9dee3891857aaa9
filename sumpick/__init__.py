"""Summarization by selection: propose several summaries, then pick one."""

from sumpick.errors import UserError
from sumpick.summarizer import Summarizer, summarize
from sumpick.version import __version__

__all__ = ["Summarizer", "UserError", "__version__", "summarize"]
