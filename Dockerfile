# Targets: `train` (the whole CLI, for a GPU), `serve-gpu` and `serve-cpu` (no torch). See docs/deployment.md.
# The serving images listen on 0.0.0.0, so they start only with PROMM_TOKEN set or `--no-auth` in the command.
# CUDA's libraries come as wheels, so no target needs a CUDA base image: only the host's driver and `--gpus`.

FROM python:3.14-slim AS wheel
WORKDIR /src
COPY . .
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .

FROM python:3.14-slim AS base
RUN useradd --create-home --uid 1000 promm && install -d -o promm -m 1777 /work /cache
ENV PYTHONUNBUFFERED=1 \
    PROMM_CACHE=/cache/promm \
    HF_HOME=/cache/huggingface \
    MPLCONFIGDIR=/cache/matplotlib \
    USER=promm \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /work
COPY --from=wheel /wheel /wheel
ENTRYPOINT ["promm"]

FROM base AS train
RUN pip install --no-cache-dir /wheel/promm-*.whl
USER 1000
HEALTHCHECK --interval=5m CMD ["promm", "--version"]
CMD ["--help"]

FROM base AS serve
COPY requirements-serve.txt /wheel/
RUN pip install --no-cache-dir --requirement /wheel/requirements-serve.txt \
    && pip install --no-cache-dir --no-deps /wheel/promm-*.whl
ENV PROMM_MODEL=/model.onnx
EXPOSE 8000
HEALTHCHECK --start-period=30s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health', timeout=5)"]

FROM serve AS serve-gpu
RUN pip install --no-cache-dir "onnxruntime-gpu[cuda,cudnn]==1.32.*"
USER 1000
CMD ["serve", "--host", "0.0.0.0", "--device", "cuda"]

FROM serve AS serve-cpu
RUN pip install --no-cache-dir "onnxruntime==1.32.*"
USER 1000
CMD ["serve", "--host", "0.0.0.0"]
