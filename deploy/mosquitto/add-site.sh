#!/bin/sh
# add-site.sh SITE: print a new password for a site. Run it as the running broker's user.
set -eu
umask 077
export LC_ALL=C
cd /var/lib/mosquitto

case "${1-}" in
    *[!a-z0-9.-]* | [.-]*) site= ;;
    *.*) site=$1 ;;
    *) site= ;;
esac
if [ -z "$site" ]; then
    echo "Give the site's domain in lower-case ASCII, such as shop.example." >&2
    exit 2
fi

secret() {
    od -An -N16 -tx1 /dev/urandom | tr -d ' \n'
}

set_password() {
    printf '%s\n%s\n' "$2" "$2" | mosquitto_passwd passwords "$1" >/dev/null
    kill -HUP "$(cat mosquitto.pid)"
    sleep 0.3 # the broker looks for signals ten times a second
}

# The broker discards what nobody has subscribed to, so the collector's session comes before any
# site. Whoever connects under that session's id can erase it, so the id is a secret too.
if [ ! -e collector-login.toml ]; then
    password=$(secret)
    client_id=collector-$(secret)
    set_password collector "$password"
    printf '%s\n' "-P $password" "-i $client_id" >mosquitto_sub # options, kept out of `ps`
    XDG_CONFIG_HOME=$PWD mosquitto_sub --unix local.sock -u collector -c -q 1 -t 'ipa/reports/+' -E
    rm mosquitto_sub
    printf 'format = 1\nusername = "collector"\npassword = "%s"\nclient_id = "%s"\n' \
        "$password" "$client_id" >collector-login.toml
fi

password=$(secret)
set_password "$site" "$password"
echo "$password"
