# One image for all five services. From the repository's root:
#   docker build --file deploy/Dockerfile --tag skerry:0.1.0 .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/skerry \
    && /opt/skerry/bin/pip install --no-cache-dir --constraint requirements.lock '.[aws,gcp]'

FROM ${BASE}
# ssh carries requests to users' services, tini reaps its detached masters, and curl makes probes.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl openssh-client tini \
    && rm -rf /var/lib/apt/lists/*
# ssh refuses to run as a user with no name. A new Docker volume takes these folders' owner.
RUN groupadd --gid 10001 skerry \
    && useradd --uid 10001 --gid 10001 --home-dir /var/lib/skerry --shell /usr/sbin/nologin skerry \
    && install -d -o skerry -g skerry -m 0700 /var/lib/skerry /etc/skerry/keys
COPY --from=build /opt/skerry /opt/skerry
ENV PATH=/opt/skerry/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    SKERRY_RUN_DIR=/var/lib/skerry/run
USER 10001:10001
ENTRYPOINT ["tini", "--", "skerry"]
CMD ["--help"]
