"""Options that several commands share."""

import functools
import itertools
import json
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import click

from neuroenvs import files

FILE = click.Path(dir_okay=False, path_type=Path)
LOG = click.Path(path_type=Path)
"""A ROS 2 bag is a folder."""


class Command(click.Command):
    """A command that says so when a repeated option drops its earlier values."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not option.multiple:
                warnings.warn(
                    f"{option.opts[-1]} is given {count} times: the last holds", stacklevel=1
                )
        return super().parse_args(ctx, args)


def ignored(names: Iterable[str], reason: str) -> None:
    """Warn of those of the current command's parameters that were given but do not apply."""
    context, default = click.get_current_context(), click.core.ParameterSource.DEFAULT
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) != default:
            warnings.warn(f"{option.opts[-1]} does not apply {reason}", stacklevel=1)


def check_outputs(outputs: Mapping[str, tuple[Path | None, str]], inputs: Iterable[Any]) -> None:
    """Refuse outputs, each a path and a kind, that are an input, each other, or not writable."""

    def same(a: Path, b: Path) -> bool:
        if a.exists() and b.exists():
            return a.samefile(b) or (b.is_dir() and a.resolve().parent.samefile(b))
        return str(a.resolve()).casefold() == str(b.resolve()).casefold()

    given = {flag: path for flag, (path, _) in outputs.items() if path}
    read = [Path(path) for path in inputs if isinstance(path, str | Path) and Path(path).exists()]
    for (flag, path), source in itertools.product(given.items(), read):
        if same(path, source):
            raise ValueError(f"{flag} would overwrite the input {source}")
    for (flag, path), (other, second) in itertools.combinations(given.items(), 2):
        if same(path, second):
            raise ValueError(f"{flag} and {other} would both write {path}")
    for flag, path in given.items():
        files.check_writable(path, outputs[flag][1])


def numbers(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    """Parse "1,0,-0.5"."""
    try:
        return None if text is None else [float(part) for part in text.strip("[]").split(",")]
    except ValueError:
        raise click.BadParameter(
            f"expected numbers with commas between them, got {text!r}"
        ) from None


def limits(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    """As `numbers`, but a single one stands for all entries."""
    found = numbers(context, option, text)
    return found[0] if found and len(found) == 1 else found


def _keywords(_: click.Context, __: click.Parameter, settings: tuple[str, ...]) -> dict[str, Any]:
    keywords = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise click.BadParameter(f"expected KEY=VALUE, got {setting!r}")
        if name in keywords:
            warnings.warn(f"--set gives {name} more than once: the last holds", stacklevel=1)
        try:
            keywords[name] = json.loads(
                f"[{text}]" if "," in text and text[0] not in '[{"' else text
            )
        except ValueError:
            keywords[name] = text
    return keywords


keywords = click.option(
    "--set",
    "keywords",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_keywords,
    help="A keyword of gym.make, such as preset=nonuniform or mass=1,2. May be repeated.",
)


def together(*options: Any) -> Callable[[Any], Any]:
    """Several options as one decorator."""
    return lambda command: functools.reduce(lambda f, option: option(f), options[::-1], command)


def check_usable(twin: Any, force: bool) -> None:
    """Refuse to make what is run on a machine from an unusable twin."""
    if twin.verdict == "unusable" and not force:
        raise ValueError(
            f"this twin is unusable. {' '.join(twin.reasons[:1])} Record better data with "
            "`neuroenvs excite`, or pass --force"
        )
    twin.warn_if_unusable()


action_limits = together(
    click.option(
        "--max-action",
        callback=limits,
        help="The highest action: one number, or one for each action.  "
        "[default: the env's, or the logs' range]",
    ),
    click.option(
        "--min-action",
        callback=limits,
        help="The lowest action: one number, or one for each.  "
        "[default: minus --max-action, if given]",
    ),
    click.option(
        "--max-rate", callback=limits, help="The most that an action may change in a step, or inf."
    ),
)
state_limits = together(
    click.option(
        "--lower", callback=numbers, help="Hard lower limits on the state, such as -1,-1,-inf,-inf."
    ),
    click.option(
        "--upper", callback=numbers, help="Hard upper limits on the state, such as 1,1,inf,inf."
    ),
)
force = click.option("--force", is_flag=True, help="Go on even if the twin is unusable.")
seed = click.option("--seed", default=0, type=click.IntRange(0), help="The random seed.")
strict = click.option("--strict", is_flag=True, help="Exit with status 4 if the twin is unusable.")
