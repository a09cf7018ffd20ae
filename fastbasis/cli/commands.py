"""`fit`, `predict`, `grid` and `show`."""

from __future__ import annotations

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from fastbasis import fitting
from fastbasis.bases.evaluation import Reader
from fastbasis.checks import require
from fastbasis.cli.arguments import CSV_OPTIONS
from fastbasis.cli.basis_text import parse_basis
from fastbasis.cli.writing import write_columns, write_table
from fastbasis.model import Model
from fastbasis.model.grouped import GroupedModel
from fastbasis.model.predicting.grid import Grid
from fastbasis.progress import Reporter
from fastbasis.sources import CSV, Source, open_source
from fastbasis.sources.paths import expand
from fastbasis.sources.source import OneChunk
from fastbasis.storage.archive import replacing


def fit(options: Namespace) -> None:
    basis, files = parse_basis(options.basis), _files(options)
    _refuse_overwriting(options.output, [*options.target, *_paths(options)])
    with ExitStack() as stack:
        # Claimed first, so that a long fit does not end at a folder that cannot be written.
        output = options.output and stack.enter_context(replacing(options.output))
        model = fitting.fit(
            basis,
            files,
            options.target if len(options.target) > 1 else options.target[0],
            alpha=options.alpha,
            penalty=options.penalty,
            intercept=options.intercept,
            family=options.family,
            offset=options.offset,
            cov_type=options.cov_type,
            clusters=options.clusters,
            ar1=options.ar1,
            solver=options.solver,
            by=options.by,
            sample_weight=options.weights,
            missing=options.missing,
            threads=options.threads,
        )
        if output:
            model.save(output)
    print(model.summary())


def predict(options: Namespace) -> None:
    model, files = _load_model(options.model), _files(options)
    _refuse_overwriting(options.output, [options.model, *_paths(options)])
    if isinstance(model, GroupedModel):
        by, first = model._labels_from(options.by), next(iter(model.values()))
    elif options.by is None:
        by, first = None, model
    else:
        raise ValueError(f"{options.model!r} holds one model for all rows. Leave out --by.")
    source, suffixes = _open_inputs(first, files, options, by), _suffixes(first)
    kinds = ["prediction"] + ["std"] * options.std + ["low", "high"] * bool(options.interval)
    names = [kind + suffix for kind in kinds for suffix in suffixes]
    write_table(options.output, names, _predictions(model, source, options))


def _open_inputs(
    model: Model, files: CSV | list[Path], options: Namespace, by: str | None
) -> Source:
    """A file without names may still hold the targets, where they stood in the fit."""
    keep, targets = model.basis.named_columns, model.target_names or ()
    roles = {"offset": model._offset(options.offset), "groups": by, "groups_title": "by"}
    source = open_source(files, None, options.weights, targets=False, keep=keep, **roles)
    fitted = model.basis.resolved_schema
    are_positions = targets and not source.schema.names and all(map(str.isdigit, targets))
    if are_positions and len(source.schema) == len(fitted) + len(targets):
        return open_source(files, targets, options.weights, **roles)
    return source


def _predictions(
    model: Model | GroupedModel, source: Source, options: Namespace
) -> Iterator[np.ndarray]:
    with Reporter(None, source.n_rows) as reporter:
        advance = reporter.next_pass()
        for chunk in Reader(model.basis.terms, model.basis.resolved_schema).chunks(source):
            rows, threads = OneChunk(source, chunk), options.threads
            values = model.predict(rows, return_std=options.std, threads=threads)
            columns = [*values] if options.std else [values]
            if options.interval:
                level, kind = options.interval, options.kind
                columns += model.interval(rows, level=level, kind=kind, threads=threads)
            yield np.column_stack(columns)
            advance(chunk.n_rows)


def grid(options: Namespace) -> None:
    model = _load_model(options.model)
    if isinstance(model, GroupedModel):
        raise ValueError("A grid is of one model. In Python, fb.load(path)[label].grid() gives it.")
    _refuse_overwriting(options.output, [options.model])
    shape = options.shape if len(options.shape) > 1 else options.shape[0]
    nodes = Grid(model, shape, dict(_held_value(model, text) for text in options.at))
    if options.output and Path(options.output).suffix.lower() == ".nc":
        with replacing(options.output) as output:
            nodes.dataset(options.threads).to_netcdf(output)
        return
    coordinates, suffixes = nodes.coordinates, _suffixes(model)
    names = [*coordinates, *(kind + suffix for kind in ("mean", "std") for suffix in suffixes)]
    blocks = (
        [*map(np.take, coordinates.values(), indices), *np.column_stack([mean, std]).T]
        for indices, mean, std in nodes.blocks(options.threads)
    )
    write_columns(options.output, names, blocks)


def _held_value(model: Model, text: str) -> tuple[int, object]:
    """A label stays text, which matches the number that it spells."""
    (name, equals, value), schema = text.partition("="), model.basis.resolved_schema
    names = [schema.name(column) for column in range(len(schema))]
    if not equals or name not in names:
        raise ValueError(f"--at takes COLUMN=VALUE, for one of {names}, not {text!r}.")
    if schema.kinds[column := names.index(name)] == "time":
        return column, np.datetime64(value)
    return column, float(value) if column in model.input_ranges else value


def _suffixes(model: Model) -> list[str]:
    """The fixed word comes first, so that a spreadsheet takes no target's name for a formula."""
    if not np.ndim(model.intercept):
        return [""]
    return [f"_{name}" for name in model.target_names or range(len(model.intercept))]


def show(options: Namespace) -> None:
    if options.plot is None:
        saved = _load(options.model)
        print(saved.summary() if isinstance(saved, Model | GroupedModel) else saved)
        return
    model = _load_model(options.model)
    _refuse_overwriting(options.plot, [options.model])
    require("matplotlib", "plot").use("agg")
    with replacing(options.plot) as output:
        figure = np.ravel(model.plot())[0].figure
        figure.savefig(output, format=output.suffix[1:] if Path(options.plot).suffix else "png")
    print(model.summary())


def _load(path: str) -> object:
    try:
        return fitting.load(path)
    except ValueError:
        if Path(path).suffix.lower() in (".csv", ".tsv", ".parquet", ".npy"):
            raise ValueError(
                f"{path!r} is data, not a model. Name first the file that fit --output saved."
            ) from None
        raise


def _load_model(path: str) -> Model | GroupedModel:
    model = _load(path)
    if not isinstance(model, Model | GroupedModel):
        raise ValueError(f"{path!r} holds statistics, not a model. Save their .solve() in Python.")
    return model


def _files(options: Namespace) -> CSV | list[Path]:
    given = {name: value for name in CSV_OPTIONS if (value := getattr(options, name)) is not None}
    return CSV(options.data, **given) if given else list(map(Path, options.data))


def _paths(options: Namespace) -> list[Path]:
    return [file.path for file in expand(CSV(options.data))]


def _refuse_overwriting(output: str | None, inputs: Sequence[str | Path]) -> None:
    if output and os.path.isfile(output := os.path.expanduser(output)):
        for path in inputs:
            if os.path.isfile(path) and os.path.samefile(path, output):
                raise ValueError(f"{output!r} is also an input. Write to another file.")
