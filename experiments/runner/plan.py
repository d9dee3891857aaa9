"""Building the step graph from an experiment file and the command-line overrides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sumpick import configs
from sumpick.configs.arguments import Arguments, get_flag_settings, merge_arguments, resolve_settings
from sumpick.datamodules.corpora import FOLD_COUNT
from sumpick.datamodules.leaks import build_used_splits
from sumpick.errors import UserError
from sumpick.experiments.runner.experiment_file import list_experiments, read_catalog, read_experiment
from sumpick.experiments.runner.pool_settings import make_pool_arguments
from sumpick.metrics.function import DEFAULT_METRIC, FIELD_PREFIX, resolve_metric
from sumpick.storage.cache import get_cache_directory
from sumpick.storage.run_directory import Run, read_inherited_data_settings
from sumpick.storage.run_fingerprint import import_class

_RECIPE_KEYS = {"recipe", "like", "with_encoder", "generate", "untrained"}

# The replacement for a baseline that a run does not have.
_FALLBACK_BASELINES = {"origin": "first", "first": "random"}

_MIN_DOCUMENTS_TO_SPLIT = 1000  # gives a test split of 100 documents


@dataclass(frozen=True)
class Overrides:
    """Command-line overrides of an experiment file.

    `arguments` apply to every recipe and `step_arguments` to one step. `weights` maps a step name to a trained run that
    is tested instead of training the step. `directory_suffix` ends the name of the default output directory.
    """

    corpus: str | None = None
    encoder: str | None = None
    limit: int | None = None
    full: bool = False
    arguments: Arguments = field(default_factory=dict)
    step_arguments: Mapping[str, Arguments] = field(default_factory=dict)
    weights: Mapping[str, str] = field(default_factory=dict)
    directory_suffix: str = ""

    @property
    def is_scaled_down(self) -> bool:
        """Whether the `small` overlay is applied to packaged recipes."""
        return not self.full and any(value is not None for value in (self.corpus, self.encoder, self.limit))


@dataclass(frozen=True)
class Step:
    """One system of an experiment and its run directory.

    `kind` is `fit`, `test` (a recipe without training), `method`, `control` (a baseline or oracle) or `generate`.
    `arguments` configure the recipe, the data of a method, or the readers of generated pools. `source` is the upstream
    step, and `fallback` is the step to use if `source` does not have the requested baseline.
    A step with `folds` concatenates their test results. A `seeded` step is run once per seed.
    """

    name: str
    run: Run
    kind: str
    arguments: Arguments = field(default_factory=dict)
    spec: Mapping[str, Any] = field(default_factory=dict)
    source: "Step | None" = None
    transfer: bool = False
    fallback: "Step | None" = None
    folds: tuple["Step", ...] = ()
    seeded: bool = False
    ignores_metric: bool = False
    """Whether the step trains for ROUGE, because its module cannot learn from the experiment's `--data.metric`."""

    @property
    def requires_references(self) -> bool:
        """Whether the step needs references although `--data.metric` may not."""
        return self.ignores_metric or any(step.requires_references for step in self.dependencies)

    @property
    def dependencies(self) -> list["Step"]:
        return [self.source, *self.folds] if self.source else list(self.folds)

    @property
    def settings(self) -> dict[str, Any]:
        return resolve_settings(self.arguments)

    @property
    def has_recipe(self) -> bool:
        return self.kind in ("fit", "test")

    @property
    def is_small(self) -> bool:
        return self.has_recipe and "small" in self.arguments["config"]


@dataclass(frozen=True)
class Section:
    """One table: its settings from the experiment file, and the label and step of each row, baseline first.

    `other_seeds` contains the same section for each additional seed.
    """

    settings: Mapping[str, Any]
    rows: Sequence[tuple[str, Step]]
    other_seeds: Sequence["Section"] = ()
    omitted: Sequence[str] = ()
    """The labels of the rows that `--data.metric` cannot score, or that need references which the corpus lacks."""


@dataclass(frozen=True)
class Plan:
    name: str
    title: str
    out: Path
    overrides: Overrides
    sections: Sequence[Section]
    steps: Sequence[Step]
    decides: bool = False
    seeds: Sequence[int] = ()


def make_plan(name: str, overrides: Overrides, out: Path | None = None, seeds: Sequence[int] = ()) -> Plan:
    path = list_experiments().get(name, Path(name))
    if not path.is_file():
        raise UserError(f"Unknown experiment {name!r}. Expected a YAML file or one of {', '.join(list_experiments())}.")
    experiment = read_experiment(path)
    _validate_seeds(seeds, overrides)
    # Experiments with equal overrides share a default directory, so that they reuse finished steps.
    prefix = path.stem if any("corpus" in section for section in experiment["sections"]) else "papers"
    out = out or Path("runs") / f"{prefix}{overrides.directory_suffix}"
    planner, by_seed = _Planner(experiment, path.parent, overrides, out), []
    for seed in seeds or (None,):  # None selects the seed of each recipe
        planner.seed = seed
        by_seed.append([planner.plan_section(settings) for settings in experiment["sections"]])
    sections = [replace(first, other_seeds=others) for first, *others in zip(*by_seed, strict=True)]
    # Steps of other experiments are accepted, so that the same command line works for every experiment.
    recipe_steps = [step for step, spec in planner.catalog.items() if _RECIPE_KEYS & set(spec)]
    if unknown := {*overrides.step_arguments, *overrides.weights}.difference(recipe_steps):
        raise UserError(f"Unknown recipe step {', '.join(sorted(unknown))}. Expected one of {', '.join(recipe_steps)}.")
    title, steps = experiment.get("title", path.stem), list(planner.steps.values())
    return Plan(path.stem, title, out, overrides, sections, steps, planner.decides, seeds)


def _validate_seeds(seeds: Sequence[int], overrides: Overrides) -> None:
    if len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**32 for seed in seeds):
        raise UserError(f"--seeds must be distinct integers from 0 to {2**32 - 1}, got {list(seeds)}.")
    if seeds and "seed_everything" in merge_arguments(overrides.arguments, *overrides.step_arguments.values()):
        raise UserError("--seeds and --seed_everything are mutually exclusive. Remove one of them.")


def _supports_metric(arguments: Arguments) -> bool:
    """Return whether the module of a recipe can learn from `--data.metric`. This imports Lightning."""
    path = str(resolve_settings(arguments).get("model.class_path", "SelectionModule"))
    return import_class(path if "." in path else f"sumpick.lightning_modules.{path}").supports_metric


class _Planner:
    def __init__(self, experiment: Mapping[str, Any], directory: Path, overrides: Overrides, out: Path) -> None:
        self.catalog = experiment["steps"]
        self.requests_small = bool(experiment.get("small"))
        self.directory, self.overrides, self.out = directory, overrides, out
        self.decides, self.cross_validates = bool(experiment.get("decide")), False
        # All steps must use the same test documents, so new steps inherit the split settings of existing ones.
        self.inherited = read_inherited_data_settings(out)
        self.steps: dict[Path, Step] = {}
        self.seed: int | None = None
        self.metric = resolve_settings(overrides.arguments).get("data.metric") or DEFAULT_METRIC

    def plan_section(self, settings: Mapping[str, Any]) -> Section:
        corpus = self.overrides.corpus or str(settings.get("corpus", settings["recipes"]))
        if self.overrides.corpus and Path(corpus).exists():
            subdirectory = Path(corpus) / settings["recipes"]
            corpus = str((subdirectory if subdirectory.is_dir() else Path(corpus)).resolve())
        rows: dict[Path, tuple[str, Step]] = {}
        labels, omitted, has_references = dict(settings["rows"]), [], True
        if self.decides or "rows_with_candidates" in settings:
            data = resolve_settings(merge_arguments(self.get_data_settings(corpus), self.overrides.arguments))
            source = build_used_splits(data, get_cache_directory(None)).corpus
            records = list(source.read_prediction_records(_MIN_DOCUMENTS_TO_SPLIT))
            # Runs created by an earlier release retain their original split.
            small = source.has_no_splits and len(records) < _MIN_DOCUMENTS_TO_SPLIT and not self.inherited
            self.cross_validates = self.decides and small and "data.fold" not in data
            if self.decides and not resolve_metric(self.metric).requires_references:
                has_references = all(record.has_reference for record in records)
            if self.metric.startswith(FIELD_PREFIX) and "rows_with_candidates" in settings:
                omitted, labels = list(labels.values()), dict(settings["rows_with_candidates"])
            elif all(record.candidates is not None for record in records):
                labels |= settings.get("rows_with_candidates", {})
        for name, label in labels.items():
            if self.overrides.encoder or set(self.catalog.get(name, {})) != {"with_encoder"}:
                previous_steps, step = dict(self.steps), self.plan_step(name, settings, corpus)
                if step.requires_references and not has_references:
                    self.steps = previous_steps
                    omitted.append(label)
                else:
                    rows.setdefault(step.run.path, (str(label), step))
        return Section(settings, list(rows.values()), omitted=[str(label).partition("{")[0] for label in omitted])

    def get_run(self, name: str, section: Mapping[str, Any], seeded: bool, fold: int = 0) -> Run:
        directory = self.out / f"seed-{self.seed}" if seeded else self.out
        run_name = name if "corpus" in section else f"{name}_{section['recipes']}"
        return Run(directory / "folds" / f"{run_name}-{fold}" if fold else directory / run_name)

    def get_data_settings(self, corpus: str, *step_arguments: Arguments) -> dict[str, Any]:
        """Return the data settings of a step. User configs and flags override the section's corpus."""
        explicit = resolve_settings(merge_arguments(self.overrides.arguments, *step_arguments), packaged=False)
        data = {key: value for key, value in {"data.corpus": corpus, **self.inherited}.items() if key not in explicit}
        if self.overrides.corpus:
            data["data.corpus"] = corpus
        if self.overrides.limit is not None:
            data["data.limit"] = self.overrides.limit
        return data

    def plan_step(self, name: str, section: Mapping[str, Any], corpus: str, fold: int = 0) -> Step:
        if name not in self.catalog:
            raise UserError(f"Unknown step {name!r}. Define it under `steps`, or use one of {', '.join(self.catalog)}.")
        spec, overrides = self.catalog[name], self.overrides
        if overrides.encoder:
            spec = spec.get("with_encoder", spec)
        # A copy that differs only in its encoder is redundant if that is replaced. `small` replaces no user's encoder.
        if set(spec) == {"like", "encoder"} and (
            overrides.encoder or (spec == read_catalog().get(name) and self.uses_small_overlay(spec, is_packaged=True))
        ):
            return self.plan_step(spec["like"], section, corpus, fold)
        base = self.catalog.get(spec.get("like"), {})
        spec = (base.get("with_encoder", base) if overrides.encoder else base) | spec
        step_arguments = overrides.step_arguments.get(name, {})
        if trained_name := spec.get("untrained"):
            spec = self.catalog[trained_name] | {"train": False}
            step_arguments = merge_arguments(overrides.step_arguments.get(trained_name, {}), step_arguments)
        source_name = spec.get("of") or spec.get("pruner") or spec.get("pools") or spec.get("generate")
        source = self.plan_step(source_name, section, corpus, fold) if source_name else None
        trains = "recipe" in spec and spec.get("train", True) and name not in overrides.weights
        seeded = self.seed is not None and (trains or (source is not None and source.seeded))
        run = self.get_run(name, section, seeded, fold)
        settings = self.get_data_settings(corpus, step_arguments)
        if "markup" in section:
            settings["data.fields.markup"] = section["markup"]
        if self.cross_validates:
            settings["data.fold"] = fold
        pool_arguments = source.arguments if source and "pools" in spec else {}
        if "control" in spec:
            step = self.plan_baseline_step(name, spec, section, source)
        elif source and "generate" in spec:
            step = self.plan_generate_step(name, run, spec, source)
        elif "recipe" not in spec:
            spec = spec if "method" in spec else spec | {"method": spec["metric"]}
            data = {key: value for key, value in pool_arguments.items() if not key.startswith("data.generation.")}
            arguments = merge_arguments(settings, overrides.arguments, data)
            step = Step(name, run, "method", arguments, spec, source, seeded=seeded)
        else:
            recipe = self.resolve_recipe(spec["recipe"], section)
            is_small = self.uses_small_overlay(spec, is_packaged=not Path(recipe).is_file())
            settings["config"] = [recipe, "small"] if is_small else [recipe]
            settings |= {"model.encoder": overrides.encoder or spec.get("encoder"), **spec.get("flags", {})}
            if settings["model.encoder"] is None or spec.get("encoder") is False:
                del settings["model.encoder"]
            if source and "pruner" in spec:
                settings["data.pruner"] = str(source.run.model.resolve())
            if weights := overrides.weights.get(name):
                settings["ckpt_path"] = str(Run(weights).best_checkpoint.resolve())
            if seeded:
                settings["seed_everything"] = self.seed
            ignores_metric = self.metric != DEFAULT_METRIC and not _supports_metric(settings)
            default_metric = {"data.metric": DEFAULT_METRIC} if ignores_metric else {}
            arguments = merge_arguments(settings, overrides.arguments, default_metric, step_arguments, pool_arguments)
            step = Step(name, run, "fit" if trains else "test", arguments, spec, source, bool(weights), seeded=seeded)
            step = replace(step, ignores_metric=ignores_metric)
        if self.cross_validates and not fold and step.kind != "control":
            folds = tuple(self.plan_step(name, section, corpus, n) for n in range(1, FOLD_COUNT + 1))
            step = replace(step, folds=folds)
        return self.steps.setdefault(run.path, step)

    def plan_generate_step(self, name: str, run: Run, spec: Mapping[str, Any], source: Step) -> Step:
        fraction = source.settings.get("data.train_fraction", 1)
        if self.cross_validates or source.kind != "fit" or fraction == 1:
            raise UserError(
                f"The step {name} requires that {source.name} trains a generator with data.train_fraction < 1 (got "
                f"{fraction}), without --weights or cross-validation, so that it has not seen the scorer's documents."
            )
        options = dict(spec.get("options", {})) | get_flag_settings(self.overrides.step_arguments.get(name, {}))
        arguments = make_pool_arguments(run, source.run, str(source.settings["data.corpus"]), options)
        return Step(name, run, "generate", arguments, {**spec, "options": options}, source, seeded=source.seeded)

    def uses_small_overlay(self, spec: Mapping[str, Any], is_packaged: bool) -> bool:
        """Return whether the `small` overlay is applied to the recipe step `spec`.

        Command-line options never apply this overlay to a user-defined recipe.
        """
        default = self.requests_small or (is_packaged and self.overrides.is_scaled_down)
        return not self.overrides.full and spec.get("small", default)

    def resolve_recipe(self, name: str, section: Mapping[str, Any]) -> str:
        """Resolve `name` to a file in the experiment's or the working directory, or else to a packaged recipe."""
        for file in (self.directory / name, Path(name).expanduser()):
            if file.is_file():
                return str(file)
        if name.endswith((".yaml", ".yml")):
            raise UserError(f"Recipe {self.directory / name} not found. Its path is relative to the experiment file.")
        return name if name in configs.list_packaged_configs() else f"{name}_{section['recipes']}"

    def plan_baseline_step(
        self, name: str, spec: Mapping[str, Any], section: Mapping[str, Any], source: Step | None
    ) -> Step:
        fallback = None
        if fallback_baseline := _FALLBACK_BASELINES.get(spec["control"]):
            fallback_name = fallback_baseline if name == spec["control"] else f"{name}-{fallback_baseline}"
            fallback = self.plan_baseline_step(fallback_name, {**spec, "control": fallback_baseline}, section, source)
        seeded = source is not None and source.seeded
        run = self.get_run(name, section, seeded)
        return Step(name, run, "control", spec=spec, source=source, fallback=fallback, seeded=seeded)
