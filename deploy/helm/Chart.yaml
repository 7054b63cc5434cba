apiVersion: v2
name: drover
description: A bulk data mover that runs DataX jobs across a cluster
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
