"""A finished study as a plot, tables and a page. matplotlib is slow to import, so it waits."""

from collections.abc import Collection
from pathlib import Path

from vbl_bs.files.paths import write_whole
from vbl_bs.lab.cases import Case
from vbl_bs.lab.drawing.lines import PlotLayout
from vbl_bs.lab.drawing.tables import latex, markdown, wide_tables
from vbl_bs.lab.folder import LATEX, MARKDOWN, SUMMARY, TRIALS
from vbl_bs.lab.results import Results
from vbl_bs.lab.study import Study


def check_drawable(study: Study, cases: list[Case]) -> None:
    """Refuse now what would be refused after the last trial."""
    PlotLayout.of(study.plot, cases)
    if study.plot.math or any(case.look for case in cases):
        from vbl_bs.lab.drawing.plots import check_looks

        check_looks(study, cases)


def write_outputs(results: Results, folder: Path, formats: Collection[str]) -> None:
    from vbl_bs.lab.drawing.plots import write_plot

    math = results.study.plot.math
    results.write_summary(folder / SUMMARY)
    results.write_trials(folder / TRIALS)
    write_whole(folder / MARKDOWN, markdown(wide_tables(results), math))
    write_whole(folder / LATEX, latex(wide_tables(results, True), math, folder.resolve().name))
    write_plot(results, [folder / f"plot.{suffix}" for suffix in {"png", *formats}])
