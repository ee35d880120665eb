FROM python:3.13-slim AS build
# Without cloudflare and tracing, whose SDKs are large, the environment is less than half the size.
ARG EXTRAS=dashboard,cloudflare,tracing
COPY . /src
RUN python -m venv --without-pip /opt/kubeshard
RUN python -m pip --python /opt/kubeshard/bin/python install --no-cache-dir --constraint /src/constraints.txt "/src[${EXTRAS}]"

FROM python:3.13-slim
COPY --from=build /opt/kubeshard /opt/kubeshard
ENV PATH=/opt/kubeshard/bin:$PATH PYTHONUNBUFFERED=1 HOME=/tmp
USER 65532:65532
ENTRYPOINT ["kubeshard"]
