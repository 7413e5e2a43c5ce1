# From the repository's root: docker build -f docker/Dockerfile -t fleetwarden .
# BASE is a Debian image with pip and Python 3.11 or later.
ARG BASE=docker.io/library/python:3.11-slim-bookworm
FROM $BASE AS build
ENV UV_PROJECT_ENVIRONMENT=/opt/fleetwarden UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_PYTHON_DOWNLOADS=never
RUN pip install --no-cache-dir uv==0.13.15
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN uv sync --locked --no-dev --extra grpc --no-install-project
COPY . .
RUN uv sync --locked --no-dev --extra grpc --no-editable

FROM $BASE
# For `fleetwarden ssh` and the gateway.
RUN apt-get update && apt-get install -y --no-install-recommends haproxy openssh-client && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --create-home --shell /usr/sbin/nologin fleetwarden
COPY --from=build /opt/fleetwarden /opt/fleetwarden
ENV PATH=/opt/fleetwarden/bin:$PATH FLEETWARDEN_LOG_FORMAT=json
USER 10001:10001
# Mount fleetwarden.toml and the SSH key here.
WORKDIR /etc/fleetwarden
HEALTHCHECK --interval=60s --timeout=30s --start-period=120s CMD ["fleetwarden", "health"]
# Without TEMPORAL_ADDRESS the fleet's history is in /home/fleetwarden. Mount a volume there to keep it.
CMD ["fleetwarden", "run"]
