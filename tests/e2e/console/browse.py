"""Walks through the console in Chromium. Arguments: its URL, its token, and a deal name that holds markup."""

import shutil
import sys

from playwright.sync_api import expect, sync_playwright

url, token, markup = sys.argv[1:]
expect.set_options(timeout=120_000)

with sync_playwright() as playwright:
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[only_loopback])
    page = browser.new_page()
    page.set_default_timeout(120_000)
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    main = page.locator("main")

    page.goto(url)
    page.get_by_label("SPOKE_CONSOLE_TOKEN").fill("not the right token")
    page.keyboard.press("Enter")
    expect(main).to_contain_text("not accepted")
    page.get_by_label("SPOKE_CONSOLE_TOKEN").fill(token)
    page.keyboard.press("Enter")

    expect(page.locator("#stages .live")).to_have_count(3)
    expect(page.locator("[data-node=deals]")).to_contain_text("40 rows")
    for node in ["by_stage", "target:local", "sync:scores"]:
        expect(page.locator(f'[data-node="{node}"]')).to_be_visible()
    expect(page.locator(".lines .feed")).to_have_count(3)
    expect(page.locator(".chart")).to_have_count(2)
    expect(page.locator(".bars")).to_contain_text("poll")

    page.locator("[data-node=deals]").click()
    expect(page.locator("ins", has_text="bold")).to_have_text(markup)
    expect(main).to_contain_text("dealstage")
    assert main.locator("img, b").count() == 0

    page.get_by_role("link", name="Rejects", exact=True).click()
    expect(page.get_by_role("cell", name=markup, exact=True)).to_be_visible()
    assert main.locator("img, b").count() == 0

    page.get_by_role("link", name="Syncs", exact=True).click()
    expect(main).to_contain_text("1 set aside")
    expect(page.get_by_role("columnheader", name="Received")).to_be_visible()

    page.set_viewport_size({"width": 360, "height": 740})
    for route, text in [("", "Flow"), ("streams", "by_stage"), ("streams/deals", "Latest"), ("rejects", "Reason")]:
        page.goto(f"{url}#/{route}")
        expect(main).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, route

    assert not errors, errors
    assert all(request.startswith(url) for request in requests), requests
    assert page.title() != "ran"
    print("seen")
