"""The prior explorer, used in Chromium by mouse and by keyboard."""

import re

import numpy as np
import pytest

from docs.hooks import explorer

SCALES = [0.06, 0.3, 2.0]
H = np.column_stack([np.ones(len(explorer.X)), explorer.X])


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("explorer") / "explorer.html"
    path.write_text(explorer.standalone(explorer.widget(SCALES)), encoding="utf-8")
    return path


@pytest.fixture(params=[1100, 340], ids=["desk", "phone"])
def page(request, browser, file):
    page = browser.new_page(viewport={"width": request.param, "height": 740}, offline=True)
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(file.as_uri())
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= request.param
    assert "NaN" not in page.inner_html("#explorer")
    assert requests == [file.as_uri()] and not errors
    page.close()


def row(page, name):
    return page.locator(f"#explorer-table tr:has-text('{name}') td").all_inner_texts()


def test_the_keyboard_moves_the_scale_and_changes_the_prior(page):
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    for key, scale in (("Home", 0.06), ("ArrowRight", 0.3), ("End", 2.0), ("Home", 0.06)):
        page.keyboard.press(key)
        lam = explorer.SIGMA**2 / scale**2
        ridge = np.linalg.solve(H.T @ H + lam * np.eye(2), H.T @ explorer.Y)
        assert row(page, "mode") == row(page, "mean") == [f"{one:.3f}" for one in ridge]
        assert page.get_by_label("Scale").get_attribute("aria-valuetext") == f"{scale:g}"
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("ArrowRight")
    assert row(page, "mode")[0] == "exactly 0" and float(row(page, "mean")[0]) > 0


def test_the_mouse_redraws_every_panel(page):
    def pictures():
        return [one.inner_html() for one in page.locator(".panels > div > svg").all()]

    first = pictures()
    page.get_by_text("Elastic net").click()
    second = pictures()
    page.locator("#explorer-fit").scroll_into_view_if_needed()  # The slider must follow.
    box = page.get_by_label("Scale").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, middle := box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"], middle)
    page.mouse.up()
    assert page.inner_text("#explorer-value") == "2"
    assert [len(set(each)) for each in zip(first, second, pictures(), strict=True)] == [3] * 4


def test_the_marks_stand_where_the_table_says_on_the_labelled_axes(page):
    page.get_by_text("Laplace (lasso)").click()
    plane = page.locator("#explorer-plane")
    for k, (axis, labels) in enumerate((("x", ":not([text-anchor])"), ("y", "[text-anchor]"))):
        ticks = [
            (float(one.get_attribute(axis)) - 4 * k, float(text.replace("−", "-")))
            for one in plane.locator(f"text{labels}").all()
            if re.search(r"\d", text := one.text_content())
        ]
        to_value = np.polynomial.Polynomial.fit(*np.transpose(ticks), 1)
        for name in ("mode", "mean"):
            place = float(plane.locator(f"[href='#explorer-{name}']").get_attribute(axis))
            assert to_value(place) == pytest.approx(float(row(page, name)[k]), abs=0.002)
