# From the repository's root: docker build -f deploy/Dockerfile -t drover:0.1.0 .

FROM rust:1.95-trixie AS build
RUN apt-get update && apt-get install -y --no-install-recommends protobuf-compiler libprotobuf-dev
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --locked --release --bin drover && install -s target/release/drover /drover

FROM debian:trixie-slim
# `drover migrate` runs pg_dump and pg_restore.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates postgresql-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --no-create-home --home-dir /tmp drover
COPY --from=build /drover /usr/local/bin/drover
USER 65532:65532
# Drover writes nowhere else, so the root may be read-only.
VOLUME /tmp
EXPOSE 7470 7471
ENTRYPOINT ["drover"]
