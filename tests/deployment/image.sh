#!/bin/sh
# Builds the Dockerfile with Buildah, and runs a station in the image as the image's user.
#
#     tests/deployment/image.sh [--debian] [options for `buildah bud`]
#
# It needs root. With --debian the base is made by debootstrap, so no image registry is needed.
set -eu
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
export BUILDAH_ISOLATION=chroot
in_store() { buildah --storage-driver vfs --root "$work/store" --runroot "$work/run" "$@"; }

if [ "${1:-}" = --debian ]; then
    shift
    base=$(in_store from scratch)
    root=$(in_store mount "$base")
    debootstrap --variant=minbase --include=python3-venv,ca-certificates bookworm "$root"
    in_store run "$base" -- python3 -m venv /usr/local
    in_store commit --rm "$base" debian-python
    set -- --pull-never --from debian-python "$@"
fi
in_store bud --tag vbl-bs "$@" .

in_store run "$(in_store from --pull-never vbl-bs)" -- sh -euc '
    test "$(id -u)" = 10001
    vbl-bs keygen /keys
    address=127.0.0.1:25750
    vbl-bs ccu --bind $address --keys /keys --pus 2 & parts=$!
    trap "kill \$parts" EXIT
    for _ in 1 2; do
        vbl-bs pu --connect $address --keys /keys & parts="$parts $!"
    done
    vbl-bs run --connect $address --keys /keys --frames 5 -o /results/run.npz --json > run.json
    python -c "
import json
run = json.load(open(\"run.json\"))
assert len(run[\"pus\"]) == 2 and run[\"nmse_db\"] < -15, run
print(\"The station in the image reached %.1f dB.\" % run[\"nmse_db\"])"
'
