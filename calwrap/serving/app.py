"""The server's HTTP routes, and the handler of each."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.resources import files
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from calwrap import __version__
from calwrap.inputs.feeder import count_rows
from calwrap.runtime.answer_tables import AnswerBlock
from calwrap.runtime.predictions import build_records
from calwrap.schema.errors import CalwrapError, join_names
from calwrap.schema.results import Prediction, convert_manifest_to_json
from calwrap.serving import details, protocol
from calwrap.serving.admission import Admission
from calwrap.serving.details import Predictions
from calwrap.serving.gauges import render_metrics
from calwrap.serving.limits import Refusal
from calwrap.serving.openapi import build_openapi_document
from calwrap.serving.registry import Registry
from calwrap.serving.served import ServedModel
from calwrap.serving.table_requests import TableRequest, read_json_rows, read_uploaded_rows
from calwrap.serving.uploads import Upload, decode_uploads, open_uploads, read_uploads

Handler = Callable[[Request], Awaitable[Response]]
INLINE_BYTES = 2**16  # a smaller body, or image, is read sooner than it could be handed to a thread
INLINE_LOGITS = 2**12  # likewise, a response with fewer logits is written at once
PAGE_POLICY = (
    "default-src 'none'; img-src blob: data:; connect-src 'self'; script-src 'unsafe-inline'; style-src 'unsafe-inline'"
)


def make_json_response(document: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(document), status, headers, "application/json")


class Service:
    """The handlers of the server's routes, over the models in one registry."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self.models = registry.models
        self.limits = registry.settings.limits
        self.admission = Admission(self.limits, registry.settings.token)
        self._decoders = ThreadPoolExecutor(4)
        self._scraper = ThreadPoolExecutor(1)  # waiting for other workers must not hold up a request

    def _find_model(self, request: Request) -> ServedModel:
        """Return the model that a request's path names, or the only model if it names none."""
        name = request.path_params.get("name")
        if name is None and len(self.models) > 1:
            raise CalwrapError(f"This server has several models ({join_names(self.models)}). Use /models/NAME/predict.")
        name = name or next(iter(self.models))
        if name not in self.models or request.path_params.get("version", "1") != "1":
            raise Refusal(404, f"There is no such model. This server has version 1 of: {join_names(self.models)}.")
        return self.models[name]

    def require_token(self, handler: Handler) -> Handler:
        """Return a handler that checks the token before it calls this one."""

        async def handle(request: Request) -> Response:
            self.admission.check_token(request)
            return await handler(request)

        return handle

    def admit_to_queue(self, handler: Callable[[Request, ServedModel, bytes], Awaitable[Response]]) -> Handler:
        """Return a handler that checks the token, takes a place in the queue, reads the body and calls this one.

        Each request is counted by its status, and timed.
        """

        async def handle(request: Request) -> Response:
            served = self._find_model(request)
            started = time.perf_counter()
            status = 500
            try:
                with self.admission.hold_place():
                    response = await handler(request, served, await self.admission.read_body(request))
                status = response.status_code
                return response
            except CalwrapError as error:
                status = _choose_status(error)
                raise
            finally:
                served.tally.count_request(status, time.perf_counter() - started)

        return self.require_token(handle)

    async def _run_step(self, function: Callable[..., Any], *arguments: Any, inline: bool) -> Any:
        """Call the function on a thread or, if its work is small enough to be `inline`, on the event loop itself."""
        if inline:
            return function(*arguments)
        return await asyncio.wrap_future(self._decoders.submit(function, *arguments))

    async def infer(self, request: Request, served: ServedModel, body: bytes) -> Response:
        """Answer a request in the Open Inference Protocol with the graph's own outputs."""
        model = served.model
        length = request.headers.get(protocol.LENGTH_HEADER)
        ports = model.inputs, model.outputs
        images = model.feeder.prefix is not None
        parsed = await self._run_step(
            protocol.read_request, body, length, *ports, self.limits, images, inline=len(body) < INLINE_BYTES
        )
        ids = _name_rows(parsed.id, count_rows(parsed.feeds))
        (outputs,) = await served.batcher.answer([served.attach_ids(parsed.feeds, ids)])
        is_small = outputs["logits"].size < INLINE_LOGITS
        content, json_length = await self._run_step(
            protocol.write_response, served.name, parsed, outputs, inline=is_small
        )
        if json_length is None:
            return Response(content, media_type="application/json")
        return Response(content, 200, {protocol.LENGTH_HEADER: str(json_length)}, "application/octet-stream")

    async def predict(self, request: Request, served: ServedModel, body: bytes) -> Response:
        """Answer a request for images, texts or rows with a record for each."""
        model = served.model
        kind = request.headers.get("content-type", "").lower()
        if not model.reader.reads_tables:
            return await self._answer_images(served, request, body)
        if kind.startswith("application/json") or body[:100].lstrip()[:1] == b"{":
            small = len(body) < INLINE_BYTES // 16
            asked = await self._run_step(read_json_rows, model, body, self.limits, inline=small)
            return await self._answer_rows(served, request, asked)
        if not kind.startswith(("text/csv", "multipart/form-data")):
            raise Refusal(415, f"This model takes {model.reader.describe_input()}.")
        uploads = [("", body)] if kind.startswith("text/csv") else self._read_uploads(request, body)
        start = request.query_params.get("start")
        asked = await self._run_step(read_uploaded_rows, model, uploads, start, self.limits, inline=False)
        return await self._answer_rows(served, request, asked)

    def _read_uploads(self, request: Request, body: bytes) -> list[Upload]:
        return read_uploads(request.headers.get("content-type", ""), body, self.limits)

    async def _answer_rows(self, served: ServedModel, request: Request, asked: TableRequest) -> Response:
        """Answer a table's rows. An unreadable row gets an error of its own, and if all do, the status is 400."""
        feeds = []
        for _, rows in asked.parts:
            ids = rows.ids.to_pylist() if rows.named else ()
            feeds.append(replace(rows, feeds=served.attach_ids(rows.feeds, ids)).select_readable_feeds())
        readable = list(filter(None, feeds))
        outputs = iter(await served.batcher.answer(readable) if readable else ())
        blocks = [
            AnswerBlock(name, rows, next(outputs) if block_feeds else served.model.make_empty_outputs())
            for (name, rows), block_feeds in zip(asked.parts, feeds, strict=True)
        ]
        predictions = [record for block in blocks for record in block.records(served.model, probabilities=False)]
        document = Predictions(format=1, predictions=predictions)
        if asked.more:
            document["more"] = True
        if asked.notices:
            document["notices"] = list(dict.fromkeys(asked.notices))
        if _wants(request, "details"):
            document["details"] = details.build_table_details(blocks, served.model, _wants(request, "paths"))
        if predictions and not readable:
            return make_json_response(document | {"error": predictions[0]["error"]}, 400)
        return make_json_response(document)

    async def _answer_images(self, served: ServedModel, request: Request, body: bytes) -> Response:
        """Answer uploaded images. An unreadable one gets an error of its own, and if all do, the status is 400."""
        model = served.model
        uploads = self._read_uploads(request, body)
        headers, pixels = await self._run_step(open_uploads, uploads, self.limits, inline=len(body) < INLINE_BYTES)
        decoded = await self._run_step(decode_uploads, model, headers, inline=max(len(body), pixels) < INLINE_BYTES)
        ids = request.query_params.getlist("id")
        if ids and len(ids) != len(uploads):
            raise CalwrapError(f"The request has {len(uploads)} files and {len(ids)} ids. Give an id for each.")
        readable = [
            served.attach_ids(feeds, ids[index : index + 1])
            for index, feeds in enumerate(decoded)
            if not isinstance(feeds, CalwrapError)
        ]
        outputs = await served.batcher.answer(readable) if readable else []
        answers = (next(build_records(image_outputs, model)) for image_outputs in outputs)
        predictions = []
        for (path, _), result in zip(uploads, decoded, strict=True):
            record = Prediction(error=str(result)) if isinstance(result, CalwrapError) else next(answers)
            predictions.append(Prediction(path=path) | record)
        document = Predictions(format=1, predictions=predictions)
        if _wants(request, "details"):
            probabilities = [image_outputs["probabilities"][0] for image_outputs in outputs]
            document["details"] = details.build_image_details(predictions, probabilities, model)
        if not readable:
            return make_json_response(document | {"error": str(decoded[0])}, 400)
        return make_json_response(document)

    async def show_metadata(self, request: Request) -> Response:
        """Respond with the names, datatypes and shapes of a model's inputs and outputs."""
        served = self._find_model(request)
        ports = {
            "inputs": protocol.describe_ports(served.model.inputs),
            "outputs": protocol.describe_ports(served.model.outputs),
        }
        return make_json_response({"name": served.name, "versions": ["1"], "platform": "onnxruntime_onnx"} | ports)

    async def show_readiness(self, request: Request) -> Response:
        """Respond that a model is ready, as every model that the server has is."""
        return make_json_response({"name": self._find_model(request).name, "ready": True})

    async def show_manifests(self, request: Request) -> Response:
        """Respond with each model's manifest, and with what it takes, from which the page builds its form."""
        manifests = {name: convert_manifest_to_json(served.model.manifest) for name, served in self.models.items()}
        forms = {name: served.model.reader.build_form() for name, served in self.models.items()}
        return make_json_response({"format": 1, "models": manifests, "forms": forms})

    async def show_metrics(self, request: Request) -> Response:
        """Respond with the metrics of all the workers, for Prometheus."""

        def scrape() -> bytes:
            return render_metrics(
                self.models, self.registry.sum_over_workers(), alone=self.registry.settings.workers == 1
            )

        text = await asyncio.wrap_future(self._scraper.submit(scrape))
        return Response(text, headers={"content-type": CONTENT_TYPE_LATEST})


def create_app(service: Service) -> Starlette:
    """Return the ASGI application. The health checks and the page need no token, and every other route does."""
    app = Starlette()
    about = {"name": "calwrap", "version": __version__, "extensions": ["binary_tensor_data"]}
    for path in "/predict", "/models/{name}/predict":
        app.add_route(path, service.admit_to_queue(service.predict), ["POST"])
    for base in "/v2/models/{name}", "/v2/models/{name}/versions/{version}":
        app.add_route(f"{base}/infer", service.admit_to_queue(service.infer), ["POST"])
        app.add_route(f"{base}/ready", service.require_token(service.show_readiness))
        app.add_route(base, service.require_token(service.show_metadata))
    app.add_route("/models", service.require_token(service.show_manifests))
    app.add_route("/metrics", service.require_token(service.show_metrics))
    app.add_route("/openapi.json", service.require_token(_respond_with(make_json_response(build_openapi_document()))))
    app.add_route("/v2", service.require_token(_respond_with(make_json_response(about))))
    app.add_route("/v2/health/live", _respond_with(make_json_response({"live": True})))
    app.add_route("/v2/health/ready", _respond_with(make_json_response({"ready": True})))
    app.add_route(
        "/", _respond_with(Response(_assemble_page(), 200, {"content-security-policy": PAGE_POLICY}, "text/html"))
    )
    app.add_exception_handler(CalwrapError, _refuse)
    app.add_exception_handler(HTTPException, _refuse)
    return app


def _name_rows(request_id: str | None, count: int) -> list[str]:
    """Return each row's id for the log, which is the request's id, with the row's number if there are several."""
    if not request_id:
        return []
    if count == 1:
        return [request_id]
    return [f"{request_id}[{row}]" for row in range(count)]


def _wants(request: Request, name: str) -> bool:
    """Return whether the request's query sets this parameter to true."""
    return request.query_params.get(name, "").lower() in ("true", "1")


def _assemble_page() -> str:
    """Return the page with its scripts and styles inlined, so that it needs no further request, under any path."""
    folder = files("calwrap.serving") / "page"
    page = (folder / "page.html").read_text("utf-8")
    return re.sub(r"/\* (\w+\.(?:js|css)) \*/", lambda found: (folder / found[1]).read_text("utf-8"), page)


def _respond_with(response: Response) -> Handler:
    """Return a handler that always gives this response."""

    async def handle(request: Request) -> Response:
        return response

    return handle


def _choose_status(error: Exception) -> int:
    """Return the HTTP status for an error, which is 400 unless it has one of its own."""
    return error.status if isinstance(error, Refusal) else getattr(error, "status_code", 400)


async def _refuse(request: Request, error: Exception) -> Response:
    """Respond to an error with its message as JSON, and with the header that its status calls for."""
    headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(_choose_status(error))
    return make_json_response({"error": getattr(error, "detail", str(error))}, _choose_status(error), headers)
