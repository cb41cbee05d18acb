#!/usr/bin/env bash
# Checks that sal-scp works alone: builds the program beside this script outside the checkout, against the
# sal-scp of the last commit, checks what it depends on, and runs it.
# Set CARGO_TARGET_DIR to keep the build between runs.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
checkout=$(git -C "$here" rev-parse --show-toplevel)
commit=$(git -C "$checkout" rev-parse HEAD)
if [[ -n ${CARGO_TARGET_DIR:-} && $CARGO_TARGET_DIR != /* ]]; then
    export CARGO_TARGET_DIR=$PWD/$CARGO_TARGET_DIR
fi
# Cargo's built-in git cannot fetch from a shallow clone.
export CARGO_NET_GIT_FETCH_WITH_CLI=true

project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
cp -R "$here/src" "$project/"
# Starting from the workspace's lock file keeps new releases of dependencies out of the test.
cp "$checkout/Cargo.lock" "$project/"
template=$(<"$here/Cargo.toml.in")
template=${template/@COMMIT@/$commit}
printf '%sfile://%s%s\n' "${template%@URL@*}" "${checkout// /%20}" "${template#*@URL@}" >"$project/Cargo.toml"
cd "$project"

packages() {
    cargo tree --edges normal,build --prefix none "$@" | cut -d' ' -f1 | sort -u
}

# refuse WHAT PATTERN PACKAGES
refuse() {
    if found=$(grep -Ex "$2" <<<"$3"); then
        echo "sal-scp pulls in $1: ${found//$'\n'/, }" >&2
        exit 1
    fi
}

everything=$(packages)
# candle-core itself depends on tokenizers, so any user of candle already has it.
beside_candle=$(packages --prune candle-core)
grep -qx sal-scp <<<"$beside_candle" || { echo "sal-scp is not in the dependency tree" >&2; exit 1; }
refuse "a hub or HTTP client" 'hf-hub|hf-xet|reqwest|ureq|hyper|curl' "$everything"
refuse "a tokenizer" 'tokenizers|sentencepiece.*|tiktoken.*' "$beside_candle"
refuse "other sal crates" 'sal(-.*)?' "$(grep -vx sal-scp <<<"$everything")"
echo "dependencies: no hub client, and no tokenizer but candle-core's"

cargo run --quiet
