"""The report in real Chromium."""

import os
import shutil
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

import gpucycle
from gpucycle.report import write_report


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not program or not find_spec("playwright"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Playwright, and chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a result's report. It must log nothing and fetch nothing."""

    @contextmanager
    def open_page(result, width=1200, **options):
        path = tmp_path / "report.html"
        write_report(result, path)
        events = []
        with browser.new_page(viewport={"width": width, "height": 800}, **options) as page:
            for event in ("console", "pageerror", "dialog"):
                page.on(event, lambda happened: events.append(str(happened)))
            page.on("request", lambda request: events.append(request.url))
            page.goto(path.as_uri())
            yield page
        assert [event for event in events if not event.startswith("data:")] == [path.as_uri()]

    return open_page


def column(page, number):
    return (
        page.locator(".listing")
        .first.locator(f"tbody tr:not([hidden]) > :nth-child({number})")
        .all_text_contents()
    )


def click(page, heading):
    page.locator("thead button", has_text=heading).first.click()


def test_sorting_by_name_and_by_number(visit, result):
    table = result.groups.query("groupby == 'tissue'")

    def order(by, ascending):
        return table.sort_values(by, ascending=ascending, kind="stable")["tissue"].tolist()

    with visit(result) as page:
        assert column(page, 1) == order("proliferative_index", False)
        for heading, by, ascending in [
            ("Index", "proliferative_index", True),
            ("tissue", "tissue", True),
            ("tissue", "tissue", False),
            ("Cycling", "cycling_fraction", False),
        ]:
            click(page, heading)
            assert column(page, 1) == order(by, ascending)
        assert page.evaluate("document.querySelector('img').naturalWidth") == 400


def test_missing_values_sort_last_both_ways(visit, atlas):
    adata = atlas.copy()
    adata.X.data[: adata.X.indptr[10]] = 0
    adata.obs["kind"] = ["empty"] * 10 + ["many"] * 2_000 + ["some"] * 990
    with visit(gpucycle.annotate(adata, groupby="kind")) as page:
        for expected in (["many", "some", "empty"], ["some", "many", "empty"]):
            click(page, "Index")
            assert column(page, 1) == expected
        click(page, "Cells")
        assert column(page, 2) == ["2,000", "990", "10"]


def test_thousands_of_groups_can_be_sorted_and_filtered(visit, atlas):
    with visit(gpucycle.annotate(atlas, groupby="clone", batch="clone")) as page:
        assert page.evaluate("document.body.scrollHeight") < 4_000
        click(page, "clone")
        assert column(page, 1) == [f"clone{i}" for i in range(2_500)]
        page.locator("input").fill("CLONE249")
        assert column(page, 1) == ["clone249", *(f"clone{i}" for i in range(2_490, 2_500))]


@pytest.mark.parametrize("width", [360, 1400])
def test_labels_stay_text_and_the_page_fits_the_window(visit, atlas, awkward, width):
    adata, key = atlas.copy(), awkward[0]
    adata.obs[key] = adata.obs["odd"]
    result = gpucycle.annotate({awkward[2]: adata}, groupby=[key, [key, "cell_type"]], batch=key)
    with visit(result, width) as page:
        assert page.evaluate("window.ran") is None
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 1)
        assert awkward[0] in page.locator("h1").inner_text()
        assert awkward[2] in page.title()
        for selector in (".name", ".panels h3", ".listing tbody th", "details tbody th"):
            assert set(awkward[:5]) <= set(page.locator(selector).all_text_contents())
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_page_can_be_read_without_scripts(visit, result):
    with visit(result, java_script_enabled=False) as page:
        assert column(page, 1)[0] == "thymus"
