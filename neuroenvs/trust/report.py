"""The trust report: one page with no outside links, in which names from files stay text."""

import base64
import io
from importlib.resources import files

import jinja2
from matplotlib.figure import Figure

from neuroenvs import storage
from neuroenvs.render import plots
from neuroenvs.trust import summary
from neuroenvs.trust.measures import Assessment
from neuroenvs.twins.twin import Twin


def comparison(twin: Twin, assessment: Assessment) -> Figure:
    """The plot of the twin over the truth."""
    return plots.twin_over_truth(
        assessment.recorded,
        assessment.predicted,
        twin.dt,
        twin.state_names[: assessment.recorded.shape[1]],
    )


def _inline(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return base64.b64encode(buffer.getvalue()).decode()


def write_report(path: storage.PathLike, name: str, twin: Twin, assessment: Assessment) -> None:
    """Write the page for a twin whose file is called `name`."""
    template = files("neuroenvs.trust").joinpath("report.html").read_text(encoding="utf-8")
    page = (
        jinja2.Environment(autoescape=True)
        .from_string(template)
        .render(
            name=name,
            summary=assessment.summary,
            description=summary.description(twin),
            findings=summary.findings(assessment.summary),
            horizons=summary.horizon_rows(assessment.summary),
            growth=_inline(
                plots.error_against_horizon(assessment.errors, assessment.baseline, twin.dt)
            ),
            example=_inline(comparison(twin, assessment)),
        )
    )
    with storage.replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8")
