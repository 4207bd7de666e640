apiVersion: v2
name: millrace
description: A Millrace cluster, which can also run a fleet of instances
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.28.0-0"
