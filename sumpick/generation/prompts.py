"""Prompt templates for decoder-only models and servers."""

from sumpick.errors import UserError

PLACEHOLDER = "{document}"
DEFAULT_PROMPT = (
    f"Document:\n{PLACEHOLDER}\n\n"
    "Summarize the document above in two or three sentences, in its own language. Reply with the summary only."
)


def split_prompt(template: str) -> tuple[str, str]:
    """Return the text of `template` before and after its one `{document}`. All other braces are literal text."""
    if (count := template.count(PLACEHOLDER)) != 1:
        raise UserError(f"`prompt` must contain {PLACEHOLDER} exactly once, got {count} occurrences in {template!r}.")
    prefix, _, suffix = template.partition(PLACEHOLDER)
    return prefix, suffix


def render_prompt(template: str, document: str) -> str:
    return document.join(split_prompt(template))
