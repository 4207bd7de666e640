# From the repository's root: docker build --file deploy/docker/Dockerfile --tag millrace:0.1.0 .
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release --package millrace

FROM debian:trixie-slim
# curl is for the chart's hook. The user's id is that of Kafka's image, so the same mounts are readable.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates curl \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 1000 --user-group --no-create-home millrace \
 && install --directory --owner 1000 --group 0 --mode 770 /var/lib/kafka/data
COPY --from=build /source/target/release/millrace /usr/local/bin/
COPY deploy/docker/millrace-container /usr/local/bin/
USER 1000:1000
WORKDIR /var/lib/kafka/data
VOLUME /var/lib/kafka/data
EXPOSE 9092
CMD ["millrace-container"]
