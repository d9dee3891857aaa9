"""A training step does no avoidable work, and available memory never changes the weights."""

import pytest
import torch

from sumpick.lightning_modules import base
from sumpick.models.encoder import Encoder

from tests.helpers.support import has_same_weights, load_checkpoint, make_recipe_arguments


@pytest.mark.slow
def test_batch_is_encoded_once_if_it_fits_in_memory(cli, dropout_bert, corpus, tmp_path, monkeypatch):
    passes, forward = [], Encoder.forward

    def record_pass(encoder, sequences):
        if encoder.training:
            passes.append(torch.is_grad_enabled())
        return forward(encoder, sequences)

    def count_repeated_passes(name, available_memory, *flags):
        passes.clear()
        monkeypatch.setattr(base, "get_available_memory", lambda _: available_memory)
        flags = ["--data.train_limit=8", "--data.batch_size=4", "--data.validation_limit=1", *flags]
        cli("fit", *make_recipe_arguments("csss", dropout_bert, corpus, tmp_path / name, *flags))
        return passes.count(False)

    monkeypatch.setattr(Encoder, "forward", record_pass)
    monkeypatch.setattr(Encoder, "pack_size", 200)
    assert count_repeated_passes("ample", 2**34) == 0
    assert (
        0
        < count_repeated_passes("scarce", 2**22)
        < count_repeated_passes("limit", 2**34, "--model.tokens_in_memory=200")
    )
    assert all(has_same_weights(tmp_path / "ample", tmp_path / name) for name in ("scarce", "limit"))


def test_optimizer_is_fused_with_gradient_clipping(cli, tiny_bert, corpus, tmp_path):
    flags = ["--data.limit=2", "--trainer.gradient_clip_val=1"]
    cli("fit", *make_recipe_arguments("csss", tiny_bert, corpus, tmp_path / "run", *flags))
    assert load_checkpoint(tmp_path / "run")["optimizer_states"][0]["param_groups"][0]["fused"]
