ARG BASE_IMAGE=python:3.12-slim

# The sources stay in this stage, and only what pip makes of them goes on.
FROM ${BASE_IMAGE} AS package
COPY . /src
WORKDIR /src
RUN pip install --no-cache-dir --no-deps --root /package . \
    && install -m 755 docker/* /package/usr/local/bin \
    && python -c "import tomllib; \
project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*project['dependencies'], sep='\n')" > /requirements.txt

FROM ${BASE_IMAGE}
# Docker gives a new volume the owner of its mount point, so make those here.
RUN useradd --create-home --uid 10001 --user-group station \
    && install -d -o station -m 700 /keys/ccu /keys/pu /keys/client \
    && install -d -o station /results

# The dependencies come before the package, so that a change to the code leaves their layer alone.
COPY --from=package /requirements.txt /usr/local/share/vbl-bs/
RUN pip install --no-cache-dir --requirement /usr/local/share/vbl-bs/requirements.txt \
    && find /usr/local/lib -type d -name tests -prune -exec rm -r {} +
COPY --from=package /package /

# As in a local station: keep freed arrays, or each frame faults their pages in again.
ENV MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=67108864
USER 10001
WORKDIR /results
ENTRYPOINT ["vbl-bs"]
