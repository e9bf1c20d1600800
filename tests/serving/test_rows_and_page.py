"""Sentences and rows over HTTP, and the page in Chromium."""

import io

import httpx
import numpy as np
import pytest
from PIL import Image

import calwrap
from tests.servers import serving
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
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto(str(client.base_url))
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
    return page.locator("article").all_inner_texts()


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
    cards = drop(page, {"loans.csv": ROWS.to_csv().encode()})
    assert [card.split()[2] for card in cards] == list(ROWS["customer"])
    page.select_option("#model", "reviews")
    page.fill("#text", "<b>great</b> " * 20)
    page.click("button")
    page.get_by_text("cut short").wait_for()
    assert "<b>great</b>" in page.inner_text("#answer")


def test_every_dropped_picture_is_answered_by_name(page):
    page.select_option("#model", "model")
    files = {"first.png": png(), "broken.png": b"no picture", "third" * 30 + ".png": png()}
    cards = drop(page, files)
    assert [card.split()[0] for card in cards] == list(files)
    assert ["Confidence" in card for card in cards] == [True, False, True]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda route: route.abort(), "connection to the server was lost"),
        (lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), "proxy answered in place of the server"),
        (lambda route: route.fulfill(status=200, body="<h1>Sign in</h1>"), "proxy answered in place of the server"),
        (lambda route: route.fulfill(status=401, body="{}"), "token is wrong"),
    ],
)
def test_a_failure_is_put_in_plain_words(page, fault, words):
    page.select_option("#model", "model")
    page.route("**/predict", fault)
    assert len(drop(page, {"a.png": png(), "b.png": png()})) == 2 and words in page.inner_text("#error")
