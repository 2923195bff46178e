"""Options that several commands share."""

import json
from pathlib import Path
from typing import Any

import click

FILE = click.Path(dir_okay=False, path_type=Path)


def numbers(_: click.Context, __: click.Parameter, text: str | None) -> list[float] | None:
    """Parse "1,0,-0.5"."""
    try:
        return None if text is None else [float(part) for part in text.strip("[]").split(",")]
    except ValueError:
        raise click.BadParameter(
            f"expected numbers with commas between them, got {text!r}"
        ) from None


def _keywords(_: click.Context, __: click.Parameter, settings: tuple[str, ...]) -> dict[str, Any]:
    keywords = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise click.BadParameter(f"expected KEY=VALUE, got {setting!r}")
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
seed = click.option("--seed", default=0, type=click.IntRange(0), help="The random seed.")
strict = click.option("--strict", is_flag=True, help="Exit with status 4 if the twin is unusable.")
