# One image for every process in compose.yaml.
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md ./
COPY events events
COPY client client
COPY projections projections
COPY service service
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --constraint requirements.lock .
# The server that `batonlog serve` would fetch on its first start, checked in the same way.
RUN XDG_CACHE_HOME=/opt/cache /opt/venv/bin/python -c \
    "from batonlog_service.broker.binary import find_server; find_server(print)"

FROM python:3.11-slim-bookworm
COPY --from=build /opt/venv /opt/venv
COPY --from=build /opt/cache/batonlog/nats-server /usr/local/bin/nats-server
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --create-home --uid 10001 batonlog \
    && install -d -o batonlog -m 700 /data /cluster/nats-1 /cluster/nats-2 /cluster/nats-3
USER batonlog
ENV PATH=/opt/venv/bin:$PATH BATONLOG_DATA=/data
ENTRYPOINT ["batonlog"]
CMD ["--help"]
