# A serving image with no torch in it:
#   docker build -t calwrap .
#   docker run -p 8000:8000 -e CALWRAP_TOKEN -v "$PWD/model.onnx:/models/model.onnx:ro" calwrap
FROM python:3.11-slim
WORKDIR /src
COPY requirements-serve.txt .
RUN pip install --no-cache-dir -r requirements-serve.txt
COPY pyproject.toml README.md LICENSE ./
COPY calwrap calwrap
COPY plugins/calwrap_losses plugins/calwrap_losses
COPY plugins/calwrap_calibrators plugins/calwrap_calibrators
RUN pip install --no-cache-dir --no-deps .
WORKDIR /models
USER nobody
EXPOSE 8000
ENTRYPOINT ["calwrap", "serve", "--host", "0.0.0.0"]
CMD ["/models/model.onnx"]
