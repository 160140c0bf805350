FROM python:3.12-slim AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/clawgate \
    && python scripts/prepare --constraints > constraints.txt \
    && /opt/clawgate/bin/pip install --no-cache-dir -c constraints.txt ".[local,postgres]"
RUN TIKTOKEN_CACHE_DIR=/opt/clawgate/tiktoken \
    /opt/clawgate/bin/python -c "import tiktoken; tiktoken.get_encoding('o200k_base')"

FROM python:3.12-slim
# llama.cpp needs OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/clawgate /opt/clawgate
COPY scripts/container-start /opt/clawgate/bin/
RUN useradd --create-home --uid 10001 clawgate
USER clawgate
WORKDIR /home/clawgate
COPY --chown=clawgate openclaw.json .
# A new volume takes its owner from the folder that it covers.
RUN mkdir sessions workspace models
VOLUME ["/home/clawgate/sessions", "/home/clawgate/workspace", "/home/clawgate/models"]
ENV PATH=/opt/clawgate/bin:$PATH \
    TIKTOKEN_CACHE_DIR=/opt/clawgate/tiktoken \
    XDG_CACHE_HOME=/home/clawgate/models
EXPOSE 8787
# The first start may download a model.
HEALTHCHECK --start-period=15m \
    CMD ["python", "-c", "import httpx; httpx.get('http://127.0.0.1:8787/healthz', trust_env=False).raise_for_status()"]
CMD ["container-start"]
