import shutil

import pytest

import paritylab
from paritylab.report.html import to_html
from paritylab.report.wording import printable

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium")
    assert path, "These tests need Chromium: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report. The test fails on any error, dialog or request."""
    page, trouble = browser.new_page(offline=True), []
    file = tmp_path / "report.html"
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda sent: sent.url == file.as_uri() or trouble.append(sent.url))

    def visit(source):
        file.write_text(source, "utf-8")
        page.goto(file.as_uri())
        return page

    yield visit
    page.close()
    assert trouble == []


def shown(page):
    return page.locator("#layers tbody tr:visible td:first-child").all_inner_texts()


def test_the_table_filters_and_the_chart_leads_to_a_row(visit, two_faults):
    page = visit(to_html(two_faults))
    page.select_option("#status", "fault")
    assert shown(page) == ["conv", "norm"]
    page.fill("#search", "NORM")
    assert shown(page) == ["norm"]
    assert page.inner_text("#count") == f"1 of {len(two_faults.layers)} rows"
    page.locator("rect.layer").last.click()
    assert len(shown(page)) == len(two_faults.layers)
    assert page.inner_text("tr.chosen td") == "head"
    page.uncheck("#legend .error input")
    assert page.is_hidden(".series.error")
    assert page.is_visible(".series.own_error")


def test_each_fault_has_its_three_heat_maps(visit, two_faults):
    page = visit(to_html(two_faults))
    assert page.evaluate("[...document.images].filter((image) => image.naturalWidth).length") == 6
    assert page.locator(".channels svg").count() == 2


def test_the_page_follows_the_system_theme_and_the_button(visit, matching):
    page = visit(to_html(matching))
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    page.reload()
    assert page.evaluate(background) != light
    page.click("#theme")
    assert page.evaluate(background) == light


def test_names_are_text(visit, hostile):
    name, report = hostile
    assert printable(name) in shown(visit(to_html(report)))


def test_the_controls_work_in_a_notebooks_frame(visit, two_faults):
    frame = visit(two_faults._repr_html_()).frame_locator("iframe")
    frame.locator("#search").fill("head")
    assert shown(frame) == ["head"]


def test_the_page_of_resnet152_is_small(visit):
    faults = ["padding@layer2.0.conv2", "norm-eps@layer4.0.bn1=1e-3"]
    report = paritylab.diff(
        "torch", "numpy", model="resnet152", inject=faults, shape=(1, 3, 64, 64)
    )
    source = to_html(report)
    assert len(source.encode()) < 2_000_000
    assert len(shown(visit(source))) == len(report.layers) > 500
