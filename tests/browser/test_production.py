"""The main path on PostgreSQL, Redis and S3, behind nginx with a path prefix, in Chromium and in Firefox."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.chromium import choose, chromium, pane, rate, seen, sign_in, start_staining, until
from tests.data import DEMO_SLIDE
from tests.service.harness import KEY, Service, eventually
from tests.stack.servers import running_stack

pytestmark = [pytest.mark.browser, pytest.mark.stack]

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server {
    listen 127.0.0.1:%d;
    access_log off;
    location /lab/stain/ {
      proxy_pass %s/;
      proxy_http_version 1.1;
      proxy_request_buffering off;
      client_max_body_size 0;
    }
  }
}
"""


@contextmanager
def firefox():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        offline = {
            "network.proxy.type": 0,
            "network.dns.disabled": True,
            "network.captive-portal-service.enabled": False,
        }
        browser = playwright.firefox.launch(
            channel="moz-firefox", executable_path=shutil.which("firefox-esr"), firefox_user_prefs=offline
        )
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def service(tmp_path_factory, small_bundle):
    folder = tmp_path_factory.mktemp("production")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    public = f"http://127.0.0.1:{port}/lab/stain"
    with (
        running_stack() as stack,
        Service(folder, small_bundle.parent, stack.env(), public_url=public) as running,
    ):
        running.start_worker()
        (folder / "nginx.conf").write_text(NGINX % (port, running.url))
        with subprocess.Popen(["nginx", "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]) as nginx:
            eventually((folder / "nginx.pid").exists)
            yield running
            nginx.terminate()


@pytest.mark.parametrize("launch", [chromium, firefox])
def test_upload_view_note_share_and_rate(service, dataset, tmp_path, launch):
    public, parts = service.env["POLYSTAIN_PUBLIC_URL"], []
    (tmp_path / "large.svs").write_bytes(DEMO_SLIDE.read_bytes() + bytes(32 << 20))
    made = service.cli("rating", "create", dataset, "--model", "small", "--mpp", 1, "--cases", 1, "--json")
    with launch() as browser:
        page = browser.new_page()
        page.on("request", lambda request: request.method == "PUT" and parts.append(request.url))
        page.goto(f"{public}/")
        sign_in(page, KEY)
        choose(page, tmp_path / "large.svs", accessions=[launch.__name__])
        start_staining(page)
        page.get_by_role("link", name=f"Open {launch.__name__}").click(timeout=180_000)
        assert len(parts) == 3
        until(page, lambda: seen(page, "H&E").mean() > 120)

        page.get_by_role("button", name="Pin a region").click()
        page.get_by_label("Comment").fill("Through the proxy")
        page.get_by_role("button", name="Save note").click()
        expect(page.locator("#notes")).to_contain_text("Through the proxy")
        page.get_by_role("radio", name="Confidence").check()
        page.get_by_role("button", name="Share").click()
        link = page.get_by_label("Link").input_value()
        assert link.startswith(f"{public}/view/")

        guest = browser.new_page()
        guest.goto(link)
        expect(guest.locator("#notes")).to_contain_text("Through the proxy")
        pane(guest, "B").locator(".view").hover()
        expect(pane(guest, "B").locator(".readout")).to_contain_text(re.compile(r"\d\.\d\d|no tissue"))
        expect(guest.locator("#trouble")).to_be_empty()

        guest.goto(json.loads(made.stdout)["rating_url"])
        guest.get_by_label("Your name").fill("Rater")
        guest.get_by_role("button", name="Begin").click()
        expect(guest.locator("h1")).to_contain_text("case 1")
        rate(guest)
        guest.get_by_role("button", name="Save").click()
        expect(guest.get_by_role("row", name="Real stain")).to_contain_text("5.00")
