# From the repository's root: docker build -f deploy/Dockerfile -t strait .

# Both stages must have one Debian release, since the binary links its OpenSSL.
FROM rust:1.94-slim-trixie AS build
RUN apt-get update \
 && apt-get install -y --no-install-recommends build-essential cmake libssl-dev pkg-config zlib1g-dev \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked --bin strait \
 && install -s target/release/strait /usr/local/bin/strait

FROM debian:trixie-slim
LABEL org.opencontainers.image.title="Strait" \
      org.opencontainers.image.description="Replicates databases, exactly once and in commit order" \
      org.opencontainers.image.licenses="Apache-2.0"
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libssl3t64 tini tzdata zlib1g \
 && rm -rf /var/lib/apt/lists/* \
 && groupadd --gid 10001 strait \
 && useradd --uid 10001 --gid strait --no-create-home --home-dir /var/lib/strait --shell /usr/sbin/nologin strait \
 && install -d -o strait -g strait -m 750 /var/lib/strait /var/lib/strait/dirprm
COPY --from=build /usr/local/bin/strait /usr/local/bin/strait
COPY LICENSE /usr/share/doc/strait/LICENSE
# Running it fails the build if a library is missing.
RUN ln -s strait /usr/local/bin/ggsci && strait --help >/dev/null

ENV STRAIT_HOME=/var/lib/strait
WORKDIR /var/lib/strait
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
VOLUME /var/lib/strait
EXPOSE 7809
# tini reaps the groups whose parent has ended.
ENTRYPOINT ["/usr/bin/tini", "--", "strait"]
CMD ["manager"]
