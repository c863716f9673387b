FROM python:3.12-slim

COPY . /src
# Docker gives a new volume the owner of its mount point, so make those here.
RUN pip install --no-cache-dir /src \
    && rm -r /src \
    && useradd --create-home --uid 10001 station \
    && install -d -o station -m 700 /keys/ccu /keys/pu /keys/client \
    && install -d -o station /results

USER 10001
WORKDIR /results
ENTRYPOINT ["vbl-bs"]
