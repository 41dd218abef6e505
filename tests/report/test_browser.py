import shutil
from dataclasses import replace
from itertools import pairwise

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
    return page.locator("#layers tbody tr:visible td:first-child a").all_inner_texts()


def test_the_table_filters_and_the_chart_leads_to_a_row(visit, two_faults):
    page = visit(to_html(two_faults))
    page.select_option("#status", "fault")
    assert shown(page) == ["conv", "norm"]
    page.fill("#search", "NORM")
    assert shown(page) == ["norm"]
    assert page.inner_text("#count") == f"1 of {len(two_faults.layers)} rows"
    page.locator("rect.layer").last.click()
    assert len(shown(page)) == len(two_faults.layers)
    assert page.inner_text("tr.chosen td a") == "head"
    page.uncheck("#legend .error input")
    assert page.is_hidden(".series.error")
    assert page.is_visible(".series.own_error")


@pytest.fixture(scope="module")
def deep(two_faults):
    """Twelve decoding steps of twelve blocks with long names, and a fault in the last step."""
    ok, faulty = (
        next(row for row in two_faults.layers if row.status == status) for status in ("ok", "fault")
    )
    names = [f"model.transformer.blocks.{n}.attention.output_projection" for n in range(12)]
    rows = [
        replace(ok, layer=name, layer_b=f"{name}_of_the_port", phase=f"step {step}")
        for step in range(1, 13)
        for name in names
    ]
    place = {"layer": names[5], "layer_b": names[5], "phase": "step 12"}
    rows[-7] = replace(faulty, **place)
    return replace(two_faults, layers=tuple(rows), faults=(replace(two_faults.faults[1], **place),))


def test_the_filter_takes_phases_whole_numbers_globs_and_causes(visit, two_faults, deep):
    page = visit(to_html(deep))
    for query, count in [("step 1", 12), ("blocks.1", 12), ("*blocks.1?.*", 24), ("norm-eps", 1)]:
        page.fill("#search", query)
        assert len(shown(page)) == count, query
    page = visit(to_html(two_faults))
    page.fill("#search", "forward")
    assert len(shown(page)) == len(two_faults.layers)


def test_the_table_is_still_filtered_after_back(visit, two_faults):
    page = visit(to_html(two_faults))
    page.fill("#search", "norm")
    page.goto("about:blank")
    page.go_back()
    page.locator("#count", has_text="1 of").wait_for(timeout=5000)
    assert (page.input_value("#search"), shown(page)) == ("norm", ["norm"])


@pytest.mark.parametrize(("width", "media"), [(400, "screen"), (1920, "screen"), (700, "print")])
def test_the_figures_can_be_read_at_any_width(visit, deep, width, media):
    page = visit(to_html(deep))
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)

    def boxes(selector):
        return [each.bounding_box() for each in page.locator(f"{selector}:visible").all()]

    assert page.evaluate("document.documentElement.scrollWidth") <= width
    cells = boxes("tr.fault td")
    assert len(cells) >= 5 and max(box["x"] + box["width"] for box in cells) <= width
    assert min(box["height"] for box in boxes("#depth text")) >= 12
    for labels in (boxes("#phases span"), boxes("#depth text[class]")):
        assert len(labels) > 1
        assert all(a["x"] + a["width"] <= b["x"] + 1 for a, b in pairwise(labels))
    if media == "print":
        (frame,), (table,) = boxes(".scroll:has(#layers)"), boxes("#layers")
        assert frame["height"] >= table["height"]


def test_a_figure_does_not_break_across_lines(visit, two_faults):
    fault = replace(two_faults.faults[0], explanation="It is 1.25e-5 or so. " * 40)
    page = visit(to_html(replace(two_faults, faults=(fault,))))
    page.set_viewport_size({"width": 333, "height": 800})
    pieces = page.eval_on_selector_all(".whole", "all => all.map((x) => x.getClientRects().length)")
    assert len(pieces) >= 40 and set(pieces) == {1}


def test_rings_cards_and_rows_lead_to_each_other(visit, deep):
    page = visit(to_html(deep))
    page.set_viewport_size({"width": 400, "height": 800})
    for x in (3, 7, 11):  # the ring is wider than its layer's column
        page.click("circle.fault", position={"x": x, "y": 7})
        assert (
            page.locator("tr.fault.chosen").count() == page.locator("#fault-1:focus").count() == 1
        )
    page.fill("#search", "nothing")
    page.click("#fault-1 a:text('the table')")
    page.click("tr.fault:focus a:text('FAULT 1')")
    page.click("#fault-1:focus a:text('the chart')")
    assert "FAULT 1" in page.inner_text("#readout")


def test_the_keyboard_reaches_every_point_of_the_chart(visit, two_faults):
    page = visit(to_html(two_faults))
    page.focus("#legend .budget input")
    page.keyboard.press("Tab")
    for row in two_faults.layers:
        page.keyboard.press("ArrowRight")
        assert page.inner_text("#readout").startswith(f"{row.layer}: ")
    page.keyboard.press("Enter")
    assert page.inner_text("tr:focus td a") == two_faults.layers[-1].layer


def test_each_fault_has_its_three_heat_maps(visit, two_faults):
    page = visit(to_html(two_faults))
    assert page.evaluate("[...document.images].filter((image) => image.naturalWidth).length") == 6
    assert page.locator(".channels svg").count() == 2
    assert page.locator(".maps .bar").count() == 4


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


def test_a_real_kernel_shows_the_report_with_working_controls(visit):
    import nbclient
    import nbformat

    code = """
import numpy as np, paritylab
def model(factor):
    return lambda x: paritylab.mark("head", paritylab.mark("scaled", x * factor) + 1)
paritylab.diff(model(2), model(3), np.arange(64.0).reshape(8, 8))
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    (output,) = nbclient.execute(notebook, timeout=120).cells[0].outputs
    assert output.data["text/plain"].startswith("<Report diverged: 1 fault")
    frame = visit(output.data["text/html"]).frame_locator("iframe")
    frame.locator("#search").fill("head")
    assert shown(frame) == ["head"]
    frame.locator("circle.fault").click()
    assert frame.locator("#fault-1:focus").count() == 1


def test_a_fix_is_copied_even_in_a_notebooks_frame(visit, two_faults):
    page = visit(f"<input>{two_faults._repr_html_()}")
    page.frame_locator("iframe").locator("#fault-2 .copy").click()
    page.press("input", "Control+V")
    assert page.input_value("input") == two_faults.faults[1].fix


def test_the_page_of_resnet152_is_small(visit):
    faults = ["padding@layer2.0.conv2", "norm-eps@layer4.0.bn1=1e-3"]
    report = paritylab.diff(
        "torch", "numpy", model="resnet152", inject=faults, shape=(1, 3, 64, 64)
    )
    source = to_html(report)
    assert len(source.encode()) < 2_000_000
    assert len(shown(visit(source))) == len(report.layers) > 500
