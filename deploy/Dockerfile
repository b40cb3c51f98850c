# From the top of the repository, with BuildKit:
#   docker build --file deploy/Dockerfile --tag ipa-attribution .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY client_sdk client_sdk
COPY helper helper
COPY protos protos
COPY report_collector report_collector
RUN python -m venv /opt/ipa && /opt/ipa/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim AS runtime
RUN useradd --uid 10001 --user-group --home-dir /var/lib/ipa --shell /usr/sbin/nologin ipa \
    && install -d -o ipa -g ipa -m 700 /var/lib/ipa /var/cache/ipa
COPY --from=build /opt/ipa /opt/ipa
COPY --chmod=644 deploy/probe.py /opt/ipa/
ENV PATH=/opt/ipa/bin:$PATH
# A folder inside the volume, since a volume's own root may not be ours to make owner-only.
ENV IPA_HELPER_DIR=/var/lib/ipa/helper
ENV IPA_HELPER_LISTEN=[::]:8443
# Kernels are compiled for the processor that runs them, at the first start, and need a place.
ENV NUMBA_CACHE_DIR=/var/cache/ipa/numba
ENV XDG_DATA_HOME=/var/lib/ipa/data
USER 10001:10001
WORKDIR /var/lib/ipa
EXPOSE 8443
CMD ["ipa-helper", "serve"]

# For Compose only. A new volume takes its owner from the folder that it is mounted on.
FROM runtime AS set-up
USER root
RUN cd /srv && install -d -o ipa -g ipa -m 700 helper-a helper-b helper-c collector broker
COPY --chmod=644 deploy/compose/set-up.sh deploy/mosquitto/prepare.sh /opt/ipa/
USER 10001:10001
WORKDIR /srv
CMD ["sh", "/opt/ipa/set-up.sh"]

# For a helper whose workers run on Ray, and for those workers.
FROM runtime AS cluster
USER root
COPY constraints.txt /opt/ipa/
# KubeRay may start Ray from a login shell, which resets PATH. Without the bootstrap file, a head
# asks for cloud metadata, even with usage statistics off.
RUN pip install --no-cache-dir --constraint /opt/ipa/constraints.txt ray \
    && ln -s /opt/ipa/bin/ray /usr/local/bin/ && echo '{}' > /var/lib/ipa/ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0
USER 10001:10001

FROM runtime
