"""fedskew split."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from fedskew.cli import source as options
from fedskew.cli.source import SourceFlags, flag, over_columns
from fedskew.cli.spec import parse_clients, parse_keep, parse_recipe, parse_sizes, parse_strata, parse_value
from fedskew.cli.summary import say
from fedskew.core.arrays import Rows
from fedskew.core.errors import LOG, FedSkewError, warn
from fedskew.core.files import check_not_input, check_target
from fedskew.data.arguments import with_label
from fedskew.splitting.binding import Binding
from fedskew.splitting.folds import check_folds
from fedskew.splitting.matching import as_split
from fedskew.splitting.partition import load, partition
from fedskew.splitting.recipe import ARGUMENTS, Recipe
from fedskew.splitting.schemes.base import Scheme
from fedskew.splitting.schemes.strata import Subclasses
from fedskew.splitting.shifts.base import Shift
from fedskew.splitting.shifts.drawing import telling_rounds
from fedskew.splitting.state import State
from fedskew.splitting.subsets import check_stages
from fedskew.splitting.views import state_of


def _count_or_share(text: str) -> float:
    """As in Python, 1 is a count and 1.0 a share."""
    try:
        return int(text) if text.strip().isdecimal() and int(text) else float(text)
    except ValueError:
        raise FedSkewError(
            f"--test and --val take a share such as 0.2 or a count, not {text[:40]!r}."
        ) from None


# How to read the flags that Typer does not read for us.
_PARSERS: dict[str, Callable[[Any], Any]] = {
    "scheme": lambda text: parse_value(text, Scheme, "--scheme"),
    "sizes": parse_sizes,
    "over": parse_strata,
    "within": lambda text: parse_value(text, Subclasses, "--within"),
    "shifts": lambda texts: [parse_value(text, Shift, "--shift") for text in texts],
    "keep": parse_keep,
    "public": lambda number: int(number) if number.is_integer() else number,
    "test": _count_or_share,
    "val": _count_or_share,
    "unseen": parse_clients,
}


def _recipe_arguments(typed: Mapping[str, Any]) -> dict[str, Any]:
    """Each field of a recipe whose flag was given."""
    given = {name: typed[name] for name in ARGUMENTS if typed[name] is not None}
    return {name: _PARSERS[name](item) if name in _PARSERS else item for name, item in given.items()}


def _spec(text: str) -> Any:
    return flag("SPEC", text)


def split(
    source: Annotated[str, typer.Argument(help="The data; see below.", show_default=False)],
    output: Annotated[
        Path,
        typer.Option(
            "-o", "--output", metavar="FILE", help="split.npz, or split.json for plain {client: rows}."
        ),
    ],
    scheme: Annotated[str | None, _spec("How labels are spread over clients. By default iid.")] = None,
    clients: Annotated[int | None, typer.Option(metavar="N", help="The number of clients.")] = None,
    sizes: Annotated[str | None, _spec("How many rows each client gets.")] = None,
    min_size: Annotated[
        int | None, typer.Option(metavar="N", help="The fewest rows of a client. By default 1.")
    ] = None,
    iid_share: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Deal this share of each client IID.")
    ] = None,
    over: Annotated[str | None, _spec("Spread these strata in place of the labels.")] = None,
    within: Annotated[str | None, _spec("Give clients different subclasses of each label.")] = None,
    shift: Annotated[
        list[str] | None, _spec("Change the clients' rows when they are read. Repeat it.")
    ] = None,
    test: Annotated[
        str | None, typer.Option(metavar="SHARE|N", help="Hold out so many rows of each client.")
    ] = None,
    val: Annotated[str | None, flag("SHARE|N", "Keep so many rows of each client to validate on.")] = None,
    min_train: Annotated[int | None, flag("N", "The fewest training rows of a client.")] = None,
    order: Annotated[str | None, flag("COL", "Hold out each client's latest rows by this column.")] = None,
    parts: Annotated[str | None, flag("COL", "The column that says train, val or test.")] = None,
    subject: Annotated[
        str | None, flag("COL", "Keep each patient's rows in one client and one part.")
    ] = None,
    keep: Annotated[str | None, _spec("The rows to use.")] = None,
    public: Annotated[float | None, flag("N|SHARE", "Set these rows aside for the server.")] = None,
    unseen: Annotated[str | None, flag("SHARE|CLIENTS", "The clients that are kept out of training.")] = None,
    stages: Annotated[
        int | None, flag("N", "Also cut each client into stages, with a file for each.")
    ] = None,
    stage_scheme: Annotated[str | None, _spec("How the stages are cut. By default iid.")] = None,
    folds: Annotated[
        int | None, flag("K", "Also cut each client into folds, with a file that tests on each.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Decides every draw. By default 0.")] = None,
    legacy: Annotated[
        bool | None, typer.Option("--legacy", help="Give the rows of release 0.2 where they were corrected.")
    ] = None,
    recipe: Annotated[
        Path | None, flag("NAME|FILE", "Start from a paper's protocol, a recipe's JSON or a saved split.")
    ] = None,
    force: options.Force = False,
    *,
    flags: SourceFlags,
) -> None:
    """Split a dataset over clients, and save which rows each has.

    \b
    Examples:
      fedskew split mnist --scheme shards:per_client=2 --clients 100 -o split.npz
      fedskew split mnist --recipe fedcorr -o split.npz
      fedskew split data.csv --label y --scheme dirichlet:alpha=0.5 --clients 20 \\
          --sizes lognormal:sigma=1 --min-size 10 --test 0.2 -o split.npz
      fedskew split digits --clients 8 --shift rotate:angles=0,90 -o split.npz

    \b
    A SPEC is name:key=value,key=value. Quote it if it has brackets.
      --scheme  iid   shards:per_client=2   label-groups:groups=odd-even
                dirichlet:alpha=0.5,variant=per-client   dirichlet:hellinger=0.5
                dirichlet:alpha=1,variant=per-client,sampled=true
                classes-per-client:k=2   'weights:matrix=[[3,1],[1,3]]'
                natural:by=COL,min_rows=10   sorted:by=COL,strictness=0.8
                nested:by=COL,each=5,scheme=dirichlet:alpha=0.3   nested:each=3,6,1,...
                mimic:real=FILE   (a split, a table of counts or a saved diagnosis)
      --sizes   equal   lognormal:sigma=1   dirichlet-sizes:alpha=0.5
                power-law:exponent=1   100,200,700   0.1,0.2,0.7
      --over    COL   COL,COL   bins:by=COL,n=5   clusters:n=10   rarest-label
      --within  subclasses:by=COL,alpha=0.1   subclasses:by=clusters:n=4
      --shift   rotate:angles=0,90   noise:sigma=ramp:25   blur:sigma=ramp:2   color
                rescale:gain=0.2   swap-labels:pairs=3,8,share=0.5
                permute-labels:groups=2   offset:amount=0,5
                label-noise:rate=0.3,clients=0,3,on=train
                label-noise:rate=uniform:low=0.5,high=1,clients=0.4
                'label-noise:rate=[0.4],to={9:1,2:0}'
                hide-labels:share=0.9   drop-columns:columns=COL,clients=0.5
                drift:start=10,end=20,shift=rotate:angles=0,90
                'drift:schedule=[0,1,0,1],shift=rotate:angles=[90]'
      --keep    long-tail:ratio=100   COL   0,5,7
      --recipe  fedcorr   fedcorr:rho=0.4   (`fedskew recipes` lists them)
      --unseen  0.2   3,7   sketch
    """
    typed = {**locals(), "shifts": shift or None, "label": flags.label, "x": None}
    if output.suffix.lower() not in (".npz", ".json"):
        raise FedSkewError(f"The output's name must end in .npz or .json, unlike {output}.")
    if stage_scheme is not None and stages is None:
        raise FedSkewError("--stage-scheme needs the number of --stages.")
    if folds is not None and output.suffix.lower() == ".json":
        raise FedSkewError("A .json split holds only rows, and would lose the folds. Use .npz.")
    count = 0 if stages is None else check_stages("--stages", stages)
    counts = {"stage": count, "fold": 0 if folds is None else check_folds("--folds", folds)}
    files = [file for word, n in counts.items() for file in itertools.islice(_numbered(output, word), n)]
    stale = {
        file: word
        for word, n in counts.items()
        for file in itertools.takewhile(lambda file: file.exists(), _numbered(output, word, n))
    }
    for file in (output, *files, *stale):
        check_target(file, force)
    chosen = replace(_read_recipe(recipe), **_recipe_arguments(typed))
    data = flags.open(source)
    for file in (output, *files, *stale):
        check_not_input(file, [recipe, *data.origin.stamps])
    data = with_label(data, None if data.known.label else chosen.label)
    chosen = replace(chosen, label=flags.label or data.known.label)
    if over is not None:
        chosen = replace(chosen, over=over_columns(chosen.over, data))
    if flags.features or flags.ignore:
        chosen = replace(chosen, x=None)
    part = partition(data, chosen)
    state = state_of(part)
    if state.target.kind == "none":
        LOG.info("The rows were split without labels. --label names a label column.")
    if state.shifter.changes_x or state.shifter.hides_columns:
        # A shift that does not fit the features should fail now, and not at the export.
        binding, rows = Binding(state, as_split(state, data)), _a_row_for_each_shift(state)
        for number in telling_rounds(state):
            binding.at(number).x(rows)
    cut = parse_value(stage_scheme or "iid", Scheme, "--stage-scheme")
    staged = part.stages(count, cut, data=data) if count else ()
    for each, file in zip(
        (part, *staged, *(part.folds(folds) if folds else ())), (output, *files), strict=True
    ):
        each.save(file, overwrite=force)
        low, high = each.sizes.min(), each.sizes.max()
        say(f"Wrote {file}: {state_of(each).headline()}. Sizes run from {low:,} to {high:,}.")
    for file, word in stale.items():
        file.unlink()
        say(f"Removed {file}, a {word} of the split that was replaced.")
    for note in part.notes:
        say(f"Note: {note}")


def _numbered(output: Path, word: str, first: int = 0) -> Iterator[Path]:
    return (output.with_stem(f"{output.stem}-{word}{number}") for number in itertools.count(first))


def _a_row_for_each_shift(state: State) -> Rows:
    scopes = state.shifter.scopes
    among = [scope.chosen(state.truth.get(scope.name, {}), state.clients) for scope in scopes]
    return np.unique(np.concatenate([state.rows[np.argmax(state.sizes * each)][:1] for each in among]))


def _read_recipe(path: Path | None) -> Recipe:
    if path is None:
        return Recipe()
    if not path.is_file() and re.fullmatch(r"[\w -]+(:[^/\\]*)?", str(path)):
        return parse_recipe(str(path))
    if path.suffix.lower() != ".npz":
        return Recipe.from_json(path.read_bytes())
    if (state := state_of(load(path))).recipe is None:
        raise FedSkewError(f"{path} was made elsewhere, and has no recipe.")
    if state.provenance.derived or state.provenance.fold:
        warn(f"{path} is a part, a stage or a fold of another split, whose recipe this is.")
    return state.recipe
