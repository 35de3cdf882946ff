"""The report in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.findings.builders import summarize

pytestmark = pytest.mark.integration

MARKUP = "<b>x</b> &amp; %{y}"
SCRIPT = "</script><script>document.title='x'</script><quotes>"


def build_report():
    """Of 120 reviews in four months, the last 30 criticize the theme `MARKUP` and rate lower."""
    documents, aspects = [], []
    for index in range(120):
        is_late, product = index >= 90, ["Orly", MARKUP][index % 2]
        date = f"2024-{index // 30 + 1:02}-{index % 28 + 1:02}"
        documents.append(
            {"product": product, "date": date, "stars": 5 - 3 * is_late - index % 3 // 2}
        )
        complaint = {"theme": MARKUP, "sentence": f"Leak {index} {SCRIPT}"}
        praise = {"sentence": f"Good lid {index}", "aspect": "lid", "prediction": "positive"}
        if index % 10 == 0:
            praise["prediction"] = "neutral"
        aspects.append(complaint if is_late else praise)
    comparisons = [{"name_a": "Orly", "name_b": MARKUP, "sentence": f"Worse {i}"} for i in range(3)]
    documents.append({"status": "empty_text"})
    return summarize(documents, aspects, comparisons, by=["product"], source=MARKUP).report


@pytest.fixture(scope="module")
def loaded_page(tmp_path_factory):
    if (chromium := shutil.which("chromium") or shutil.which("google-chrome")) is None:
        pytest.skip("Chromium is not installed")
    (path := tmp_path_factory.mktemp("report") / "report.html").write_bytes(build_report().encode())
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(offline=True, viewport={"width": 1280, "height": 800})
        page.events = []
        page.on("request", lambda request: page.events.append(request.url.partition(":")[0]))
        page.on("console", lambda message: page.events.append(message.text))
        page.on("pageerror", lambda error: page.events.append(str(error)))
        page.goto(path.as_uri())
        yield page
        browser.close()


@pytest.fixture
def page(loaded_page):
    yield loaded_page
    loaded_page.evaluate(
        """() => {
            const form = document.forms.filters;
            const isFiltered = [...new FormData(form).values()].join("") !== "0";
            document.querySelector("dialog").close();
            form.reset();
            if (isFiltered) form.dispatchEvent(new Event("input"));
        }"""
    )


def move_to(page, selector):
    """plotly.js draws a layer over its points, so they are reached by their coordinates."""
    point = page.locator(selector).first
    point.evaluate("point => point.closest('section').scrollIntoView()")
    box = point.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.locator(".hovertext").first.wait_for()


def test_page_loads_no_other_resource_and_logs_no_error(page):
    assert page.events == ["file"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("complaints", "30 criticize"),
        ("complaints", "\u22123.0 stars"),
        ("strengths", "81 praise"),
        ("changes", "complaints rose from 0% to 100%"),
        ("rival", f"3 prefer {MARKUP}"),
    ],
)
def test_first_screen_has_the_answer(page, name, expected):
    assert expected in page.locator(f".overview:visible .{name}").inner_text()


def test_user_text_stays_text(page):
    assert page.title() == f"Findings in {MARKUP}"
    assert SCRIPT in page.locator(".overview:visible .complaints blockquote").inner_text()
    assert page.locator("script").count() == 4


@pytest.mark.parametrize("chart", ["drivers", "trends", "grid", "competitors", "ranking"])
def test_chart_labels_stay_text(page, chart):
    assert MARKUP in " ".join(page.locator(f"#{chart} svg text").all_text_contents())


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("#drivers .point", "30 reviews"),
        ("#trends .point >> nth=-1", "2024-04: 30 reviews"),
        ("#grid .heatmap-label", "30 reviews"),
        ("#competitors .point", "preferred to Orly: 3 reviews"),
    ],
)
def test_point_has_a_literal_tooltip_and_opens_its_quotes(page, selector, expected):
    move_to(page, selector)
    assert MARKUP in page.locator(selector.split()[0] + " .hovertext").text_content()
    page.mouse.down()
    page.mouse.up()
    assert page.locator("dialog[open] h2").inner_text().endswith(expected)


def test_count_opens_its_quotes(page):
    page.locator(".overview:visible .strengths .count").click()
    assert page.locator("dialog .status").inner_text() == "81 quotes."
    assert set(page.locator("dialog mark").all_inner_texts()) == {"lid"}


def test_product_filter_switches_the_first_screen(page):
    page.select_option("[name=product]", label="Orly (60)")
    assert "15 criticize" in page.locator(".overview:visible").inner_text()
    assert page.locator("#quotes .status").inner_text() == "53 quotes."


@pytest.mark.parametrize(
    ("name", "label", "expected"),
    [("theme", "lid", "84 quotes."), ("sentiment", "Criticism", "30 quotes.")],
)
def test_filter_selects_quotes(page, name, label, expected):
    page.select_option(f"[name={name}]", label=label)
    assert page.locator("#quotes .status").inner_text() == expected


def test_search_needs_every_word(page):
    page.fill("[name=search]", "119 LEAK")
    assert page.locator("#quotes blockquote").count() == 1


def test_printing_redraws_the_charts_at_the_width_of_the_paper(page):
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    widths = page.locator(".svg-container").evaluate_all("charts => charts.map(c => c.offsetWidth)")
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert max(widths) == 680


def test_page_does_not_overflow_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 800})
    page.locator('#drivers .main-svg[width="336"]').first.wait_for()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_policy_blocks_any_other_script(page):
    page.evaluate(
        "document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))"
    )
    assert page.evaluate("'ran' in window") is False
