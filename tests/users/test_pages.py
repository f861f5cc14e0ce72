"""The pages, in headless Chromium."""

import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from sysid_client import Client

from app.pages import report
from app.pages.charts import Chart
from core.reports.verdict import verdict
from tests.service.harness import Caller, Service, body
from tests.service.intermediaries import Nginx
from tests.users.heater import CSV, ENDLESS, HEATER, OE, ROOT, TEMP, job

KEY = "a-key-for-the-pages"
NAME = '<img src=x onerror="document.title=1"></svg></script>{{7*7}}'
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    """A tab where a request to another host, or a script that fails or is blocked, is a fault."""
    faults = []
    with browser.new_context() as context:
        tab = context.new_page()
        here = ("http://127.0.0.1:", "file:", "data:", "blob:")
        tab.on("request", lambda sent: sent.url.startswith(here) or faults.append(sent.url))
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on(
            "console",
            lambda said: re.search("Security|attribute", said.text) and faults.append(said.text),
        )
        yield tab
    assert not faults


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keyed")
    with (
        Service(folder, KEY, api_keys=f"ann:{KEY}", workers=1) as own,
        Client(own.url, KEY) as client,
    ):
        data = {"dataset": client.upload({"heater": HEATER, NAME: TEMP}, 2)}
        data |= {"inputs": ["heater"], "outputs": [NAME]}
        yield client, client.run(job(None, data=data, labels={NAME: NAME})).job


def headings(page, result, tmp_path):
    page.goto(result.save_report(tmp_path / "report.html").as_uri())
    assert not page.locator("script, link:not([rel=icon]), img").count()
    return page.locator("h2").all_inner_texts()


def give_key(page, key):
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")


def test_a_saved_report_stands_alone_and_begins_with_the_verdict(page, fit, tmp_path):
    assert headings(page, fit, tmp_path) == [
        "Good. The result passed every check.",
        "Measured and modelled",
        "Residuals",
        "Frequency and step response",
        "Poles and zeros; convergence",
        "Parameters",
    ]
    assert (
        f"{fit.fit['validation']['temp'].simulation:.1f}%" in page.locator("#verdict").inner_text()
    )
    assert page.locator("figure:has-text('Step response') path.band").bounding_box()["width"] > 200


def test_reports_of_a_posterior_and_of_analyses(page, client, record, tmp_path):
    posterior = client.run(job(record, "mcmc"))
    assert "Traces and posterior densities" in headings(page, posterior, tmp_path)
    assert page.get_by_role("img", name="f1", exact=True).locator("path.chain").count() == 4
    margins = client.analyse(posterior, "margins", require={"gain_margin": 1000})
    assert headings(page, margins, tmp_path) == [f"Caution. {margins.verdict.summary}", "Margins"]
    simulated = client.analyse(posterior, "simulate", job(record)["data"])
    assert "Measured and modelled" in headings(page, simulated, tmp_path)
    assert page.locator("path.measured").count() == page.locator("path.band").count() == 1


def test_a_spike_in_a_long_record_is_drawn_in_a_small_report(client, tmp_path):
    u, y = np.tile(HEATER, 300), np.tile(TEMP, 300)
    y[123_457] = 900
    with pytest.warns(match="reaches 900"):
        result = client.fit({"heater": u, "temp": y}, "heater", "temp", OE)
    text = result.save_report(tmp_path / "report.html").read_text()
    assert len(text) < 200_000
    assert re.search(r'class="y"[^>]*>800<', text)


def test_the_list_and_the_report_ask_for_the_key_and_names_stay_text(page, keyed):
    client, done = keyed
    page.goto(client.url)
    give_key(page, "wrong")
    expect(page.get_by_text("That key is not known.")).to_be_visible()
    give_key(page, KEY)
    row = page.locator("tr", has_text=done.id)
    expect(row).to_contain_text(f"heater → {NAME}")
    expect(row.locator(".status")).to_have_text("succeeded: good")
    assert not page.locator("img").count()
    with page.expect_download() as download:
        row.get_by_role("button", name=".mat").click()
    assert download.value.path().read_bytes().startswith(b"MATLAB 5.0")
    row.get_by_role("link").click()
    expect(page.locator("figcaption").first).to_contain_text(NAME)
    assert not page.locator("img").count()
    assert KEY not in page.url


def test_a_link_to_a_report_shows_nothing_until_it_has_the_key(page, keyed):
    client, done = keyed
    answer = page.goto(f"{client.url}/v1/jobs/{done.id}/report")
    assert answer.status == 401
    assert "heater" not in answer.text()
    give_key(page, KEY)
    expect(page.locator("#verdict")).to_contain_text("Good")


def test_the_list_shows_live_progress_and_cancels(page, service, client, record):
    page.goto(service.url)
    running = client.submit(job(record, ENDLESS))
    try:
        row = page.locator("tr", has_text=running.id)
        expect(row).to_contain_text("draws,")
        expect(row.locator(".detail")).not_to_have_text(row.locator(".detail").inner_text())
        assert service.http.get(f"/v1/jobs/{running.id}/report").status_code == 202
        page.on("dialog", lambda dialog: dialog.accept())
        row.get_by_role("button", name="cancel").click()
        expect(row).to_contain_text("cancelled")
    finally:
        running.cancel()


def test_the_reference_works_offline_and_with_a_key(page, keyed):
    client, done = keyed
    page.goto(f"{client.url}/docs#/jobs/list_jobs")
    page.get_by_role("button", name="Authorize", exact=True).click()
    page.locator(".modal-ux input").fill(KEY)
    page.keyboard.press("Enter")
    page.locator(".modal-ux .close-modal").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text(done.id)


@pytest.fixture(scope="module")
def proxied(keyed):
    """The service under /sysid/, behind nginx as the manual sets it up."""
    client, done = keyed
    manual = (ROOT / "docs/operations.md").read_text()
    (location,) = re.findall(r"^```nginx\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)
    with Nginx(location.replace("http://127.0.0.1:8000", client.url)) as proxy:
        yield f"{proxy.url}/sysid", done


class TestBehindAProxyAtAPath:
    def test_the_pages(self, page, proxied):
        url, done = proxied
        asked = []
        page.on("request", lambda sent: asked.append(sent.url))
        page.goto(f"{url}/")
        give_key(page, KEY)
        row = page.locator("tr", has_text=done.id)
        with page.expect_download() as download:
            row.get_by_role("button", name=".mat").click()
        assert download.value.path().read_bytes().startswith(b"MATLAB 5.0")
        assert page.locator("#empty code").text_content().endswith(f"--url {url}")
        row.get_by_role("link").click()
        expect(page.locator("#verdict")).to_contain_text("Good")
        page.go_back()
        page.get_by_role("link", name="API reference").click()
        page.locator("#operations-jobs-list_jobs button").first.click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text(done.id)
        assert not [sent for sent in asked if sent.startswith("http") and url not in sent]

    def test_locations(self, proxied):
        url, _ = proxied
        caller = Caller(url, KEY)

        def followed(answer):
            return body(caller.http.get(answer.url.join(answer.headers["Location"])), 200)

        dataset = followed(caller.http.post("/v1/datasets", content=CSV.read_bytes()))["id"]
        accepted = caller.http.post("/v1/jobs", json=job(dataset))
        assert followed(accepted)["id"] == accepted.json()["id"]
        assert len(followed(caller.http.get("/v1/jobs/?limit=1"))["items"]) == 1

    @pytest.mark.parametrize("prefix", ["//other.example", "/\\other.example", "http://a", "a"])
    def test_a_prefix_that_is_no_path_is_ignored(self, keyed, prefix):
        client, _ = keyed
        answer = Caller(client.url, KEY).http.post(
            "/v1/datasets", json={"columns": {"y": [1, 2]}}, headers={"X-Forwarded-Prefix": prefix}
        )
        assert answer.headers["Location"] == f"/v1/datasets/{answer.json()['id']}"

    def test_the_client_and_the_commands(self, proxied, sysid, tmp_path):
        url, _ = proxied
        with Client(url, KEY) as client:
            # Over nginx's default limit of a megabyte.
            long = client.upload({"y": np.random.default_rng(0).normal(size=200_000)})
            assert len(long.data()["y"]) == 200_000
            fit = client.fit(CSV, "heater", "temp", OE)
        done = sysid("report", fit.job.id, "--key", KEY, "--output", "r.html", url=f"{url}/")
        assert done.returncode == 0, done.stderr
        assert "Good. " in (tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    "values", [[], [None, None], [0, 0], [1e300, -1e300], [1e9, 1e9 + 1e-3], [1e-300, 2e-300], [5]]
)
@pytest.mark.parametrize("log", [False, True])
def test_any_values_can_be_charted(values, log):
    chart = Chart("", "", log_y=log).add("line", "model", range(len(values)), values)
    labels = [label for _, label in chart.axes[1].ticks(24)]
    assert len(set(labels)) == len(labels) < 20
    assert not re.search("nan|inf", chart.path(chart.series[0]) + "".join(labels))


def test_a_result_that_has_not_converged_is_not_called_good():
    result = {"converged": False, "warnings": [{"message": "Ran out."}]}
    ended = {"error": None, "status": "succeeded", "verdict": verdict([], False).model_dump()}
    card = report.verdict(ended, result)
    assert (card.tone, card.reasons) == ("unusable", ["Ran out."])
