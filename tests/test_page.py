"""The page at `/`, in headless Chromium."""

import shutil

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from checks import eventually
from programs import need

from harness import Client

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
MARKUP = "<img src=x onerror=alert(1)>"
DROP = """([name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def browser():
    need("chromium", "playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens the page, which must not fail, break its own policy or ask any other server."""
    context, faults = browser.new_context(), []

    def visit(server, fragment=""):
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "status of 4" in line.text or faults.append(line.text))
        own = (server.url, f"blob:{server.url}")
        page.on("request", lambda sent: sent.url.startswith(own) or faults.append(sent.url))
        page.goto(f"{server.url}/{fragment}")
        return page

    yield visit
    context.close()
    assert faults == []


def shows(page, selector, text):
    page.locator(selector).filter(has_text=text).wait_for()


def laplacian(n):
    return scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n))


def test_it_shows_a_sessions_table_calls_and_waste(visit, server, session):
    session.upload("u", np.zeros((100, 10)), origin=[1, -2])
    session.put("views/inner", of="u", window="2:4,0:8")
    for _ in range(3):
        session.post("dot", x=np.ones(500), y=np.arange(500))
    page = visit(server, f"#{session.id}")
    shows(page, "#entries", "1:101, -2:8")
    shows(page, "#entries", "of u")
    shows(page, "#calls", "↑ u 8 kB upload")
    shows(page, "#waste", "sent inline again, 2 times")
    shows(page, "#memory-note", "in this session")
    assert session.id not in page.url

    session.put("arrays/later", values=[1])
    shows(page, "#entries", "later")
    page.reload()
    shows(page, "#entries", "later")
    session.delete()
    shows(page, "#notice", "session")
    shows(page, "#entries", "Attach to a session")


def test_a_dropped_file_is_solved_and_overwrites_nothing(visit, server, session, tmp_path):
    scipy.io.mmwrite(tmp_path / "rod.mtx", laplacian(60))
    session.put("arrays/rod.x", values=[7])
    page = visit(server)
    page.get_by_label("A session's id").fill(session.id)
    page.get_by_text("Attach", exact=True).click()
    page.evaluate(DROP, ["rod.mtx", (tmp_path / "rod.mtx").read_text()])
    shows(page, "#job", "rod.mtx converged")
    assert page.locator("#plot polyline").count() == 1
    with page.expect_download() as download:
        page.get_by_text("Save x").click()
    np.testing.assert_allclose(laplacian(60) @ np.load(download.value.path()), 1, atol=1e-6)
    assert session.download("rod.x") == [7]


def test_users_text_stays_text(visit, start_server):
    page = visit(server := start_server())
    text = f"%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 {MARKUP}\n"
    page.evaluate(DROP, [MARKUP, text])
    shows(page, "#job", MARKUP)
    shows(page, "#notice", "<img")
    assert page.locator("img").count() == 1
    page.get_by_text("End session").click()
    eventually(lambda: server.get("v1/info")["sessions"] == 0)


def test_it_plots_a_running_job_and_can_cancel_it(visit, server, session):
    session.upload_matrix("A", laplacian(100_000))
    session.put("arrays/b", shape=[100_000], fill=1)
    step = {"op": "solve", "matrix": "A", "b": "b", "out": "x", "preconditioner": "none"}
    job = session.post("jobs", steps=[step], repeat=10**6)["id"]
    page = visit(server, f"#{session.id}")
    shows(page, "#job", "running: iteration")
    eventually(lambda: " " in page.locator("#plot polyline").get_attribute("points"))
    page.get_by_text("Cancel", exact=True).click()
    shows(page, "#job", "cancelled")
    assert session.get(f"jobs/{job}")["state"] == "cancelled"


def test_watching_a_job_does_not_cost_its_owner_the_result(start_server):
    session = start_server("--max-jobs", "1").session()
    run = {"steps": [{"op": "dot", "x": 2, "y": 3}]}
    job = session.post("jobs", **run)["id"]
    events = session.request("GET", f"jobs/{job}/events", peek=True).ok().body
    assert b"event: done" in events and b"results" not in events
    assert session.request("POST", "jobs", run).status == 429
    assert session.get(f"jobs/{job}")["result"]["results"] == [{"values": 6}]


def test_it_needs_the_key_that_the_api_needs(visit, start_server):
    server = start_server("--api-keys", "first,second", key="first")
    session = server.session()
    session.put("arrays/private", values=[1])
    page = visit(server, f"#{session.id}")

    def unlock(key):
        page.get_by_label("This server needs a key").fill(key)
        page.keyboard.press("Enter")

    unlock("wrong")
    shows(page, "#notice", "does not know that key")
    assert not page.locator("main").is_visible()
    unlock("first")
    shows(page, "#entries", "private")

    page = visit(server, f"#{session.id}")
    unlock("second")
    shows(page, "#notice", "session")
    assert "private" not in page.content()


def test_the_page_has_a_strict_policy_and_answers_only_its_own_host(server):
    policy = server.request("GET", "/").ok().headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert Client(server.url).request("GET", "/", headers={"Host": "other.test"}).status == 403


def test_swagger_ui_works_with_nothing_from_elsewhere(visit, server):
    shows(visit(server, "docs"), ".swagger-ui .opblock", "Solve A x = b")
