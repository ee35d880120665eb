FROM python:3.13-slim
# Without cloudflare and tracing, whose SDKs are large, the environment is less than half the size.
ARG EXTRAS=dashboard,cloudflare,tracing,webhook
RUN python -m venv /opt/kubeshard

# The libraries have a layer of their own, which a change to the source does not rebuild.
COPY pyproject.toml constraints.txt /src/
RUN touch /src/README.md && /opt/kubeshard/bin/pip install --no-cache-dir --constraint /src/constraints.txt "/src[${EXTRAS}]"

COPY . /src
RUN /opt/kubeshard/bin/pip install --no-cache-dir --no-deps --force-reinstall /src
ENV PATH=/opt/kubeshard/bin:$PATH PYTHONUNBUFFERED=1 HOME=/tmp
USER 65532:65532
ENTRYPOINT ["kubeshard"]
