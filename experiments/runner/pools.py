"""The `generate` step, which writes a corpus of candidate pools from the generator that another step trained."""

import itertools
import logging
from pathlib import Path

from sumpick import configs
from sumpick.configs.arguments import flatten_settings
from sumpick.datamodules.corpora import SPLIT_NAMES, Split
from sumpick.datamodules.leaks import build_used_splits
from sumpick.datamodules.partition import read_unseen_records
from sumpick.errors import UserError
from sumpick.experiments.runner.plan import Step
from sumpick.generation.settings import GenerationSettings
from sumpick.records.generated import generate_file
from sumpick.storage.cache import get_cache_directory
from sumpick.storage.fingerprint import Fingerprint, hash_model

logger = logging.getLogger(__name__)

GENERATOR_KEY = "data.generation.generator"


def compute_pools_fingerprint(step: Step) -> Fingerprint:
    """Return the generation options and the generator's hash. The generator's step covers the documents."""
    return Fingerprint(step.spec["options"], {GENERATOR_KEY: hash_model(step.settings[GENERATOR_KEY])})


def get_pool_paths(step: Step) -> dict[Split, Path]:
    """Return the file of each split in the corpus that `step` writes."""
    return {split: Path(step.settings["data.corpus"]) / f"{split}.jsonl" for split in SPLIT_NAMES}


def generate_pools(step: Step) -> None:
    """Write the validation and test splits, and the training documents that the generator was not trained on."""
    assert step.source is not None
    # The saved config has the values that training used. Only the corpus may have moved since then.
    saved = flatten_settings(configs.read_config(step.source.run.config))
    saved["data.corpus"] = step.source.settings["data.corpus"]
    splits = build_used_splits(saved, get_cache_directory(saved["data.cache_dir"]))
    unseen = read_unseen_records(splits, saved.get("data.train_fraction", 1))
    if (first_record := next(unseen, None)) is None:
        raise UserError(
            f"{step.source.run.path} was trained on every training document of {splits.corpus.name}, or on a "
            f"near-duplicate of it. Add documents, or lower data.train_fraction of the step {step.source.name}."
        )
    settings = GenerationSettings(step.settings[GENERATOR_KEY], **step.spec["options"])
    metadata, model_hash = step.run.read_metadata(), hash_model(settings.generator)
    if metadata.get("generator", model_hash) != model_hash:
        step.run.archive_paths([step.run.step_manifest, Path(step.settings["data.corpus"])])
    step.run.write_metadata(metadata | {"generator": model_hash})
    for split, path in get_pool_paths(step).items():
        logger.info("Generating %s", path)
        path.parent.mkdir(exist_ok=True)
        records = itertools.chain([first_record], unseen) if split == "train" else splits.read_split(split)
        generate_file(records, path, settings, origin=split != "train")
