# From the repository's root: docker build -f deploy/Dockerfile -t drover:0.1.0 .

ARG BUILD_IMAGE=rust:1.95-trixie
# Any Debian that has, or can install, the client of the newest PostgreSQL that Drover supports.
ARG BASE_IMAGE=postgres:18-trixie

FROM ${BUILD_IMAGE} AS build
RUN apt-get update && apt-get install -y --no-install-recommends protobuf-compiler libprotobuf-dev
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --locked --release --bin drover && install -s target/release/drover /drover

FROM ${BASE_IMAGE}
# `drover migrate` runs pg_dump and pg_restore.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates postgresql-client-18 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --no-create-home --home-dir /tmp drover
COPY --from=build /drover /usr/local/bin/drover
USER 65532:65532
# Drover writes nowhere else, so the root may be read-only.
VOLUME /tmp
EXPOSE 7470 7471
# PostgreSQL's image sets another signal, and a command of its own.
STOPSIGNAL SIGTERM
ENTRYPOINT ["drover"]
CMD ["--help"]
