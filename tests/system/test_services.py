"""`nmtsweep up`, used as people use it: through a browser, a schedule and the Cancel button."""

import json
import os
import re
import shutil
import signal
import socket
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.project import QUICK, Project, wait_for

ENDLESS = {"train.max_updates": 10**4, "train.validations": 100, "train.patience": 100}


class Up(Project):
    def bring_up(self):
        self.process = self.start("up", "--prefect-port", 0, "--mlflow-port", 0)
        lines = [self.process.stdout.readline() for _ in range(2)]
        assert all(lines), self.process.stderr.read()
        self.prefect_url, self.mlflow_url = (re.search(r"http://[\d.:]+", line)[0] for line in lines)
        self.password = (self.home / "secrets/password").read_text()

    def post(self, route, **body):
        answer = httpx.post(f"{self.prefect_url}/api/{route}", json=body, auth=("nmtsweep", self.password), timeout=60)
        return answer.raise_for_status().json()

    def submit(self, deployment, **parameters):
        ((found,),) = self.prefect(f"SELECT id FROM deployment WHERE name = '{deployment}'")
        return self.post(f"deployments/{found}/create_flow_run", parameters=parameters)["id"]

    def outcome(self, where):
        ended = "state_type IN ('COMPLETED', 'FAILED', 'CRASHED', 'CANCELLED')"
        return wait_for(lambda: self.prefect(f"SELECT state_name FROM flow_run WHERE {ended} AND {where}"))[0][0]


@pytest.fixture(scope="module")
def up(tmp_path_factory, corpus, blank_workspace):
    with closing(Up(tmp_path_factory.mktemp("up"), corpus, blank_workspace)) as project:
        project.bring_up()
        yield project


@pytest.fixture
def page(up):
    chromium = shutil.which("chromium") or pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[offline])
        login = {"username": "nmtsweep", "password": up.password, "origin": up.mlflow_url}
        page = browser.new_page(viewport={"width": 1280, "height": 800}, http_credentials=login)
        page.set_default_timeout(60_000)
        expect.set_options(timeout=60_000)
        page.goto(f"{up.prefect_url}/deployments")
        page.get_by_placeholder("admin:pass").fill(f"nmtsweep:{up.password}")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Logout").wait_for()
        yield page
        browser.close()


def screenshot(page, name):
    if folder := os.environ.get("NMTSWEEP_SCREENSHOTS"):
        page.wait_for_timeout(2000)
        page.screenshot(path=Path(folder, f"{name}.png"))


def retype(editor, text):
    """`fill` races with the editor's own selection, and can leave the old text behind the new."""
    editor.press("ControlOrMeta+a")
    editor.press("Backspace")
    expect(editor).to_have_text("")
    editor.page.keyboard.insert_text(text)
    expect(editor).to_have_text(text)


def submit(page):
    with page.expect_response("**/create_flow_run") as sent:
        page.get_by_role("button", name="Submit").click()
    assert sent.value.ok, sent.value.text()


def test_a_sweep_goes_from_the_form_to_the_comparison_and_the_registry(up, page):
    page.get_by_role("link", name="sweep", exact=True).first.click()
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_role("menuitem", name="Custom run").click()
    page.get_by_label("Name", exact=True).fill("captions")
    page.get_by_text("en-de", exact=True).fill("en-es")
    page.get_by_text("corpus/train.{lang}", exact=True).fill("corpus/generated-train.{lang}")
    screenshot(page, "form")
    page.get_by_label("Trials").first.fill("4")
    retype(page.locator(".cm-content").nth(4), json.dumps(QUICK))  # fixed, after the data's four
    submit(page)
    assert up.outcome("name = 'captions'") == "Completed"
    ((run,),) = up.prefect("SELECT id FROM flow_run WHERE name = 'captions'")
    page.goto(f"{up.prefect_url}/runs/flow-run/{run}")
    expect(page.get_by_text("Completed", exact=True).first).to_be_visible()

    ((links,),) = up.prefect("SELECT data FROM artifact WHERE key = 'captions-mlflow'")
    page.goto(re.search(r"\((http[^)]+)\)", links)[1])
    page.get_by_role("button", name="Close").click()  # MLflow's assistant
    for number in (0, 1):
        row = page.get_by_role("row").filter(has=page.get_by_role("link", name=f"en-es trial {number}"))
        row.get_by_role("checkbox").first.click()
    page.get_by_role("button", name="Compare", exact=True).click()
    expect(page.get_by_text("Comparing 2 Runs")).to_be_visible()
    architectures = page.get_by_role("row").filter(has_text="model.architecture")
    expect(architectures).to_contain_text("transformer")
    expect(architectures).to_contain_text("lstm")
    architectures.evaluate("row => row.scrollIntoView({block: 'center'})")
    screenshot(page, "compare")

    page.goto(f"{up.mlflow_url}/#/models?workflowType=machine_learning")
    page.get_by_role("dialog").get_by_role("button", name="Close").click()  # a notice for first visitors
    page.get_by_role("link", name="nmtsweep-en-es").click()
    expect(page.get_by_text("champion").first).to_be_visible()
    page.get_by_role("link", name="Version 1").click()
    expect(page.get_by_text("first champion, with")).to_be_visible()


def test_a_schedule_fires_a_run_and_the_next_one_trains_nothing(up):
    file = up.write_sweep("nightly", directions=["de-en"])
    deployment = up.json("schedule", file, "--cron", "* * * * *")["deployment"]
    wait_for(lambda: up.prefect("SELECT id FROM flow_run WHERE name = 'nightly' AND auto_scheduled"))
    up.run("schedule", file)
    assert up.outcome(f"deployment_id = '{deployment}' AND auto_scheduled") == "Completed"
    assert up.prefect("SELECT id FROM deployment_schedule") == []
    before = up.trials()
    assert up.outcome(f"id = '{up.submit('nightly')}'") == "Completed"
    assert up.trials() == before
    assert [decision["action"] for decision in up.json("history", "de-en")] == ["promoted"]


def test_models_are_evaluated_promoted_and_rolled_back_from_either_side(up, bundles):
    for name in ("weak", "good"):
        shutil.copytree(bundles[name].folder, up.folder / name)
    gate = "corpus/generated-gate.{lang}"
    up.run("promote", "en-de", "weak", "--data", gate)
    assert up.outcome("name = 'promote en-de'") == "Completed", "the command used the running server"
    before = up.json("champions")["en-de"]["version"]
    assert up.outcome(f"id = '{up.submit('evaluate', model='en-de', data=gate)}'") == "Completed"
    assert up.outcome(f"id = '{up.submit('promote', direction='en-de', model='good', gate=gate)}'") == "Completed"
    assert up.json("champions")["en-de"]["version"] == before + 1
    assert up.outcome(f"id = '{up.submit('rollback', direction='en-de')}'") == "Completed"
    assert up.json("champions")["en-de"]["version"] == before
    wait_for(lambda: up.prefect("SELECT id FROM events WHERE event = 'nmtsweep.model.rolled-back'"))


def test_the_distil_form_trains_a_student_of_the_champion_for_the_alias_fast(up):
    data = {split: f"corpus/generated-{split}.{{lang}}" for split in ("train", "dev", "gate")}
    form = {"name": "pupils", "directions": "en-de", "data": data, "budget": {"trials": 1}, "max_latency_ms": 1e4}
    before = up.json("champions")
    assert up.outcome(f"id = '{up.submit('distil', **form, fixed=QUICK)}'") == "Completed"
    wait_for(lambda: up.prefect("SELECT id FROM task_run WHERE name = 'distil en-de'"))
    latest = up.json("history", "en-de")[-1]
    assert (latest["sweep"], latest["alias"]) == ("pupils", "fast")
    assert up.json("champions") == before


@pytest.mark.parametrize("origin", ["worker", "command"])
def test_cancelling_ends_the_training_and_the_stores_agree(up, page, origin):
    file = up.write_sweep(origin, ENDLESS, directions=["es-de"])
    if origin == "worker":
        up.run("schedule", file)
        up.submit(origin)
    else:
        command = up.start("sweep", file)
    wait_for(lambda: len([trial for trial in up.trials() if trial[0].startswith(origin)]) == 2)
    wait_for(lambda: up.has(f"scratch/{origin}/**/checkpoint.safetensors"))
    ((run,),) = up.prefect(f"SELECT id FROM flow_run WHERE name = '{origin}'")
    assert up.processes("lane_host")

    if origin == "worker":
        page.goto(f"{up.prefect_url}/runs/flow-run/{run}")
        page.locator("main [aria-haspopup=menu]").first.click()
        page.get_by_role("menuitem", name="Cancel").click()
        page.get_by_role("button", name="Cancel Flow Run").click()
    else:  # the UI has no button for a run without a deployment
        up.post(f"flow_runs/{run}/set_state", state={"type": "CANCELLING"})
    wait_for(lambda: not up.processes("lane_host"), seconds=10)
    if origin == "command":
        assert "cancelled" in up.finish(command, status=1).stderr
    wait_for(lambda: not up.still_running())
    assert up.outcome(f"id = '{run}'") == up.outcome(f"name = '{origin} es-de'") == "Cancelled"
    assert [trial[2] for trial in up.trials() if trial[0].startswith(origin)] == ["WAITING"] * 2
    assert [status for _, status in up.runs("train")[-2:]] == ["KILLED"] * 2
    assert "es-de" not in up.json("champions")


def test_a_run_submitted_while_the_database_is_busy_is_made_once(up):
    with closing(sqlite3.connect(up.home / "prefect/prefect.db", timeout=60, check_same_thread=False)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        (release := threading.Timer(0.5, writer.rollback)).start()
        try:
            run = up.submit("rollback", direction="fi-et")
        finally:
            release.join()
    assert up.prefect("SELECT id FROM flow_run WHERE parameters LIKE '%fi-et%'") == [(run,)]
    assert up.outcome(f"id = '{run}'") == "Failed"  # there is nothing to roll back


def test_requests_without_the_password_are_refused(up):
    ((deployment,),) = up.prefect("SELECT id FROM deployment WHERE name = 'rollback'")
    start = f"{up.prefect_url}/api/deployments/{deployment}/create_flow_run"
    create = f"{up.mlflow_url}/api/2.0/mlflow/registered-models/create"
    for url, body in ((start, {"parameters": {"direction": "a-b"}}), (create, {"name": "new"})):
        assert httpx.post(url, json=body).status_code == 401
        assert httpx.post(url, json=body, auth=("nmtsweep", "guess")).status_code == 401

    login, other_page = ("nmtsweep", up.password), {"Origin": "http://127.0.0.1:1"}
    assert httpx.post(create, json={"name": "new"}, auth=login, headers=other_page).status_code == 403
    assert httpx.post(create, json={"name": "new"}, auth=login).status_code == 200
    preflight = httpx.options(start, headers=other_page | {"Access-Control-Request-Method": "POST"})
    assert "access-control-allow-origin" not in preflight.headers
    listening = [one for process in up.processes() for one in process.net_connections() if one.status == "LISTEN"]
    assert {one.laddr.ip for one in listening} == {"127.0.0.1"}
    assert up.files_containing(up.password) == []


def test_a_second_up_and_a_taken_port_are_refused(up, project):
    assert "already running" in up.run("up", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = project.run("up", "--prefect-port", 0, "--mlflow-port", port, status=2).stderr
    assert f"port {port} is not free" in refusal and "--mlflow-port" in refusal


def test_ctrl_c_stops_everything_even_in_the_middle_of_a_sweep(up):
    up.run("schedule", up.write_sweep("last", ENDLESS, directions=["de-es"]))
    up.submit("last")
    wait_for(lambda: any(trial[0].startswith("last") for trial in up.trials()))
    os.killpg(up.process.pid, signal.SIGINT)
    up.finish(up.process)
    wait_for(lambda: not up.processes(), seconds=10)  # a run's own processes have to notice that their parent is gone
    assert up.still_running() == []
