#!/bin/sh
# Usage: build-tokio.sh [OPTION...]
# Builds tokio.rs as bin/app in the current folder. The options go to `cargo install`.
set -eu
cargo new --quiet --vcs none app
cp "$(dirname "$0")/tokio.rs" app/src/main.rs
cargo add --quiet --manifest-path app/Cargo.toml tokio --features full
cargo install --quiet --path app --root . "$@"
