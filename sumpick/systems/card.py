"""Upload of a system and its model card to the Hugging Face hub."""

import json
import tempfile
from pathlib import Path

import yaml

from sumpick.errors import UserError
from sumpick.selection.system import System
from sumpick.storage import hub
from sumpick.storage.ownership import write_model_card
from sumpick.systems import registry
from sumpick.systems.serialization import read_model_metadata, save_system


def push_system(system: System, repository_id: str, private: bool, about: str) -> str:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = save_system(system, Path(temporary_directory) / "model")
        stored = read_model_metadata(directory)
        for key, value in (stored["settings"] | (stored["proposer"] or {}).get("settings", {})).items():
            if isinstance(value, str) and Path(value).is_absolute():
                raise UserError(
                    f"The model's `{key}` is the local path {value}. Upload that model first, and set its hub ID in "
                    "sumpick.json."
                )
        write_model_card(directory, repository_id, _render_card(stored, repository_id, about))
        return hub.upload_directory(directory, repository_id, private)


def _render_card(stored: dict, repository_id: str, about: str) -> str:
    metadata = {"library_name": "sumpick", "pipeline_tag": "summarization", "tags": ["sumpick", stored["system"]]}
    if stored["language"]:
        metadata["language"] = stored["language"]
    modules = {component["defined_in"] for component in (stored, stored["proposer"]) if component}
    external = sorted(module for module in modules if not module.startswith("sumpick."))
    paragraphs = [
        f"---\n{yaml.safe_dump(metadata)}---",
        f"# {repository_id}",
        f"A summarizer that selects one of several candidates: {registry.get_title(stored['system'])}, "
        f"saved by sumpick {stored['sumpick']}.",
        about,
        f"It requires {' and '.join(external)}, which this repository does not contain." if external else "",
        f'```python\nfrom sumpick import Summarizer\n\nprint(Summarizer.load("{repository_id}")(text).summary)\n```',
        "## Settings",
        f"```json\n{json.dumps({key: stored[key] for key in ('settings', 'proposer')}, indent=2)}\n```",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"
