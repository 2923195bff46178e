"""The entry point, which turns every expected failure into one line."""

import functools
import sys
import warnings
from typing import NoReturn

import click
import gymnasium as gym

from neuroenvs.cli.clone import clone
from neuroenvs.cli.demo import demo
from neuroenvs.cli.evaluate import evaluate, info
from neuroenvs.cli.example import example
from neuroenvs.cli.excite import excite
from neuroenvs.cli.export import export
from neuroenvs.cli.fit import fit
from neuroenvs.cli.inspect import inspect
from neuroenvs.cli.plan import plan
from neuroenvs.cli.play import play


@click.group(
    commands=[demo, play, excite, inspect, fit, evaluate, plan, clone, info, export, example],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="neuroenvs")
def neuroenvs() -> None:
    """Learn twins of physical systems, check them, and plan through them."""


def _fail(message: str, status: int = 1) -> NoReturn:
    click.echo(f"error: {' '.join(message.split())}", err=True)
    sys.exit(status)


def main(arguments: list[str] | None = None) -> None:
    """Run a command."""
    with warnings.catch_warnings():
        once = functools.cache(lambda text: click.echo(f"warning: {text}", err=True))
        warnings.showwarning = lambda message, *_: once(str(message))
        try:
            status = neuroenvs.main(arguments, prog_name="neuroenvs", standalone_mode=False)
        except click.exceptions.NoArgsIsHelpError as error:
            click.echo(error.format_message())
        except click.ClickException as error:
            _fail(error.format_message(), error.exit_code)
        except click.Abort:
            _fail("interrupted", 130)
        except (
            ValueError,
            TypeError,
            OSError,
            RuntimeError,
            ImportError,
            MemoryError,
            gym.error.Error,
        ) as error:
            # `gym.make` appends all of its keywords to a TypeError.
            _fail(str(error).split(" was raised from the environment creator")[0])
        else:
            if status:
                sys.exit(status)
