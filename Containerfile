FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
COPY --from=build /source/target/release/nodeling /usr/bin/nodeling
USER 65534:65534
ENTRYPOINT ["/usr/bin/nodeling"]
