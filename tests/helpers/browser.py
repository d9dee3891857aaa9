"""Queries on a report that is open in Chromium."""

import json


def get_browsers(page):
    return page.locator(".browser").all()


def get_view(browser):
    """Return the visible state of an example browser."""
    return browser.evaluate("""root => {
        const find = (selector) => root.querySelector(selector);
        const values = ["system-a", "system-b", "order", "search"].map((name) => [name, find(`.${name}`).value]);
        const names = ["id", "counter", "highlight-label", "overall", "difference", "notices"];
        const getText = (element) => (element?.checkVisibility() ? element.textContent : "");
        return Object.fromEntries([...values, ...names.map((name) => [name, getText(find(`.${name}`))])]);
    }""")


def get_card(browser, label):
    return browser.locator(".system").filter(has=browser.page.locator(f"button bdi:text-is({json.dumps(label)})"))


def check_visibility(locator):
    """Return, for each element of `locator`, whether it is fully inside both the viewport and its pane."""
    return locator.evaluate_all("""all => all.map((each) => {
        const box = each.getBoundingClientRect(), pane = each.closest("ol, .summaries").getBoundingClientRect();
        const inside = box.top >= Math.max(pane.top, 0) - 1 && box.bottom <= Math.min(pane.bottom, innerHeight) + 1;
        return box.height > 0 && inside;
    })""")


def get_highlighted(browser):
    return browser.locator(".highlighted").evaluate_all("all => all.map((item) => item.value - 1)")
