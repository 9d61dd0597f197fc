"""Plots of a split."""

import io
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import fedskew as fs

PLOTS = [fs.plot_bars, fs.plot_heatmap, lambda part: fs.plot_compare({"$a": part, "b$ $^": part})]


def drawn(figure):
    assert isinstance(figure, Figure)
    figure.savefig(io.BytesIO(), format="png")
    return [text.get_text() for text in figure.findobj(Text)]


@pytest.mark.parametrize("plot", PLOTS)
@pytest.mark.parametrize(("clients", "classes"), [(1, 1), (10, 10), (40, 20), (1000, 100)])
def test_plots_stay_legible(plot, clients, classes):
    figure = plot(fs.partition(np.arange(50_000) % classes, fs.Dirichlet(0.1), clients=clients))
    assert len(drawn(figure)) < 300
    boxes = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert not any(a.overlaps(b) for a, b in pairwise(boxes))
    assert figure.axes[0].get_position().width > 0.25


@pytest.mark.parametrize("plot", PLOTS)
def test_labels_are_not_read_as_mathematics(plot):
    labels = ["$5 to $10", r"$\bad{$", "_hidden"]
    part = fs.partition(labels * 20, fs.Natural(["$x^$", "b"] * 30))
    assert {*labels, "$x^$"} <= set(drawn(plot(part)))


def test_bars_and_heatmap_show_the_counts():
    part = fs.partition(np.arange(300) % 3, fs.Dirichlet(1), clients=4)
    assert np.array_equal(fs.plot_heatmap(part).axes[0].images[0].get_array(), part.counts.T)
    middles = np.cumsum(part.counts, axis=1) - part.counts / 2
    for c, shape in enumerate(fs.plot_bars(part).axes[0].collections):
        assert all(
            shape.get_paths()[0].contains_point((k, middles[k, c])) for k in range(4) if part.counts[k, c]
        )


def test_samples_show_the_shifted_images_and_labels(digits):
    x, y = digits
    fed = fs.partition(y, clients=1, shifts=[fs.Rotate([90]), fs.SwapLabels([(3, 8)], 1)]).bind(x, y)
    axes = fs.plot_samples(fed, rows=4, labels=[3]).axes[0]
    assert [text.get_text() for text in axes.texts] == ["8"] * 4
    np.testing.assert_allclose(axes.images[0].get_array(), np.rot90(x[3]) / 240)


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
