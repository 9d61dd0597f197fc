"""The HTML report, in a real browser."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import fedskew as fs
from fedskew.diagnosis.figures import forest_plot

from support import results


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("FEDSKEW_BROWSER") or next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if path is None:
        pytest.skip("needs Chromium on PATH, or its path in FEDSKEW_BROWSER")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


def test_the_report_in_a_browser(browser, clinics, tmp_path):
    attack = "<img src=x onerror=\"document.title='run'\">"
    clinics = clinics.replace({"site": {"south": attack}}).rename(columns={"chol": "<i>$chol$"})
    clinics["grade"] = np.where(clinics.grade > 0, "<b>", "</table>")
    result = fs.diagnose(clinics, "grade", "site", ignore="id")
    fs.save_report(result, tmp_path / "report.html", title="<script>alert(1)</script>")
    page, requests = browser.new_page(viewport={"width": 400, "height": 800}), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.locator("b, i, script, img[onerror]").count() == 0
    assert page.locator("h1").inner_text() == result.headline
    assert page.locator("#verdict").inner_text().startswith("Found: ")
    assert page.locator("h3").all_inner_texts() == ["What differs", "How much it matters", "What to do"]
    assert page.locator("h2").all_inner_texts() == [
        "Each client's adjusted odds ratio",
        "Ways to train",
        "What stands out",
        "Clients",
        "The four questions",
    ]
    assert page.locator("#questions .status").all_inner_texts() == [
        answer.status.replace("same", "not detected") for answer in result.tests.values()
    ]
    assert attack in page.locator("#clients").inner_text()
    assert "<b>" in page.locator("#clients").inner_text()
    assert page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth > 0)") == [True] * 4
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    page.set_content(result._repr_html_())
    assert page.locator("b, i, img").count() == 0
    assert "<i>$chol$" in page.inner_text("body")


def test_the_table_of_many_clients_sorts_without_a_script(browser, tmp_path):
    rng = np.random.default_rng(0)
    client = rng.permutation(np.repeat(np.arange(120), 10 + rng.permutation(120) // 4))
    x = rng.normal(size=(len(client), 2))
    result = fs.diagnose(x, (x[:, 0] > 0) ^ (client % 3 == 0), client)
    fs.save_report(result, tmp_path / "report.html")
    page = browser.new_context(java_script_enabled=False).new_page()
    page.goto((tmp_path / "report.html").as_uri())
    assert page.locator("#groups li").count() == len(result.groups) == 2
    for direction, falling in {"rising": False, "falling": True}.items():
        page.locator(f"label:has([aria-label='Sort by Rows, {direction}'])").click()
        cells = page.locator("#clients td:nth-child(2)").all()
        shown = [int(cell.inner_text()) for cell in sorted(cells, key=lambda cell: cell.bounding_box()["y"])]
        assert shown == sorted(np.bincount(client), reverse=falling)


@pytest.mark.parametrize(("label", "scale", "null"), [("time", np.exp, 1), ("number", np.array, 0)])
def test_the_forest_plot_has_each_bias_and_a_line_at_no_difference(label, scale, null):
    biases = [[-0.5, -0.9, -0.1], [0.2, -0.1, 0.5], [0.1, -900, np.inf]]
    axes = forest_plot(results.result(biases=biases).by_client, label).axes[0]
    assert axes.get_xscale() == {"time": "log", "number": "linear"}[label]
    assert [tick.get_text() for tick in axes.get_yticklabels()] == ["south", "west", "north"]
    assert axes.lines[0].get_xdata()[0] == null
    bars, points, left, right = axes.collections
    assert np.allclose(points.get_offsets()[:, 0], scale([0.2, 0.1, -0.5]))
    assert np.allclose(bars.get_segments()[2][:, 0], scale([-0.9, -0.1]))
    # The endless interval is cut and gets arrows, so the others stay readable.
    assert left.get_offsets()[:, 1].tolist() == right.get_offsets()[:, 1].tolist() == [1]
    assert axes.get_xlim()[1] < scale(3)


def test_the_forest_plot_of_a_thousand_clients_fits_a_page():
    figure = forest_plot(results.result(range(1000)).by_client, "classes")
    assert len(figure.axes[0].collections[1].get_offsets()) == 1000
    assert figure.get_figheight() < 8
