#!/bin/sh
# prepare.sh HOST...: in the broker's folder, make what it needs to start. Keeps what is there.
set -eu
umask 077
: "${1:?give the host names by which clients reach the broker}"

touch passwords
if [ ! -e broker.pem ]; then
    names=$(printf 'DNS:%s,' "$@")
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 825 \
        -subj /CN=broker -addext "subjectAltName=${names%,}" -keyout broker.key -out broker.pem
fi
