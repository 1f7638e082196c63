# From the top of the repository: docker build --file etc/deploy/Dockerfile --tag bastion:0.1.0 .
ARG PYTHON_IMAGE=python:3.11-slim-bookworm
# The same Python, with a C compiler.
ARG BUILD_IMAGE=python:3.11-bookworm
ARG NODE_IMAGE=node:22-bookworm-slim

FROM ${NODE_IMAGE} AS player
WORKDIR /src
COPY etc/player etc/player
RUN sh etc/player/copy && test -s bastion/console/static/player/asciinema-player.min.js

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY requirements/runtime.txt requirements/runtime.txt
# Wheels only: building a source package would fetch tools that the lock does not cover.
RUN python3 -m venv /opt/bastion \
    && /opt/bastion/bin/pip install --no-cache-dir --require-hashes --only-binary :all: -r requirements/runtime.txt
COPY pyproject.toml README.md LICENSE ./
COPY etc/build_hook.py etc/build_hook.py
COPY etc/compile.py etc/compile.py
COPY etc/player etc/player
COPY bastion bastion
COPY protocols protocols
COPY recordings recordings
COPY --from=player /src/bastion/console/static/player bastion/console/static/player
RUN /opt/bastion/bin/pip install --no-cache-dir --no-index --no-deps --no-build-isolation . \
    && /opt/bastion/bin/pip check \
    && /opt/bastion/bin/pip uninstall --yes hatchling editables setuptools pip

FROM ${PYTHON_IMAGE}
# A new named volume takes the owner and mode of this folder.
RUN groupadd --gid 10001 bastion \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /var/lib/bastion --shell /usr/sbin/nologin bastion \
    && install --directory --owner 10001 --group 10001 --mode 700 /var/lib/bastion
COPY --from=build /opt/bastion /opt/bastion
ENV PATH=/opt/bastion/bin:$PATH BASTION_CONFIG=/etc/bastion/bastion.toml
# Numbers, so that Kubernetes can tell that this is not root.
USER 10001:10001
WORKDIR /var/lib/bastion
VOLUME /var/lib/bastion
EXPOSE 2222 8443 5432 3306 9443 9180
ENTRYPOINT ["bastion"]
CMD ["serve"]
