# From the root of the checkout: docker build -f deploy/Dockerfile .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --locked --release --package spoke-cli --features delta && cp target/release/spoke /spoke

# The drivers have the versions that the tests use.
FROM mambaorg/micromamba:2 AS duckdb
USER root
RUN micromamba create --yes --prefix /opt/duckdb --channel conda-forge libduckdb=1.5.1

FROM python:3.13-slim-bookworm AS snowflake
RUN pip install --no-deps --only-binary :all: --target /wheel adbc-driver-snowflake==1.11.0

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/cache/spoke --create-home spoke
COPY --from=duckdb /opt/duckdb/lib /opt/duckdb/lib
COPY --from=snowflake /wheel/adbc_driver_snowflake/libadbc_driver_snowflake.so /opt/snowflake/
COPY deploy/adbc /etc/adbc/drivers
COPY --from=build /spoke /usr/local/bin/spoke

ENV SPOKE_CONFIG=/etc/spoke/spoke.toml SPOKE_CACHE_DIR=/var/cache/spoke/cache
# Otherwise the Snowflake driver probes cloud metadata addresses.
ENV SNOWFLAKE_DISABLE_PLATFORM_DETECTION=true
USER 10001:10001
WORKDIR /var/cache/spoke
ENTRYPOINT ["spoke"]
CMD ["run"]
