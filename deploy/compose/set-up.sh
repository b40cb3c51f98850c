#!/bin/sh
# The runbook's set-up, with one party playing all three operators, the collector and the broker.
set -eu

[ -e collector/set-up-done ] && exit

ipa-helper init --dir helper-a/helper --origin https://helper-a.example --address "$ADDRESS_A"
ipa-helper init --dir helper-b/helper --origin https://helper-b.example --address "$ADDRESS_B"
ipa-helper init --dir helper-c/helper --origin https://helper-c.example --address "$ADDRESS_C"

draft=collector/draft.toml
# A device remembers a network's keys by its id, so each trial needs a new one.
[ -e $draft ] || ipa-helper network create --id "trial-$(date +%s)" --site-budget "$BUDGET" \
    --out $draft helper-?/helper/card.toml
fingerprint=$(ipa-helper network show $draft | sed -n 's/^fingerprint //p')
for helper in helper-?/helper; do
    ipa-helper network sign --dir "$helper" --fingerprint "$fingerprint" $draft
done

ipa-collector init --dir collector --name trial --network $draft --fingerprint "$fingerprint"
for helper in helper-?/helper; do
    ipa-helper network install --dir "$helper" $draft
    ipa-helper collector add --dir "$helper" trial --certificate collector/collector.pem --site "$SITE"
done

(cd broker && sh "$(dirname "$0")/prepare.sh" broker localhost)
touch collector/set-up-done
