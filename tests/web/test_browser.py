"""An operator's jobs, in headless Chromium, against the real worker and Temporal on the simulator."""

import os
import re
import shutil
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from playwright.async_api import async_playwright, expect

from fleetwarden.sim.llm.diligent_script import diligent
from fleetwarden.sim.world.engine import World
from tests.chaos.rig import listening
from tests.harness import fixed, per_hour, play, rent, running
from tests.web.serving import CHROMIUM_FLAGS, MARKUP, TOKEN, dashboard_of, link_to

pytestmark = pytest.mark.slow

BLOCKED = re.compile(r"Content Security Policy(?!.*frame-ancestors)")
PHONE = {"width": 390, "height": 844}

expect.set_options(timeout=20_000)


@pytest.fixture
async def page():
    """Any error of a script, and anything that the page's policy blocks, fails the test."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        reason = "there is no chromium on the PATH"
        (pytest.fail if os.environ.get("FLEETWARDEN_TEST_BROWSER") == "required" else pytest.skip)(reason)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        page = await (await browser.new_context()).new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda line: BLOCKED.search(line.text) and errors.append(line.text))
        yield page
        await browser.close()
    assert not errors


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def confirm(page, name):
    await button(page.get_by_role("dialog"), name).click()
    await expect(page.get_by_role("dialog")).to_be_hidden()


async def fits(page):
    return await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


async def test_watching_a_fleet_and_reading_the_evidence(temporal, tmp_path, page):
    world = World(arrivals=per_hour(300), faults=False)
    config = {"demand": fixed(0, min_instances=3), "safety": {"approve_removals": True}}
    async with running(temporal, tmp_path, world, **config) as fleet, AsyncExitStack() as stack:
        dying, *others = rent(fleet, 3)
        await play(fleet, 2)
        url = await stack.enter_async_context(dashboard_of(fleet))
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))

        await page.goto(url)
        await page.get_by_label("Token").fill(TOKEN)
        await page.keyboard.press("Enter")
        await expect(page.locator("h1")).to_contain_text("3 running")
        await expect(page.locator("#launching")).to_contain_text("Not launching")
        await expect(page.locator(".plot path.line.serving")).to_have_attribute("d", re.compile("^M0"))
        await expect(page.locator(f"#i{dying.id} .load")).to_have_text("97%")

        await page.get_by_role("link", name="$/hr").click()
        await expect(page.locator("[aria-sort=descending]")).to_have_text("$/hr")
        prices = await page.locator("[data-label='$/hr']").all_inner_texts()
        assert prices == sorted(prices, reverse=True) and len(set(prices)) > 1

        # Rounds arrive while a person is typing, and take neither the focus nor the words.
        await page.keyboard.press("/")
        await page.keyboard.type(str(dying.id))
        await expect(page.locator("tbody tr")).to_have_count(1)
        dying.dies_at = world.now
        while not (await fleet.state()).approvals:
            await fleet.round()
        await expect(page.locator(f"#i{dying.id} .state")).to_contain_text("Failed")
        await expect(page.get_by_role("searchbox")).to_be_focused()
        await expect(page.get_by_role("searchbox")).to_have_value(str(dying.id))

        await expect(page.locator("#alerts")).not_to_contain_text("fleetwarden approve")
        await page.locator("#alerts").get_by_role("link", name=str(dying.id)).first.click()
        await page.wait_for_url("**/instance/*")
        citation = (await fleet.state()).instances[dying.id].diagnosis.finding.citations[0]
        await expect(page.locator("#diagnosis mark").first).to_be_visible()
        await expect(page.locator("#all-evidence mark", has_text=citation)).not_to_have_count(0)
        await expect(page.locator("#life")).to_contain_text("Adopted")
        await expect(page.locator("#logs")).to_contain_text("curio has joined the cluster")
        await expect(page.locator("#logs")).to_contain_text("ssh -p")
        link = await page.get_by_role("link", name="In Temporal").get_attribute("href")
        assert link.startswith(f"{temporal.ui_url}/namespaces/default/workflows/diagnose-")

        await button(page, "Approve").click()
        await expect(page.get_by_role("dialog")).to_contain_text(f"destroy instance {dying.id}")
        await confirm(page, "Approve")
        await expect(page.locator("#outcome")).to_contain_text(f"Destroy {dying.id}")
        assert dying.id not in world.nodes and all(node.id in world.nodes for node in others)

        await page.get_by_role("link", name="Fleet", exact=True).click()
        await page.get_by_role("link", name="Gone").click()
        await expect(page.locator("#gone tbody")).to_contain_text(re.compile(f"{dying.id}.*Destroyed", re.S))
        await page.goto(f"{url}/?q=in+hand")
        await expect(page.locator("tbody tr")).to_have_count(len(others))

        await page.get_by_role("link", name="Money").click()
        await expect(page.locator("#by-instance")).to_contain_text(str(dying.id))
        await page.set_viewport_size(PHONE)
        for path in ("/", f"/instance/{dying.id}", "/agent", "/market", "/money"):
            await page.goto(url + path)
            assert await fits(page), path
        assert all(address.startswith(url) for address in fetched)

        await stack.aclose()
        await expect(page.locator("#lost")).to_be_visible()


async def test_steering_from_a_phone(temporal, tmp_path, page):
    config = {"demand": fixed(0, min_instances=2), "limits": {"max_instances": 3}}
    async with running(temporal, tmp_path, **config) as fleet, dashboard_of(fleet) as url:
        world, toast = fleet.simulation.world, page.locator("#outcome .toast")
        kept, restarted = rent(fleet, 2)
        await play(fleet, 1)
        await page.set_viewport_size(PHONE)
        await page.goto(f"{url}/instance/{kept.id}?token={TOKEN}")
        assert TOKEN not in page.url

        await button(page, "Remove").click()
        await expect(page.get_by_role("dialog")).to_be_visible()
        await page.keyboard.press("Escape")
        await expect(page.get_by_role("dialog")).to_be_hidden()
        await button(page, "Remove").click()
        await page.get_by_role("radio", name="Stop").check()
        await fleet.handle.signal("pin", kept.id)  # somebody else, while the dialog is open
        await button(page.get_by_role("dialog"), "Remove").click()
        await expect(page.get_by_role("dialog")).to_contain_text(
            re.compile("Refused.*is pinned.*Unpin allows")
        )
        await expect(page.get_by_role("radio", name="Stop")).to_be_checked()
        await page.keyboard.press("Escape")
        await expect(page.locator("#lead button")).to_have_text(["Unpin", "Ban machine"])

        await page.goto(f"{url}/instance/{restarted.id}")
        await button(page, "Restart").click()
        await page.get_by_label("Do not wait").check()
        await confirm(page, "Restart")
        await expect(toast.locator(".tag.done")).not_to_have_count(0)
        await expect(toast).to_contain_text(f"Restart {restarted.id}")
        assert world.books.reboots == 1

        await button(page, "Pause").click()
        await expect(toast).to_contain_text(re.compile("Done.*Paused"))
        await fleet.handle.signal("resume")  # somebody else
        await expect(button(page, "Pause")).to_be_visible()
        assert await toast.count() == 0
        await button(page, "Pause").click()
        await expect(button(page, "Resume")).to_be_visible()
        assert (await fleet.state()).paused

        await page.get_by_role("link", name="Market").click()
        await page.wait_for_url("**/market")
        await page.get_by_role("searchbox").fill("5090")
        await expect(page).to_have_url(re.compile("q=5090"))
        await expect(page.locator("tbody tr", has_not_text="5090")).to_have_count(0)
        launch = page.get_by_role("button", name="Launch offer")
        await launch.first.click()
        await expect(page.get_by_role("dialog")).to_contain_text("once for its download")
        await page.get_by_label("Pin it").check()
        await confirm(page, "Rent it")
        await expect(toast).to_contain_text("By the operator")
        assert len(world.nodes) == 3
        await expect(page.locator("#no-launch")).to_contain_text("the fleet is at its cap of 3 instances")
        await expect(launch).to_have_count(0)

        await toast.get_by_label("Dismiss").click()
        await page.get_by_role("button", name="Ban machine").first.click()
        await page.get_by_label("Reason").fill(MARKUP)
        await confirm(page, "Ban")
        await page.get_by_role("link", name="Track records").click()
        await expect(page.locator("tbody tr").first).to_contain_text(f"banned {MARKUP}")

        await page.goto(f"{url}/instance/{restarted.id}")
        await button(page, "Remove").click()
        await page.get_by_label("Do not wait").check()
        await confirm(page, "Remove")
        await expect(toast).to_contain_text(re.compile(f"Done.*Destroy {restarted.id}"))
        assert set(world.nodes) >= {kept.id} and restarted.id not in world.nodes

        await page.goto(url)
        await expect(page.locator("#launching")).to_contain_text("the fleet is paused")
        await fleet.handle.signal("pin", args=[1, True])  # refused, which raises an alert
        await page.get_by_role("button", name="Acknowledge notice").first.click()
        await expect(page.locator("#other-alerts")).to_contain_text("1 acknowledged")
        await button(page, "Resume").click()
        await confirm(page, "Resume")
        await expect(button(page, "Pause")).to_be_visible()
        assert not (await fleet.state()).paused


async def test_talking_to_the_agent_and_giving_directives(temporal, tmp_path, page):
    async with (
        running(temporal, tmp_path, script=diligent, demand=fixed(60)) as fleet,
        dashboard_of(fleet) as url,
    ):
        await play(fleet, 1)
        await page.goto(f"{url}/agent?token={TOKEN}")
        title = await page.title()
        await expect(page.locator("#decisions")).to_contain_text(re.compile("Planner.*Launch offer", re.S))

        await page.get_by_role("textbox").first.fill(f"Do not rent anything in CN {MARKUP}")
        await button(page, "Instruct").click()
        await expect(page.locator("#directives")).to_contain_text("Rent not in CN")
        await expect(page.locator(".bubble.mine")).to_contain_text(MARKUP)
        await expect(page.get_by_role("textbox").first).to_be_empty()
        assert (await page.title()).endswith(title)  # after the count of alerts

        await page.get_by_role("textbox").first.fill("What did the last round do?")
        await page.locator("#compose button.primary").click()
        await expect(page.locator(".bubble")).to_have_count(4)
        await expect(page.locator(".bubble.muted, .bubble.bad")).to_have_count(0)
        assert len((await fleet.state()).messages) == 1

        await page.get_by_text("New directive").click()
        await page.get_by_label("Kind").select_option("keep")
        await page.locator("[name=amount]").fill("300")
        await button(page, "Review").click()
        await expect(page.locator("#outcome")).to_contain_text(re.compile("Refused.*max_instances"))
        await expect(page.locator("[name=amount]")).to_have_value("300")
        await page.get_by_label("Daily").check()
        await button(page, "Review").click()
        await expect(page.locator("#outcome")).to_contain_text('Give "until" or "for".')
        await page.get_by_label("Daily").uncheck()
        await page.locator("[name=amount]").fill("2")
        await page.get_by_label("Or for").fill("90m")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("dialog")).to_contain_text("keep at least 2 instances")
        assert len((await fleet.state()).directives) == 1
        await confirm(page, "Give it")
        await expect(page.locator("#directive-d2")).to_contain_text("in force")
        await button(page, "Cancel d2").click()
        await confirm(page, "Cancel the directive")
        await expect(page.locator("#directive-d2")).to_have_count(0)


async def test_a_silent_link_is_shown_and_no_action_over_it_looks_done(temporal, tmp_path, page):
    """To the browser, a frozen server is the same. The page's clock is moved on, to spare the waits."""
    async with (
        running(temporal, tmp_path, script=diligent) as fleet,
        dashboard_of(fleet) as url,
        link_to(url) as link,
    ):
        await play(fleet, 1)
        await page.clock.install()
        await page.goto(f"{link.url}/market?token={TOKEN}")
        lost, sending, dialog = page.locator("#lost"), page.locator("#sending"), page.get_by_role("dialog")
        await page.get_by_role("button", name="Ban machine").first.click()
        await page.get_by_label("Reason").fill("It lied.")
        await expect(lost).to_be_hidden()

        link.stall()
        await button(dialog, "Ban").click()
        await expect(dialog).to_contain_text("has no answer yet")
        await page.clock.fast_forward(21_000)
        await expect(dialog).to_contain_text("is not known to have arrived")
        await expect(lost).to_contain_text(re.compile(r"This page is \d\d s old"))
        await expect(lost).to_be_visible()
        link.restore()
        await confirm(page, "Ban")
        await expect(lost).to_be_hidden()
        assert list((await fleet.state()).ban_reasons.values()) == ["It lied."]

        await page.goto(f"{link.url}/agent")
        await page.get_by_role("textbox").first.fill("Keep two.")
        link.stall()
        await button(page, "Pause").click()
        await page.clock.fast_forward(21_000)
        await expect(sending).to_contain_text("“Pause” is not known to have arrived")
        link.restore()
        await play(fleet, 1)
        await expect(lost).to_be_hidden()
        await expect(sending).to_be_visible()
        assert not (await fleet.state()).paused

        await page.context.clear_cookies()  # as after a restart with a new token
        await button(page, "Instruct").click()
        await expect(sending).to_contain_text("“Instruct” was refused")
        await play(fleet, 1)
        await expect(lost).to_be_visible()
        await expect(page.get_by_role("textbox").first).to_have_value("Keep two.")


async def test_another_site_in_the_same_browser_can_neither_read_nor_steer(temporal, tmp_path, page):
    """It is on another port of the same host, so the browser does send our cookie."""

    async def other_site(_):
        return web.Response(text="<p>Another site", content_type="text/html")

    async with (
        running(temporal, tmp_path) as fleet,
        dashboard_of(fleet) as url,
        listening(web.get("/", other_site)) as other,
    ):
        await play(fleet, 1)
        await page.goto(f"{url}/?token={TOKEN}")
        key = await page.locator("[name=key]").first.input_value()
        await page.goto(other)
        got = await page.evaluate(
            """async ([url, key]) => {
                const options = {method: "POST", mode: "no-cors", credentials: "include"};
                options.body = new URLSearchParams({key});
                await fetch(url + "/steer/pause", options).catch(() => {});
                const read = await fetch(url, {credentials: "include"}).then(() => true, () => false);
                const heard = await new Promise((done) => {
                    const socket = new WebSocket(url.replace("http", "ws") + "/changes");
                    socket.onmessage = () => done(true);
                    socket.onerror = () => done(false);
                });
                const frame = Object.assign(document.createElement("iframe"), {src: url});
                await new Promise((done) => { frame.onload = done; document.body.append(frame); });
                return {read, heard};
            }""",
            [url, key],
        )
        assert got == {"read": False, "heard": False}
        assert await page.frames[1].locator(".top").count() == 0
        assert not (await fleet.state()).paused
