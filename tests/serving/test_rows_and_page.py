"""Sentences and rows over HTTP, and the page in Chromium."""

import io
from pathlib import Path

import httpx
import jsonschema
import numpy as np
import openapi_spec_validator
import pandas as pd
import pytest
from PIL import Image

import calwrap
from calwrap.serving.app import Service, create_app
from calwrap.serving.limits import Limits
from calwrap.serving.registry import Registry, ServerSettings
from samples.servers import serving
from tests.table_models import loans

ROWS = loans(50, 3)
ROW = {"age": 40, "income": None, "debt ratio": 0.9, "region": "NA"}


@pytest.fixture(scope="module")
def client(loan_files, review_model, exported):
    files = loan_files[1] / "loans.onnx", review_model, exported
    with serving(*files, "--max-batch", 20, token="sesame") as (_, url):
        yield httpx.Client(base_url=url, headers={"Authorization": "Bearer sesame"})


@pytest.fixture
def page(client, browser):
    page = browser.new_page(viewport={"width": 390, "height": 500})
    page.goto(str(client.base_url))
    page.evaluate("RETRY_SECONDS.fill(0)")
    page.fill("#token", "sesame")
    page.press("#token", "Enter")
    page.wait_for_selector("option", state="attached")
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.close()


def png():
    buffer = io.BytesIO()
    Image.fromarray(np.eye(8, dtype=np.uint8) * 255).save(buffer, "PNG")
    return buffer.getvalue()


def drop(page, files):
    page.evaluate(
        """files => {
            const dataTransfer = new DataTransfer();
            for (const [name, bytes] of files) dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
            document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""",
        [[name, list(content)] for name, content in files.items()],
    )
    page.wait_for_selector("#progress", state="hidden")
    return page.locator("tbody tr").all_inner_texts()


def download(page):
    with page.expect_download() as saved:
        page.click("#download")
    return pd.read_csv(saved.value.path(), dtype=str, keep_default_na=False)


def test_rows_and_texts_get_the_predictors_answers(client, loan_files, review_model):
    rows, texts = [ROW | {"customer": 7}, ROW | {"region": "Atlantis", "customer": 8}], ["good great", "dull " * 30]
    for path, body in (loan_files[1] / "loans.onnx", {"rows": rows}), (review_model, {"texts": texts}):
        found = client.post(f"/models/{path.stem}/predict", json=body).json()["predictions"]
        expected = calwrap.Predictor(path).predict(*body.values())["confidence"]
        assert [each["confidence"] for each in found] == pytest.approx(expected, abs=1e-5)
        facts = [(each["id"], each.get("column", each.get("truncated"))) for each in found]
        assert facts == ([("7", None), ("8", "region")] if "rows" in body else [("0", False), ("1", True)])


@pytest.mark.parametrize(
    ("model", "options", "status", "cause"),
    [
        ("loans", {"json": {"texts": ["a"]}}, 400, "takes the columns age"),
        ("loans", {"json": {"rows": [{"age": 3}]}}, 400, '"income"'),
        ("loans", {"json": {"rows": [3]}}, 400, "row 0"),
        ("loans", {"json": {"rows": [ROW | {"age": [1]}]}}, 400, "not a number"),
        ("loans", {"json": {"rows": [ROW] * 21}}, 413, "limit"),
        ("loans", {"files": {"file": ("a.csv", ROWS.to_csv())}}, 413, "limit"),
        ("loans", {"files": {"file": ("a.csv", "age\n3")}}, 400, "a.csv has no column"),
        ("reviews", {"json": {"texts": "one"}}, 400, "must be a list"),
        ("reviews", {"json": {"texts": [None]}}, 400, "must be a string"),
        ("reviews", {"content": b"{"}, 400, "not JSON"),
        ("reviews", {"content": b"good"}, 415, "takes text"),
    ],
)
def test_a_bad_request_is_told_why(client, model, options, status, cause):
    response = client.post(f"/models/{model}/predict", **options)
    assert response.status_code == status and cause in response.json()["error"]


def test_a_form_that_is_cut_off_is_refused(client):
    request = client.build_request("POST", "/models/model/predict", files=[("file", png())] * 2)
    headers = {"content-type": request.headers["content-type"]}
    assert client.post(request.url, content=request.read()[:-60], headers=headers).status_code == 400


def test_an_empty_id_comes_back(client):
    image = {"name": "image", "datatype": "UINT8", "shape": [1, 2, 2, 1], "data": [0] * 4}
    assert client.post("/v2/models/model/infer", json={"id": "", "inputs": [image]}).json()["id"] == ""


def test_the_page_takes_a_form_a_csv_and_a_sentence(page):
    for name, value in (ROW | {"income": "", "age": 400}).items():
        page.fill(f'[name="{name}"]', str(value))
    page.click("button")
    page.get_by_text("Its “age” is unlike").wait_for()
    assert page.locator('[aria-invalid="true"]').get_attribute("name") == "age"
    page.fill('[name="income"]', "plenty")
    page.wait_for_selector("article", state="detached")  # it was the answer to other values
    page.click("button")
    page.get_by_text("is not a number").wait_for()
    assert page.locator('[aria-invalid="true"]').get_attribute("name") == "income"
    assert page.locator("article").bounding_box()["y"] < 500
    cards = drop(page, {"loans.csv": ROWS.to_csv().encode()})
    assert [card.split()[0] for card in cards] == list(ROWS["customer"])
    drop(page, {"loans.xlsx": b"PK\0\0"})
    assert "Save the rows as a CSV with the columns age" in page.inner_text("#error")
    page.select_option("#model", "reviews")
    page.fill("#text", "<b>great</b> " * 20)
    page.click("button")
    page.get_by_text("cut short").wait_for()
    assert "<b>great</b>" in page.inner_text("#answer")


def test_a_whole_file_is_counted_filtered_and_saved_as_predict_writes_it(cli, page, loan_files):
    table = loans(450, 4).astype({"age": object})
    table.loc[7, "age"], table.loc[301, "customer"] = "old", "=1+1"
    table.to_csv("many.csv", index=False)
    cli("predict", loan_files[1] / "loans.onnx", "many.csv", "--csv", "expected.csv", fails="1 of 450")
    page.set_input_files("#file", "many.csv")
    with page.expect_download() as saved:
        page.click("#download")
    assert saved.value.path().read_bytes() == Path("expected.csv").read_bytes()
    reasons = pd.read_csv("expected.csv")["reason"]
    assert f"{(reasons == 'low_confidence').sum()} too unsure" in (counts := page.inner_text("#counts"))
    assert counts.startswith("450 in all") and "1 unreadable" in counts
    page.click("#next")
    assert page.locator("tbody tr").first.inner_text().split()[0] == table["customer"][100]
    page.select_option("#filter", "abstains")
    assert page.locator("tbody tr.abstains").count() == page.locator("tbody tr").count() == reasons.notna().sum()


def test_a_dropped_folder_is_read_and_its_answers_are_saved_as_predict_writes_them(cli, page, exported):
    Path("shots/more").mkdir(parents=True)
    for name in "shots/a.png", "shots/more/b.png":
        Path(name).write_bytes(png())
    Path("shots/notes.txt").write_text("no picture")
    cli("predict", exported, "shots", "--csv", "expected.csv")
    Path("shots/phone.HEIC").write_text("a photo")
    page.select_option("#model", "model")
    devtools, dragged = page.context.new_cdp_session(page), {"files": [str(Path("shots").resolve())], "items": []}
    for step in "dragEnter", "dragOver", "drop":
        devtools.send(
            "Input.dispatchDragEvent", {"type": step, "x": 99, "y": 99, "data": dragged | {"dragOperationsMask": 1}}
        )
    with page.expect_download() as saved:
        page.click("#download")
    answers = pd.read_csv(saved.value.path())
    expected = pd.read_csv("expected.csv")
    columns = ["path", "label", "class", "confidence", "abstain", "novelty"]
    assert list(answers) == list(expected) and len(answers) == 3
    pd.testing.assert_frame_equal(answers[columns][:2], expected[columns], check_dtype=False, atol=1e-5)
    assert answers["path"][2] == "shots/phone.HEIC" and "Convert it to JPEG" in answers["error"][2]
    assert "shots/notes.txt" in page.inner_text("#notices")
    assert page.locator("tbody tr:first-child .likeliest span").count() == 3


def test_every_text_and_refused_file_is_saved_as_text_and_the_download_follows_the_filter(page):
    texts = ["=HYPERLINK(1)", 'très "good",\ngreat', "dull slow " * 80, *(f"w{k} w{k + 1}" for k in range(4, 40))]
    content = pd.DataFrame({"text": texts, "id": range(len(texts))}).to_csv(index=False) + ",\n,\n"
    page.select_option("#model", "reviews")
    drop(page, {"texts.csv": content.encode(), "=sheet.xlsx": b"PK\0\0"})
    assert "texts.csv: 2 empty rows" in page.inner_text("#notices")
    for cell in page.locator("tbody tr:first-child td").all():
        box = cell.bounding_box()
        assert box["x"] + box["width"] <= 390
    page.fill("#text", "good")
    page.press("#classify", "Enter")
    page.wait_for_selector("article")
    page.check("#with-inputs")
    everything = download(page)
    assert list(everything["text"]) == ["'=HYPERLINK(1)", *texts[1:], ""]
    assert everything["path"].iloc[-1] == "'=sheet.xlsx" and "as a CSV" in everything["error"].iloc[-1]
    page.select_option("#filter", "abstains")
    abstentions = everything[everything["abstain"] == "true"]
    assert 0 < len(abstentions) < len(texts)
    assert download(page).to_numpy().tolist() == abstentions.to_numpy().tolist()


def test_a_busy_server_is_asked_again_and_a_stopped_run_is_kept_and_continued(page):
    starts = []

    def falter(route):
        starts.append(route.request.url)
        if len(starts) in (2, 3) or "start=40" in route.request.url:
            route.fulfill(status=503, json={"error": "The queue is full."})
        else:
            route.continue_()

    page.route("**/predict?*", falter)
    Path("loans.csv").write_text(ROWS.to_csv())
    page.set_input_files("#file", "loans.csv")
    stopped = download(page)
    assert list(stopped["id"]) == [*ROWS["customer"][:40], ""]
    assert stopped["error"][40] == "The run stopped after the first 40 rows of loans.csv."
    assert "queue is full" in page.inner_text("#error")
    page.unroute("**/predict?*")
    page.click("#continue")
    assert list(download(page)["id"]) == list(ROWS["customer"])


def test_the_openapi_document_is_valid_and_describes_every_route_and_response(client, exported):
    document = client.get("/openapi.json").json()
    openapi_spec_validator.validate(document)
    app = create_app(Service(Registry(ServerSettings([exported], "cpu", 8, Limits(), None, None))))
    routes = {(route.path, method.lower()) for route in app.routes for method in route.methods - {"HEAD"}}
    assert routes == {(path, key) for path, item in document["paths"].items() for key in item if key != "parameters"}

    image = {"inputs": [{"name": "image", "datatype": "UINT8", "shape": [1, 2, 2, 1], "data": [0] * 4}]}
    requests = [(path, "get", "model", {}) for path, method in routes if method == "get"]
    requests += [(path, "post", "model", {"json": image}) for path, _ in routes if path.endswith("infer")]
    requests += [("/v2/models/{name}", "get", "none", {}), ("/models", "get", "", {"headers": {"Authorization": "no"}})]
    requests += [
        ("/models/{name}/predict", "post", name, {"params": {"details": "true", "start": 0}, **options})
        for name, options in [
            ("model", {"files": [("file", png()), ("file", b"broken")]}),
            ("reviews", {"json": {"texts": ["good"], "ids": [4]}}),
            ("loans", {"json": {"rows": [ROW | {"age": "old"}]}}),
            ("loans", {"json": {"rows": [ROW] * 21}}),
            ("loans", {"files": {"file": ("a.csv", ROWS.to_csv())}}),
        ]
    ]
    for path, method, name, options in requests:
        response = client.request(method, path.format(name=name, version=1), **options)
        operation, kind = document["paths"][path][method], response.headers["content-type"].partition(";")[0]
        described = operation["responses"][str(response.status_code)]["content"][kind]
        if "schema" in described:
            jsonschema.validate(response.json(), described["schema"] | {"components": document["components"]})
        if "json" in options:
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            jsonschema.validate(options["json"], schema | {"components": document["components"]})


def test_every_dropped_picture_is_answered_by_name(page):
    page.select_option("#model", "model")
    files = {"first.png": png(), "broken.png": b"no picture", "third" * 30 + ".png": png()}
    cards = drop(page, files)
    assert [card.split()[0] for card in cards] == list(files)
    assert ["Confidence" in card for card in cards] == [True, False, True]


def test_a_failure_is_put_in_plain_words(page):
    faults = [
        (lambda route: route.abort(), "connection to the server was lost"),
        (lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), "in place of the server (status 502)"),
        (lambda route: route.fulfill(status=200, body="<h1>Sign in</h1>"), "in place of the server (status 200)"),
        (lambda route: route.fulfill(status=401, body="{}"), "token is wrong"),
    ]
    page.select_option("#model", "model")
    for fault, words in faults:
        page.route("**/predict?*", fault)
        assert len(drop(page, {"a.png": png(), "b.png": png()})) == 2 and words in page.inner_text("#error")
        page.unroute("**/predict?*")
    page.fill("#token", " sesame")
    page.press("#token", "Enter")
    assert list(download(page)["error"]) == ["", ""]
