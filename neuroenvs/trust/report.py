"""The trust report: one page with no outside links, in which names from files stay text."""

import base64
import io
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import jinja2
from matplotlib.figure import Figure

from neuroenvs.arrays import Array
from neuroenvs.files import PathLike, writing
from neuroenvs.render import plots
from neuroenvs.trust import summary
from neuroenvs.twins.twin import Twin


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `evaluate` found. Printing it gives the command's text.

    Attributes:
        twin: The twin that was judged.
        summary: The measurements, as the JSON values that `neuroenvs evaluate --json` prints. It
            always has "verdict", "reasons", "against", "steps", "strict_error", "horizon",
            "holds_steps", "holds_seconds", "holds_within", "coverage" and "outside_training". A
            number that is not finite is None.
        curves: The RMS error after 1, 2, … steps of the twin ("error"), of predicting no change
            ("no_change") and of a linear ARX model ("arx").
        recorded: The measured entries in a typical stretch of the data, with a row for each time.
        predicted: The twin's open-loop prediction of that stretch.
    """

    twin: Twin
    summary: dict[str, Any]
    curves: dict[str, Array]
    recorded: Array
    predicted: Array

    @property
    def verdict(self) -> str:
        """The verdict on this evidence, which is "good", "doubtful" or "unusable"."""
        return self.summary["verdict"]

    @property
    def reasons(self) -> list[str]:
        """What the checks found, the gravest first."""
        return self.summary["reasons"]

    def __repr__(self) -> str:
        return summary.as_text(self.summary)

    def plot(self) -> Figure:
        """Draw `predicted` over `recorded`, and return the Matplotlib figure."""
        names = self.twin.state_names[: self.recorded.shape[1]]
        return plots.twin_over_truth(self.recorded, self.predicted, self.twin.dt, names)

    def html(self, name: str = "twin") -> str:
        """Return the report as one self-contained HTML page, which calls the twin by this name."""
        template = files("neuroenvs.trust").joinpath("report.html").read_text(encoding="utf-8")
        return (
            jinja2.Environment(autoescape=True)
            .from_string(template)
            .render(
                name=name,
                twin=self.twin,
                summary=self.summary,
                description=summary.description(self.twin),
                findings=summary.findings(self.summary),
                horizons=summary.horizon_rows(self.summary),
                growth=_inline(plots.error_against_horizon(self.curves, self.twin.dt)),
                example=_inline(self.plot()),
            )
        )

    def save(self, path: PathLike, name: str = "twin") -> None:
        """Write the page that `html` returns to a file."""
        with writing(path, "report") as temporary:
            temporary.write_text(self.html(name), encoding="utf-8")


def _inline(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return base64.b64encode(buffer.getvalue()).decode()
