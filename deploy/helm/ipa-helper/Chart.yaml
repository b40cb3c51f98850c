apiVersion: v2
name: ipa-helper
description: One operator's helper in a private attribution network
version: 0.1.0
appVersion: 0.1.0
