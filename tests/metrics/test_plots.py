"""Plots for a paper."""

import io

import pandas as pd
from matplotlib.figure import Figure

import fedskew as fs


def test_plots_draw_into_the_callers_axes_or_size(digits):
    fed = fs.partition(digits[1], fs.Dirichlet(1), clients=4).bind(*digits)
    figure = Figure()
    axes = figure.subplots(1, 5)
    for plot, one in zip((fs.plot_bars, fs.plot_heatmap, fs.plot_samples), axes, strict=False):
        assert (plot(fed, ax=one) is figure, one.has_data()) == (True, True)
        assert plot(fed, figsize=(3, 2)).get_size_inches().tolist() == [3, 2]
    fs.plot_compare([fed, fs.partition(digits[1], clients=40)], ax=axes[3:])
    assert axes[3].get_ylim() == axes[4].get_ylim()
    assert not figure.legends
    row = fs.plot_compare([fed] * 5, columns=5).axes
    assert len({panel.get_subplotspec().rowspan for panel in row}) == 1


def test_only_the_callers_title_is_mathematics_and_a_pdf_has_true_type_fonts():
    part = fs.partition(pd.DataFrame({"$a$": [r"$\bad$", "$x$"] * 5}), fs.Natural("$a$"), label="$a$")
    titles = {None: False, r"$\alpha = 1$": True, r"$\bad$": False}
    for title, math in titles.items():
        figure, file = fs.plot_bars(part, title=title), io.BytesIO()
        figure.savefig(file, format="pdf")
        assert figure.axes[0].title.get_parse_math() == math
        assert (b"/Type3" in file.getvalue(), b"/FontFile2" in file.getvalue()) == (False, True)
